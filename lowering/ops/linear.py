"""Matrix products and determinants."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.common.dtypes import FLOATS
from lowering.common.errors import Unsupported
from lowering.core import sizes
from lowering.core.builder import Iteration
from lowering.core.registry import rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.ops.reductions import arg_max


@rule("MatMul")
def mat_mul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@rule("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    left, right = a.widened(), b.widened()
    bias = None if c is None or beta == 0 else c.widened()
    left = left.moveaxis(-1, -2) if transA and a.rank > 1 else left
    y = _scaled(left.dot(right.transpose([1, 0]) if transB else right), alpha)
    return (y if bias is None else y + _scaled(bias, beta).broadcast(y.shape)).cast(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if x.dtype not in FLOATS and not (abs(factor) < 2**63 and factor == int(factor)):
        raise Unsupported("ONNX does not say how integers are scaled by a fraction, or past int64")
    return x if factor == 1 else x * (factor if x.dtype in FLOATS else int(factor))


@rule("Det", since=11, widen=True)
def det(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting."""
    if x.rank < 2:
        raise Unsupported("the operand must have rank 2 or more")
    *batch, count, width = x.shape
    x.builder.require(sizes.equal(count, width), "the matrices are not square")
    rows, down = x.positions(-2), x.rank - 2

    def eliminate(iteration: Dim, carried: Sequence[Tensor]) -> Iteration:
        matrix, product = carried
        candidates = (rows >= iteration).where(matrix.slice(-1, iteration, 1).abs(), -1)
        best = arg_max(candidates, axis=down, keepdims=1)
        top = matrix.gather({down: best})
        pivot = top.slice(-1, iteration, 1)
        # Rows up to this iteration's are not read again, so half of the swap is enough.
        rest = matrix.gather({down: rows.eq(best).where(rows.lift(iteration), rows)})
        factors = rest.slice(-1, iteration, 1) / pivot.eq(0).where(1, pivot)
        return Iteration([rest - factors * top, product * best.eq(iteration).where(pivot, -pivot)])

    one = x.lift(1).broadcast([*batch, 1, 1])
    product = one if count == 0 else x.builder.loop(count, [x, one], eliminate)[1]
    return product.reshape(batch)
