"""The 1,098 spec-valid pairs of operator and type, as models with values that expose a careless route."""

import csv
import dataclasses
import functools
import warnings

import numpy as np
import onnx

import onnx_norm
from lowering.common.dtypes import FLOAT, FLOATS_16, STANDARD, type_name
from onnx_norm.probe import cells, samples
from onnx_norm.probe.values import large_values, plain_values, without_negative_floats
from onnx_norm.runtimes.evaluator import evaluator
from onnx_norm.runtimes.programs import ProgramError
from onnx_norm.types.signature import signature_at
from tests.support import DATA, assert_same, codes, edges, run_ort

OPSET = 21
ALLOW_ALL = {"precision", "overflow", "interface"}
TYPES = {type_name(dtype): dtype for dtype in STANDARD}
with (DATA / "onnx-mlir-types.tsv").open() as table:
    WORKS = {
        (r["op"], r["types"]): r["works"] == "yes" for r in csv.DictReader(table, delimiter="\t")
    }
OPERATORS = sorted({op for op, _ in WORKS})

GENERAL = {
    "Pow": samples.sample(samples.MATRIX, samples.MATRIX),
    "TopK": samples.sample(samples.MATRIX, k=2, K=[2], results=2),
    "NonZero": samples.GENERAL_NONZERO,
    "ScatterND": samples.GENERAL_SCATTER_ND,
}
# What ONNX leaves undefined for NaN or on overflow, or runtimes disagree on.
NO_SPECIAL_FLOATS = {
    "ArgMax",
    "ArgMin",
    "Cast",
    "DynamicQuantizeLinear",
    "GlobalMaxPool",
    "Hardmax",
    "MaxPool",
    "ReduceMax",
    "ReduceMin",
    "TopK",
    "Shrink",
    "LogSoftmax",
    "Sign",
}
NO_LARGE_INTEGERS = {"Gemm", "ReduceL2", "ReduceMean", "Shrink", "Resize"}


def cell_of(op, types):
    dtypes, known = [TYPES[name] for name in types.split(",")], signature_at(op, OPSET)
    usual = next(cells.cells(op, OPSET)).binding
    first = "T" if op == "Where" else next(iter(usual))
    binding = {v: t for v, t in usual.items() if v == first}
    binding |= {v: dtypes[0] for v in usual if v == first or (op == "BatchNormalization")}
    if op in ("Cast", "Pow"):
        binding[known.outputs[0] if op == "Cast" else "T1"] = dtypes[1]
    return cells.Cell(op, OPSET, binding, GENERAL.get(op, samples.SAMPLES[op]))


def hard_values(op, binding):
    def fill(dtype, shape, position):
        if dtype.is_floating_point() and op not in NO_SPECIAL_FLOATS and len(shape) == 2:
            return np.resize(np.roll(edges(dtype.numpy().type), 5 * position), shape)
        is_mixed_power = op == "Pow" and binding["T1"].is_floating_point()
        is_left_out = op in NO_LARGE_INTEGERS or is_mixed_power
        return (plain_values if is_left_out else large_values)(dtype, shape, position)

    return fill


def reference(cell, feeds):
    """ONNX's evaluator, with 16-bit floats computed in float and rounded once."""
    binding = {v: FLOAT if t in FLOATS_16 else t for v, t in cell.binding.items()}
    model, typed = dataclasses.replace(cell, binding=binding).build()
    with warnings.catch_warnings(action="ignore"):
        wide = {name: feeds[name].astype(array.dtype) for name, array in typed.items()}
        results = evaluator(model).run(None, wide)
        if cell.op_type == "GlobalMaxPool":  # The evaluator reduces the wrong axes.
            results = [wide["x0"].max((2, 3), keepdims=True)]
        types = [
            onnx.helper.tensor_dtype_to_np_dtype(o.type.tensor_type.elem_type)
            for o in cell.build()[0].graph.output
        ]
        return [
            np.asarray(result).astype(dtype) for result, dtype in zip(results, types, strict=True)
        ]


