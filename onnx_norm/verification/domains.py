"""Where operators leave their domains: a copy of the model that counts such elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOAT, FLOAT16, FLOATS, INTEGERS, element_type, finite_range
from lowering.common.graphs import label, subgraphs
from onnx_norm.analysis.inference import POOLS
from onnx_norm.types.semantics import Semantics, semantics
from onnx_norm.verification.splice import Splice, fresh_name

# These can make a NaN or an infinity out of modest numbers.
_PARTIAL = frozenset(
    """Acos Acosh Asin Atanh BatchNormalization Cosh CumProd Div Exp Expm1 Log Log1p LpNormalization
    MeanVarianceNormalization Mod Pow Reciprocal ReduceLogSum ReduceProd Sinh Sqrt
    """.split()  # noqa: SIM905
)
# ONNX does not say what these make of a NaN, and runtimes disagree.
_NEED_NUMBERS = frozenset(
    """ArgMax ArgMin Celu Clip DynamicQuantizeLinear GlobalMaxPool HardSigmoid Hardmax Max MaxPool
    Min QuantizeLinear ReduceLogSumExp ReduceMax ReduceMin Relu Shrink Sign ThresholdedRelu TopK
    Unique""".split()  # noqa: SIM905
)
# On integers, ONNX Runtime takes these through double and saturates. Others wrap.
_SATURATING = frozenset(
    "Pow ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum ReduceSumSquare".split()  # noqa: SIM905
)
# In standard operators these would unpack all their weights on each run, and show nothing more.
PACKED_PRODUCTS = frozenset({"com.microsoft.MatMulNBits"})
_EXACT_IN_DOUBLE = 2**53
_WINDOW_TOO_LARGE = "has a window larger than its input"


@dataclass(frozen=True)
class Hazard:
    """What can go wrong at a node of the main graph, or inside it."""

    node: ir.Node
    event: str
    # Otherwise the result is defined, but as a NaN or an infinity, which hides what went into it.
    is_undefined: bool

    @property
    def is_harmless(self) -> bool:
        """Whether the NaN or infinity goes straight to an output, where it can be compared."""
        return not self.is_undefined and not any(y.uses() for y in self.node.outputs)

    @property
    def is_from_sizes(self) -> bool:
        """Whether only inputs of other shapes can avoid it."""
        return self.event == _WINDOW_TOO_LARGE

    def __str__(self) -> str:
        return f"{self.node.op_type} at {label(self.node)} {self.event}"


_Counts = list[tuple[Hazard, ir.Value]]


def is_understood(node: ir.Node) -> bool:
    """Whether the node's hazards and roundings show without its decomposition."""
    return not node.domain or f"{node.domain}.{node.op_type}" in PACKED_PRODUCTS


def monitored(typed: ir.Model) -> tuple[ir.Model, list[Hazard]]:
    """A copy with an output for each hazard: at how many elements it came about."""
    model = typed.clone()
    originals = dict(zip(model.graph, typed.graph, strict=True))
    counts = _monitor(model.graph)
    model.graph.outputs.clear()
    model.graph.outputs.extend(count for _, count in counts)
    return model, [Hazard(originals[h.node], h.event, h.is_undefined) for h, _ in counts]


def _monitor(graph: ir.Graph) -> _Counts:
    counts: _Counts = []
    for node in list(graph):
        if not is_understood(node) or not node.outputs:
            continue
        splice = Splice()
        counts += _inner_counts(splice, node)
        counts += [(Hazard(node, event, True), n) for event, n in _undefined(splice, node)]
        result = node.outputs[0]
        if element_type(result) in FLOATS and (
            node.op_type in _PARTIAL or result.is_graph_output()
        ):
            count = _count_outside(splice, splice.real(result), -math.inf, math.inf)
            counts.append((Hazard(node, "gives NaN or infinity", False), count))
        if splice.nodes:
            graph.insert_after(node, splice.nodes)
    return counts


