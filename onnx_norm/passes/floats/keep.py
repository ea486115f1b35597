"""Which nodes would break in float16, and why."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterator, Mapping, Set

import ml_dtypes
import onnx_ir as ir

from lowering.common.dtypes import FLOAT, FLOAT16, FLOATS, FLOATS_16, element_type
from lowering.common.graphs import nested_graphs, subgraphs
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.dataflow import reads_elements
from onnx_norm.passes.floats.gains import Gains
from onnx_norm.passes.floats.masks import Paths
from onnx_norm.passes.floats.stored import held_tensor
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.workspace import is_models_own

_GREATEST = float(ml_dtypes.finfo(FLOAT16.numpy()).max)
_LEAST = float(ml_dtypes.finfo(FLOAT16.numpy()).smallest_normal)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_POWERS = _names("Cosh CumProd Det Exp Pow Reciprocal ReduceProd ReduceSumSquare Sinh")
_SUMS = _names("CumSum DFT GlobalLpPool LpPool ReduceL1 ReduceL2 ReduceSum STFT")
_MEANS = _names(
    """GlobalAveragePool NegativeLogLikelihoodLoss ReduceLogSum ReduceLogSumExp ReduceMean
    SoftmaxCrossEntropyLoss"""
)
_STATISTICS = _names(
    "BatchNormalization InstanceNormalization LRN LpNormalization MeanVarianceNormalization"
)
# These compute their statistics in `stash_type`.
_STASHING = _names("GroupNormalization LayerNormalization RMSNormalization")
_QUANTIZING = _names(
    "DequantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul QuantizeLinear"
)
_BOUNDED = (
    _STATISTICS
    | _STASHING
    | _names("Atan Cos Erf HardSigmoid Hardmax Log Sigmoid Sign Sin Softmax Softsign Tanh")
)
# Angles, positions and counts: a relative error in one becomes an absolute one in the result.
_EXACT_OPERANDS: Mapping[str, Collection[int]] = {
    **dict.fromkeys(("Ceil", "Cos", "Floor", "Round", "Sin", "Tan"), (0,)),
    **dict.fromkeys(("GridSample", "MaxRoiPool", "RoiAlign"), (1,)),
    "Mod": (0, 1),
    "NonMaxSuppression": (0,),
    "OneHot": (0, 1),
    "Range": (0, 1, 2),
}
# The same, where the operator's data can still have another type.
COORDINATES: Mapping[str, Collection[int]] = {"Resize": (1, 2), "Upsample": (1,)}
# The operand at which the result is infinite: 0, or for Atanh 1. Rounding must not take it there.
_POLES = {"Atanh": 0, "Div": 1, "Log": 0, "Pow": 0, "Reciprocal": 0, "ReduceLogSum": 0}
# Their results keep clear of a pole, however their operands were rounded.
_GUARDS = _POWERS | _SUMS | _MEANS | _BOUNDED | _names("Clip Softplus")


class Risk(enum.IntEnum):
    """Why a value may be outside float16's range. From POWER on, not even a product narrows it."""

    INTEGER = enum.auto()
    CARRIED = enum.auto()
    SUM = enum.auto()
    SCALE = enum.auto()
    MASK = enum.auto()
    POWER = enum.auto()
    OVERFLOW = enum.auto()


_REASONS = {
    Risk.INTEGER: "it works on integers that float16 may not hold",
    Risk.CARRIED: "it works on what a loop carries",
    Risk.SUM: "it is a long sum, or works on one",
    Risk.SCALE: "it works on the result of a very small or large constant",
    Risk.MASK: "it works on an input that may be a mask",
    Risk.POWER: "it is a power, or works on one",
    Risk.OVERFLOW: "it works on a constant that float16 does not hold",
}


