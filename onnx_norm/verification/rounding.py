"""A copy of the model with noise of the size of rounding errors.

How far its results spread shows where no tolerance fits: in sums that cancel, and at steps such as
Floor, a comparison or ArgMax.
"""

from __future__ import annotations

import functools
import math

import ml_dtypes
import onnx_ir as ir

from lowering.common.dtypes import DOUBLE, FLOAT, FLOAT16, FLOATS, FLOATS_16, INT64, element_type
from lowering.common.graphs import nested_graphs, subgraphs
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.types.elements import holds
from onnx_norm.types.semantics import Semantics, semantics
from onnx_norm.verification.splice import Splice, replace_result

# The copy's further input: each whole number gives other noise, and 0 gives none.
SAMPLE = "onnx_norm.verify.sample"
# Math libraries are off by a few units in the last place. 16-bit floats are computed wider.
ULPS = 8
# Noise on a weight would take most of the time, and the other factor's does as much to a product.
MIN_WEIGHT_ELEMENTS = 1 << 15
# From here on ONNX Runtime has no kernel for RandomUniformLike.
_OPSET_WITHOUT_RANDOM = 22

_EXACT = frozenset(
    """Abs ConcatFromSequence Constant ConstantOfShape Mod Neg OptionalGetElement SequenceAt
    """.split()  # noqa: SIM905
)
# Others round on the way, so their errors are relative to the operands and not to the result.
_ONE_ROUNDING = frozenset({"Add", "Cast", "CastLike", "Div", "Mul", "Reciprocal", "Sqrt", "Sub"})
# These are approximated to a number of decimals, however small the result.
_ABSOLUTE = frozenset(
    """Celu Cos Elu Erf GRU Gelu LSTM LogSoftmax Mish RNN Selu Sigmoid Sin Softplus Tanh
    """.split()  # noqa: SIM905
)
# These round their weights, so any result can be off by a part of the largest operand.
_WEIGHTED = frozenset({"DFT", "GridSample", "Resize", "RoiAlign", "STFT", "Upsample"})


def disturbed(typed: ir.Model, *, double_is_float: bool) -> ir.Model:
    model = typed.clone()
    sample = ir.val(SAMPLE, FLOAT, [])
    model.graph.inputs.append(sample)
    noise = _Noise(sample, double_is_float, model.opset_imports.get("", 0))
    nodes = [node for graph in nested_graphs(model.graph) for node in graph]
    weights = _weights(nodes)
    for node in [node for node in nodes if _rounds(node) and weights.isdisjoint(node.outputs)]:
        assert node.graph is not None
        # But for sums and products, later operands are parameters such as a scale or a size.
        data = node.inputs[:1] if semantics(node) is not Semantics.MODULAR else node.inputs
        for position, x in enumerate(() if node.op_type in _ONE_ROUNDING else data):
            if x is not None and element_type(x) in FLOATS and x not in weights:
                node.replace_input_with(position, noise.add(splice := Splice(), x))
                node.graph.insert_before(node, splice.nodes)
        for y in node.outputs:
            if element_type(y) in FLOATS:
                replace_result(y, functools.partial(noise.add_to_result, node))
    return model


def _weights(nodes: list[ir.Node]) -> set[ir.Value]:
    """Returns the large constants, and what is computed from constants of which one is large."""
    constants, weights = set[ir.Value](), set[ir.Value]()
    for node in nodes:
        operands = [x for x in node.inputs if x is not None]
        for x in operands:
            if (tensor := stored_tensor(x)) is not None:
                constants.add(x)
                weights.update([x] if tensor.size >= MIN_WEIGHT_ELEMENTS else [])
        if operands and constants.issuperset(operands) and not any(subgraphs(node)):
            constants.update(node.outputs)
            weights.update(() if weights.isdisjoint(operands) else node.outputs)
    return weights


def _rounds(node: ir.Node) -> bool:
    if not node.inputs or not node.outputs or any(subgraphs(node)):
        return False
    if node.op_type in ("Cast", "CastLike"):  # ONNX Runtime may skip a rounding to 16 bits.
        source, result = element_type(node.inputs[0]), element_type(node.outputs[0])
        return source is not None and result in FLOATS_16 and not holds(result, source)
    return node.op_type not in _EXACT and semantics(node) not in (
        Semantics.DATA_MOVEMENT,
        Semantics.COMPARISON,
    )


class _Noise:
    def __init__(self, sample: ir.Value, double_is_float: bool, opset: int) -> None:
        self._sample, self._double_is_float, self._opset = sample, double_is_float, opset
        self._seed = 0.0

    def add_to_result(self, node: ir.Node, s: Splice, value: ir.Value) -> ir.Value:
        if node.op_type in _WEIGHTED and (data := node.inputs[0]) is not None:
            largest = s.op("ReduceMax", s.op("Abs", s.real(data)), keepdims=0)
            return self.add(s, value, largest)
        if node.op_type in _ABSOLUTE and value.dtype not in FLOATS_16:
            return self.add(s, value, 1.0)
        return self.add(s, value)

    def add(self, s: Splice, value: ir.Value, scale: ir.Value | float | None = None) -> ir.Value:
        """Adds noise relative to `value`, and noise relative to `scale` if there is one."""
        dtype, x = value.dtype, s.real(value)
        assert dtype is not None and x.dtype is not None
        limits = ml_dtypes.finfo(
            (FLOAT if dtype == DOUBLE and self._double_is_float else dtype).numpy()
        )
        size = float(limits.eps) * (1 if dtype in FLOATS_16 else ULPS)
        noise = s.cast(s.op("Sin", s.op("Mul", self._angles(s, x), self._sample)), x.dtype)
        y = s.op("Mul", x, s.op("Add", s.op("Mul", noise, size), 1))
        if scale is not None:
            y = s.op("Add", y, s.op("Mul", s.op("Mul", noise, size), scale))
        if dtype == FLOAT16:  # It underflows, but not in ONNX Runtime. A true zero stays.
            sign = s.op("Tanh", s.op("Mul", x, 1e30))
            y = s.op(
                "Add", y, s.op("Mul", s.op("Mul", noise, sign), float(limits.smallest_subnormal))
            )
        return s.cast(y, dtype)

    def _angles(self, s: Splice, x: ir.Value) -> ir.Value:
        """Returns a random angle for each element."""
        self._seed += 1
        if self._opset < _OPSET_WITHOUT_RANDOM:
            return s.op("RandomUniformLike", s.cast(x, FLOAT), high=math.tau, seed=self._seed)
        places = s.cast(s.op("Range", s.number(0, INT64), s.op("Size", x), 1), FLOAT)
        scrambled = s.op("Mul", s.op("Sin", s.op("Add", places, math.sqrt(self._seed))), 1000)
        return s.op("Reshape", scrambled, s.op("Shape", x), allowzero=1)