def _undefined(s: Splice, node: ir.Node) -> Iterator[tuple[str, ir.Value]]:
    """The ways in which the node's result can depend on who computes it."""
    op_type, dtype = node.op_type, element_type(node.outputs[0])
    operands = [x for x in node.inputs if x is not None]
    floats = [x for x in operands if element_type(x) in FLOATS]
    if op_type in _NEED_NUMBERS and floats:
        yield "reads a NaN", _total(s, [_count_nans(s, s.real(x)) for x in floats])
    if op_type in POOLS and (least := _least_pooled_shape(node)):
        limits = s.op("Constant", value=ir.tensor(np.array(least, np.float32)))
        shape = s.cast(s.op("Shape", operands[0]), FLOAT)
        yield _WINDOW_TOO_LARGE, _sum(s, s.op("Less", shape, limits))
    if (
        dtype == FLOAT16
        and operands
        and semantics(node) not in (Semantics.DATA_MOVEMENT, Semantics.COMPARISON)
    ):
        yield "overflows float16", _count_overflows(s, node.outputs[0], floats)
    if dtype is None or dtype not in INTEGERS:
        return
    low, high = finite_range(dtype)
    if op_type in ("Div", "Mod"):
        quotient = s.op("Div", *(s.cast(x, FLOAT) for x in operands))
        yield "divides by zero or overflows", _count_outside(s, quotient, low - 1, high + 1)
    elif op_type in ("Cast", "CastLike") and operands[0] in floats:
        yield "is out of range", _count_outside(s, s.real(operands[0]), low - 1, high + 1)
    elif op_type == "QuantizeLinear":  # Before it saturates, the evaluator goes through int32.
        scales = s.op("ReduceMin", s.op("Abs", s.cast(operands[1], FLOAT)), keepdims=0)
        steps = s.op("Div", s.cast(operands[0], FLOAT), scales)
        yield "divides by zero or overflows", _count_outside(s, steps, -(2**30), 2**30)
    elif op_type == "BitShift":
        yield "shifts too far", _count_outside(s, s.real(operands[1]), -1, dtype.bitwidth)
    elif op_type in _SATURATING:
        if op_type == "Pow":
            size = s.op("Pow", *(s.cast(x, FLOAT) for x in operands))
        else:
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            size = s.op(op_type, s.op("Abs", s.real(operands[0])), *operands[1:], **attributes)
        if op_type == "ReduceMean":  # The evaluator's sum wraps.
            terms, means = (
                _sum(s, s.op("Greater", s.real(x), -math.inf)) for x in (operands[0], size)
            )
            size = s.op("Mul", size, s.op("Div", terms, means))
        limit = min(high, _EXACT_IN_DOUBLE) * (1 - 1e-5)  # Less what float may have lost.
        yield "overflows", _count_outside(s, size, -limit, limit)


def _least_pooled_shape(node: ir.Node) -> list[int] | None:
    """What a dynamic operand needs for one whole window, if the pool takes only whole ones."""
    x, attributes = node.inputs[0], node.attributes
    if x is None or (x.shape is not None and x.shape.is_static()):
        return None
    if attributes.get_int("ceil_mode") or "SAME" in attributes.get_string("auto_pad", ""):
        return None
    kernel = np.array(attributes.get_ints("kernel_shape", ()))
    reach = (kernel - 1) * (attributes.get_ints("dilations") or 1) + 1
    padding = np.reshape(attributes.get_ints("pads") or [0, 0], (2, -1)).sum(0)
    return [0, 0, *(reach - padding).tolist()]


def _inner_counts(s: Splice, node: ir.Node) -> _Counts:
    """Totals leave a subgraph as further outputs: of an If, or scan outputs of a loop."""
    has_layouts = any(name.startswith("scan_output_") for name in node.attributes)
    if node.op_type not in ("If", "Loop", "Scan") or has_layouts:
        return []
    inner = {graph: _monitor(graph) for _, graph in subgraphs(node)}
    found = []
    for is_undefined in (True, False):
        chosen = {
            graph: [count for hazard, count in counts if hazard.is_undefined == is_undefined]
            for graph, counts in inner.items()
        }
        if not any(chosen.values()):
            continue
        for graph, counts in chosen.items():
            graph.outputs.append(_total(body := Splice(), counts))
            graph.extend(body.nodes)
        node.resize_outputs(len(node.outputs) + 1)
        totals = node.outputs[-1]
        totals.name, totals.type = fresh_name(), ir.TensorType(FLOAT)
        event = "has an undefined result inside" if is_undefined else "has NaN or infinity inside"
        found.append((Hazard(node, event, is_undefined), _sum(s, totals)))
    return found


def _count_overflows(s: Splice, result: ir.Value, operands: list[ir.Value]) -> ir.Value:
    """ONNX Runtime keeps float16 intermediates in float, so there these stay finite."""
    inherited = [_count_outside(s, s.real(x), -math.inf, math.inf) for x in operands]
    is_new = s.cast(s.op("Less", _total(s, inherited), 1), FLOAT)
    overflows = s.op("Greater", s.op("Abs", s.real(result)), finite_range(FLOAT16)[1])
    return _sum(s, s.op("Mul", s.cast(overflows, FLOAT), is_new))


def _count_outside(s: Splice, x: ir.Value, low: float, high: float) -> ir.Value:
    """Of the open interval. NaN is outside."""
    is_inside = s.op("And", s.op("Greater", x, low), s.op("Less", x, high))
    return _sum(s, s.op("Not", is_inside))


def _count_nans(s: Splice, x: ir.Value) -> ir.Value:
    return _sum(s, s.op("Not", s.op("Or", s.op("Greater", x, 0), s.op("Less", x, 1))))


def _total(s: Splice, counts: list[ir.Value]) -> ir.Value:
    return _sum(s, functools.reduce(functools.partial(s.op, "Add"), counts, s.number(0)))


def _sum(s: Splice, x: ir.Value) -> ir.Value:
    total = s.op("ReduceSum", s.cast(x, FLOAT), keepdims=0)
    total.shape = ir.Shape([])
    return total
