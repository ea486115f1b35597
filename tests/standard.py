"""ONNX's own node tests, run through `onnx_norm.backend`.

`python -m tests.standard [REGEX [ENGINE [DIALECT]]]` runs those whose names match, and prints what does not pass.
The engine is jit, iree or, for TOSA, arm.
"""

import collections
import copy
import functools
import os
import pickle
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx

import onnx_norm
from tests.tosa.arm import run_in_arm

RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
# The names, in any schema, of operands that decide a shape. Exporters write them as constants.
DECIDE_A_SHAPE = set(
    """K axes axis block_shape count delta depth dft_length ends frame_length frame_step image_shape limit
    num_mel_bins output_shape pads repeats scales shape size sizes split start starts steps training_mode""".split()  # noqa: SIM905
)


@functools.cache
def cases():
    """By name: the model, and its inputs and outputs. Making them is slow, so they are kept on disk."""
    cache = Path(
        tempfile.gettempdir(), f"onnx_norm-{os.getuid()}", f"node-tests-{onnx.__version__}.pickle"
    )
    cache.parent.mkdir(mode=0o700, exist_ok=True)
    if cache.exists() and cache.parent.stat().st_uid == os.getuid():
        return pickle.loads(cache.read_bytes())
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        collected = [case for case in collect_testcases(None) if _is_measured(case)]
    found = {
        c.name: (c.model, [[_array(x) for x in side] for side in c.data_sets[0]]) for c in collected
    }
    (partial := cache.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(found))
    partial.replace(cache)
    return found


def _array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def _is_measured(case):
    graph, other = case.model.graph, (0, onnx.TensorProto.STRING)
    ops = {node.op_type for node in graph.node}
    is_random = ops & RANDOM or "training_dropout" in case.name
    is_numeric = all(
        port.type.tensor_type.elem_type not in other for port in (*graph.input, *graph.output)
    )
    return (
        is_numeric
        and not is_random
        and "ImageDecoder" not in ops
        and not any(n.domain for n in graph.node)
    )


def shape_operands(name):
    """The inputs that decide a shape. An expanded case has those of the case that it expands."""
    model, _ = cases().get(re.sub(r"_expanded(_ver\d+)?$", "", name)) or cases()[name]
    found = set()
    for node in model.graph.node:
        formals = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).inputs
        pairs = zip(node.input, formals, strict=False)
        found |= {
            x
            for x, formal in pairs
            if formal.name in DECIDE_A_SHAPE or node.op_type == "ConstantOfShape"
        }
        if node.op_type == "Attention":  # Its K is data.
            found.discard(node.input[1])
    return found & {port.name for port in cases()[name][0].graph.input}


def prepared(name, *, constants):
    """The model, its feeds and its outputs. With `constants`, the shape operands are stored."""
    model, (inputs, expected) = cases()[name]
    model, feeds = (
        copy.deepcopy(model),
        dict(zip((p.name for p in model.graph.input), inputs, strict=False)),
    )
    for frozen in sorted(shape_operands(name)) if constants else ():
        model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(frozen), frozen))
        model.graph.input.remove(next(port for port in model.graph.input if port.name == frozen))
    return model, feeds, expected


def run(name, *, constants, engine="jit", to="linalg"):
    """Raises RefusedError for a refusal, and AssertionError for a wrong result."""
    model, feeds, expected = prepared(name, constants=constants)
    if engine == "arm":
        actual = run_in_arm(onnx_norm.lower(model, to), feeds)
    else:
        actual = onnx_norm.backend.prepare(model, engine=engine, to=to).run(feeds)
    compare(name, actual, expected)


def compare(name, actual, expected):
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (
            got.dtype,
            got.shape,
            want.dtype,
            want.shape,
        )
        if "float" not in want.dtype.name or want.dtype.itemsize == 1:
            np.testing.assert_array_equal(
                *(x.astype(float) if "float" in x.dtype.name else x for x in (got, want))
            )
            continue
        relative, absolute = {"float16": (1e-2, 1e-3), "bfloat16": (4e-2, 1e-2)}.get(
            want.dtype.name, (1e-3, 1e-5)
        )
        if re.search("dft|stft", name):
            absolute *= max(abs(want).max(), 1)
        np.testing.assert_allclose(got.astype(float), want.astype(float), relative, absolute)


def main(pattern="", engine="jit", to="linalg"):
    names, totals = [name for name in cases() if re.search(pattern, name)], {}
    for constants in (True, False) if to == "linalg" else (True,):
        mode = "constant" if constants else "run-time"
        totals[mode] = {} if constants else dict(totals["constant"])
        for name in names if constants else filter(shape_operands, names):
            try:
                run(name, constants=constants, engine=engine, to=to)
                totals[mode][name] = "passed"
            except Exception as error:
                is_refused = isinstance(error, onnx_norm.RefusedError)
                why = (
                    error.report.refusals[0].reason
                    if is_refused
                    else f"{type(error).__name__} {error}"
                )
                is_error = isinstance(error, onnx_norm.InputError)
                verdict = "refused" if is_refused else "FAILED" if is_error else "WRONG"
                totals[mode][name] = verdict
                print(f"{verdict} {mode} {name}: {' '.join(why.split())[:200]}", flush=True)
    for mode, verdicts in totals.items():
        print(
            f"Shape operands {mode}: of {len(names)}, {dict(collections.Counter(verdicts.values()))}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
