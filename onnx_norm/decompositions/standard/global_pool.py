"""A global pool is a reduction over the spatial axes."""

from __future__ import annotations

from lowering.common.dtypes import WIDE_FLOATS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op


@decomposition("GlobalAveragePool", types=WIDE_FLOATS, uses="ReduceMean", when=lambda x: x.rank > 2)
@decomposition("GlobalMaxPool", types=WIDE_FLOATS, uses="ReduceMax", when=lambda x: x.rank > 2)
def global_pool(x: Expr, *, op_type: str) -> Expr:
    reduce = op.ReduceMax if op_type == "GlobalMaxPool" else op.ReduceMean
    return reduce(x, axes=[*range(2, x.rank)])