def run_anywhere(model, feeds):
    """In ONNX Runtime, or in the evaluator if it lacks a kernel that another target has."""
    try:
        return run_ort(model, **feeds)
    except ProgramError as error:
        # With no kernel it tries the function body, and Clip's has no bfloat16 before opset 16.
        if "NOT_IMPLEMENTED" not in str(error) and "'tensor(bfloat16)'" not in str(error):
            raise
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(result) for result in evaluator(model).run(None, feeds)]


def assert_onnx_mlir_runs(model):
    """Every node is one that the table says works, or a form that was seen to run right."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    described = {
        v.name: v.type.tensor_type for v in (*graph.input, *graph.value_info, *graph.output)
    }
    types = {
        name: onnx.TensorProto.DataType.Name(t.elem_type).lower() for name, t in described.items()
    }
    stored = {t.name: t for t in graph.initializer}
    types |= {
        name: onnx.TensorProto.DataType.Name(t.data_type).lower() for name, t in stored.items()
    }
    assert model.opset_import[0].version <= 22 and not model.functions
    assert all(types[port.name] != "bfloat16" for port in (*graph.input, *graph.output))
    for node in graph.node:
        op, operands = node.op_type, [types.get(name) for name in node.input]
        assert op == "Constant" or all(types.get(name) != "bfloat16" for name in node.output)
        if op == "Cast":
            pair = f"{operands[0]},{types[node.output[0]]}"
            assert WORKS.get((op, pair)) or (pair == "bfloat16,float" and node.input[0] in stored)
        elif op == "Pow":
            assert operands[0] == operands[1] and operands[0] in ("float16", "float", "double")
        elif op == "NonZero":
            assert len(described[node.input[0]].shape.dim) == 1 and operands[0][0] != "u"
        elif op == "ScatterND":
            assert [d.dim_value for d in described[node.input[1]].shape.dim][1:] == [1]
        elif op in OPERATORS:
            assert WORKS.get((op, operands[op == "Where"])), (op, operands)


def is_rewritten(result):
    return any(change.code not in ("interface", "pow") for change in result.report.changes)


@functools.cache
def outcome(op, types, target, allow=False):
    """'runs', or the refusal's code. A wrong result is an AssertionError."""
    cell, options = cell_of(op, types), {"target": target, "allow": ALLOW_ALL if allow else ()}
    try:
        result = onnx_norm.normalize(cell.build()[0], **options)
    except onnx_norm.RefusedError as error:
        [code] = set(codes(error.report.refusals))
        return code
    assert onnx_norm.normalize(result.model, **options).report.changes == []
    if target == "onnx-mlir":
        assert_onnx_mlir_runs(result.model)
    is_lossy = any(
        change.grade == "lossy" and change.code != "interface" for change in result.report.changes
    )
    fills = [plain_values]
    if is_rewritten(result) and not is_lossy:
        fills.append(hard_values(op, cell.binding))
    for fill in fills:
        feeds = cell.build(without_negative_floats(fill) if op == "Cast" else fill)[1]
        declared = {
            p.name: onnx.helper.tensor_dtype_to_np_dtype(p.type.tensor_type.elem_type)
            for p in result.model.graph.input
        }
        given = {name: array.astype(declared[name]) for name, array in feeds.items()}
        if target == "ort":
            actual = run_ort(result.model, **given)
        elif op.startswith("Reduce") and "int" in types:  # ONNX Runtime takes them through double.
            actual = evaluator(result.model).run(None, given)
        else:
            actual = run_anywhere(result.model, given)
        expected = reference(cell, feeds)
        if allow:
            actual = [got.astype(want.dtype) for got, want in zip(actual, expected, strict=True)]
        # Attributes are floats, even in an operator on doubles.
        assert_same(actual, expected, 1e-5 if is_lossy else 1e-7 if types == "double" else None)
    return "runs"