class Float32Nodes:
    """`peaks` has the greatest magnitudes of the stored floats, and of any that were measured."""

    def __init__(
        self, context: Context, peaks: Mapping[ir.Value, float], masked: Set[ir.Value]
    ) -> None:
        self.reasons: dict[ir.Node, str] = {}
        self._facts, self._masked = context.facts, masked
        self._risks: dict[ir.Value, Risk] = {}
        self._gains = Gains(peaks, masked)
        self._measured = set[ir.Value]()
        for value, peak in peaks.items():
            if value not in masked and (peak > _GREATEST or 0 < peak < _LEAST):
                if held_tensor(value) is None:
                    self._measured.add(value)
                else:
                    self._risks[value] = Risk.OVERFLOW if peak > _GREATEST else Risk.SCALE
        graph = context.model.graph
        # Callers fill a mask with -3.4e38, which a cast would make infinite.
        paths = Paths(graph, (x for x in _wide(graph.inputs) if held_tensor(x) is None))
        self._risks |= dict.fromkeys(paths.starts(paths.only_to_softmax), Risk.MASK)
        self._forwards(graph)
        nodes = [node for inner in nested_graphs(graph) for node in inner]
        self._before_positions(nodes)
        self._before_poles(nodes)
        for node in self._on_purpose(context):
            self.reasons.setdefault(node, "the model widens it on purpose")

    def does_not_fit(self, value: ir.Value) -> bool:
        """Whether more than a guess says so."""
        return value in self._measured or self._risks.get(value) == Risk.OVERFLOW

    def _forwards(self, graph: ir.Graph) -> None:
        for node in graph:
            operands = [x for x in node.inputs if x is not None and reads_elements(node)]
            for _, body in subgraphs(node):
                self._risks |= dict.fromkeys(_wide(body.inputs), Risk.CARRIED)
                self._forwards(body)
                operands += (*body.inputs, *body.outputs)
            risk = max((self._risks[x] for x in operands if x in self._risks), default=None)
            if self._is_product(node) and risk is not None and risk < Risk.POWER:
                risk = None
            own = max(filter(None, (_own_risk(node), self._foretold(node))), default=None)
            if not self._measured.isdisjoint((*operands, *node.outputs)):
                self.reasons[node] = "its values leave float16's range on the given inputs"
            elif reason := _own_reason(node) or ((cause := own or risk) and _REASONS[cause]):
                self.reasons[node] = reason
            if risks := [each for each in (own, risk and self._passed_on(node, risk)) if each]:
                self._risks |= dict.fromkeys(_wide(node.outputs), max(risks))

    def _foretold(self, node: ir.Node) -> Risk | None:
        """What the constants do to data of ordinary size."""
        size = self._gains.visit(node)
        if not _wide(node.outputs) or node.op_type == "Constant":
            return None
        return Risk.OVERFLOW if size > _GREATEST else Risk.SCALE if 0 < size < _LEAST else None

    def _passed_on(self, node: ir.Node, risk: Risk) -> Risk | None:
        """Quotients and most products of data bring a statistic back to an ordinary size."""
        operands = [x for x in node.inputs if x is not None]
        is_direct = any(x in self._risks and held_tensor(x) is not None for x in operands)
        if node.op_type in _BOUNDED:
            return None
        if node.op_type == "Clip" and len(operands) == 3:
            return risk if any(x in self._risks for x in operands[1:]) else None
        if self._is_product(node):
            return risk if is_direct else Risk.SCALE if risk == Risk.OVERFLOW else None
        if node.op_type == "Div" and not self._facts.is_constant(operands[1]):
            return risk if is_direct or self._risks.get(operands[0]) == Risk.MASK else None
        if node.op_type == "Div" and self._risks.get(operands[1]) == Risk.OVERFLOW:
            return Risk.SCALE
        if node.op_type == "Mul" and not is_direct and risk != Risk.OVERFLOW:
            plain = (x for x in operands if x not in self._risks)
            if any(x in self._masked or not self._is_scale(x, risk) for x in plain):
                return None
        return risk

    def _is_scale(self, factor: ir.Value, risk: Risk) -> bool:
        return risk == Risk.MASK or self._facts.is_constant(factor)

    def _before_positions(self, nodes: list[ir.Node]) -> None:
        pending = list[ir.Value | None]()
        for node in nodes:
            positions = _EXACT_OPERANDS.get(node.op_type, ())
            if node.op_type == "Cast" and (result := element_type(node.outputs[0])):
                positions = (0,) if result.is_integer() else ()
            elif positions:
                self.reasons.setdefault(node, "it needs exact angles, positions or counts")
            positions = (*positions, *COORDINATES.get(node.op_type, ()))
            pending += (x for index, x in enumerate(node.inputs) if index in positions)
        self._keep_behind(pending, "it computes angles, positions or counts")

    def _before_poles(self, nodes: list[ir.Node]) -> None:
        poles = [node for node in nodes if self._may_meet_a_pole(node)]
        for node in poles:
            self.reasons.setdefault(node, "it is infinite if an operand rounds to its pole")
        operands = [node.inputs[_POLES[node.op_type]] for node in poles]
        self._keep_behind(operands, "it computes a divisor, or a logarithm's operand", _GUARDS)

    def _may_meet_a_pole(self, node: ir.Node) -> bool:
        if node.op_type not in _POLES or (x := node.inputs[_POLES[node.op_type]]) is None:
            return False
        if node.op_type == "Pow":
            exponent = None if node.inputs[1] is None else self._facts.constant(node.inputs[1])
            return exponent is None or bool((exponent < 0).any())
        if not _wide([x]):
            return False
        return node.op_type != "Div" or held_tensor(x) is None or self._gains.least(x) < _LEAST

    def _keep_behind(
        self, pending: list[ir.Value | None], reason: str, last: Collection[str] = ()
    ) -> None:
        """Back to the last matrix product, or up to and including one of these operators."""
        seen = set[ir.Node]()
        while pending:
            value = pending.pop()
            source = value.producer() if value and element_type(value) in FLOATS else None
            if source is not None and source not in seen and not self._is_product(source):
                seen.add(source)
                self.reasons.setdefault(source, reason)
                pending += () if source.op_type in last else source.inputs

    def _on_purpose(self, context: Context) -> Iterator[ir.Node]:
        """The float32 regions beside the model's own 16-bit casts, unless they have products."""
        seen = set[ir.Node]()
        for cast in context.nodes("Cast"):
            ends = [value for value in (*cast.inputs, *cast.outputs) if value is not None]
            if not is_models_own(cast) or set(FLOATS_16).isdisjoint(map(element_type, ends)):
                continue
            region, pending = list[ir.Node](), ends
            while pending:
                if element_type(value := pending.pop()) == FLOAT and held_tensor(value) is None:
                    for node in filter(None, (value.producer(), *value.consumers())):
                        if node not in seen:
                            seen.add(node)
                            region.append(node)
                            pending += filter(None, (*node.inputs, *node.outputs))
            if not any(map(self._is_product, region)):
                yield from region

    def _is_product(self, node: ir.Node) -> bool:
        """One that sums, and so not an outer product."""
        if not has_trait(node, Trait.PRODUCT):
            return False
        dims = [self._facts.dims(x) for x in node.inputs if x is not None]
        if node.op_type == "MatMul":
            return not dims[0] or dims[0][-1] != 1
        return node.op_type != "Einsum" or any(each is None or len(each) > 1 for each in dims)


def _wide(values: Collection[ir.Value]) -> list[ir.Value]:
    """Sequences and optionals of such floats too."""
    return [v for v in values if v.dtype in FLOATS and v.dtype != FLOAT16]


def _own_risk(node: ir.Node) -> Risk | None:
    if node.op_type in _POWERS or (node.op_type == "Mul" and node.inputs[0] is node.inputs[1]):
        return Risk.POWER
    if node.op_type in _SUMS:
        return Risk.SUM
    source = element_type(node.inputs[0]) if node.op_type == "Cast" else None
    is_large = source is not None and source.is_integer() and source.bitwidth > 8
    return Risk.INTEGER if is_large or node.op_type == "Range" else None


def _own_reason(node: ir.Node) -> str:
    if node.op_type in _STATISTICS:
        return "it has a normalization's statistics"
    if node.op_type in _MEANS or node.attributes.get_string("reduction", "") == "add":
        return _REASONS[Risk.SUM]
    if node.op_type == "EyeLike":
        return "runtimes lack it in float16"
    if node.op_type in _QUANTIZING:
        return "its scale decides the quantized values"
    return "its random numbers would be coarser" if has_trait(node, Trait.RANDOM) else ""
