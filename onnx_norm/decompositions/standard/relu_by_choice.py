"""A choice keeps the NaN that a maximum may lose."""

from __future__ import annotations

from lowering.common.dtypes import (
    FLOATS,
)
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op

# Consumers fuse a Relu into these, which is worth more than a NaN that has spoilt all their sums.
_FUSING = ("BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul")


def _stands_alone(x: Expr) -> bool:
    node = x.value.producer()
    sources = [y.producer() for y in node.inputs if y] if node and node.op_type == "Add" else [node]
    return not any(source and source.op_type in _FUSING for source in sources)


@decomposition("Relu", types=FLOATS, uses="Less Where", lifts="finite_only", when=_stands_alone)
def relu_by_choice(x: Expr) -> Expr:
    return op.Where(x < 0, 0, x)
