"""Which nodes need correctly rounded quotients and roots, which cost TOSA twenty ops and not two.

The last bit matters where a step follows, as in floor(21 / 7), with nothing between that is only
approximate anyway.
"""

from __future__ import annotations

import onnx_ir as ir

from lowering.dtypes import FLOATS

_STEPS = frozenset(
    """ArgMax ArgMin BitCast Ceil DynamicQuantizeLinear Equal Floor Greater GreaterOrEqual
    GridSample Hardmax If Less LessOrEqual Loop MaxRoiPool Mod NonMaxSuppression OneHot Pow
    QLinearConv QLinearMatMul QuantizeLinear Resize RoiAlign Round Scan Shrink Sign
    ThresholdedRelu TopK Upsample""".split()  # noqa: SIM905
)
_BLURS = frozenset(
    """Attention BatchNormalization Conv ConvTranspose Cos Einsum Erf Exp GRU Gelu Gemm
    GroupNormalization InstanceNormalization IsInf IsNaN LSTM LayerNormalization Log LogSoftmax
    MatMul RMSNormalization RNN Shape Sigmoid Sin Size Softmax Tanh""".split()  # noqa: SIM905
)


def rough_nodes(graph: ir.Graph) -> set[ir.Node]:
    """The nodes of the main graph whose last bit does not matter."""
    rough: set[ir.Node] = set()
    for node in reversed(graph):
        readers = [reader for value in node.outputs for reader, _ in value.uses()]
        if not node.domain and (
            node.op_type in _BLURS or (not _is_step(node) and rough.issuperset(readers))
        ):
            rough.add(node)
    return rough


def _is_step(node: ir.Node) -> bool:
    if node.op_type == "Pow":  # Only in its exponent, which is whole or not.
        return not node.inputs[1] or not node.inputs[1].is_initializer()
    return node.op_type in _STEPS or (
        node.op_type == "Cast" and node.outputs[0].dtype not in FLOATS
    )
