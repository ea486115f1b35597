"""Matrix products."""

from __future__ import annotations

from lowering.dtypes import FLOATS
from lowering.errors import Unsupported
from lowering.registry import rule
from lowering.tensor import Tensor


@rule("MatMul")
def mat_mul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@rule("Gemm", since=7, widen=True)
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
    y = _scaled(
        (a.transpose([1, 0]) if transA else a) @ (b.transpose([1, 0]) if transB else b), alpha
    )
    return y if c is None or beta == 0 else y + _scaled(c, beta).broadcast(y.shape)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if x.dtype not in FLOATS and factor != int(factor):
        raise Unsupported("ONNX does not say how integers are scaled by a fraction")
    return x if factor == 1 else x * (factor if x.dtype in FLOATS else int(factor))
