"""ONNX's reference evaluator, with the Pow that we promise, and some faults of its own mended."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_loop

from lowering.common.dtypes import Array


class Pow(OpRun):
    """NumPy's raises on a negative integer exponent, and mixes types in its own way."""

    op_domain = ""

    def _run(self, x: Array, y: Array) -> tuple[Array]:
        real = np.power(x.astype(float), y.astype(float))
        if x.dtype.kind not in "iu" or not np.all(np.isfinite(y) & (y == y // 1)):
            return (np.asarray(real).astype(x.dtype),)
        exact = np.frompyfunc(_wrapped_power, 2, 1)(x.astype(object), y.astype(object))
        return (np.asarray(exact, np.uint64).astype(x.dtype),)


def _wrapped_power(base: int, exponent: float) -> int:
    return pow(base, abs(int(exponent)), 2**64) if exponent >= 0 or abs(base) == 1 else 0


class Erf(OpRun):
    """The evaluator's own rounds to float."""

    op_domain = ""

    def _run(self, x: Array) -> tuple[Array]:
        return (_erf(x).astype(x.dtype),)


class Gelu(OpRun):
    """The evaluator would expand it with its own Erf."""

    op_domain = ""

    def _run(self, x: Array, approximate: str = "none") -> tuple[Array]:
        real = x.astype(float)
        if approximate == "tanh":
            gate = np.tanh(math.sqrt(2 / math.pi) * (real + 0.044715 * real**3))
        else:
            gate = _erf(real / math.sqrt(2))
        return (np.asarray(real * (1 + gate) / 2).astype(x.dtype),)


class ReduceSumSquare(OpRun):
    """The evaluator's own turns narrow integers into int64."""

    op_domain = ""

    def _run(
        self, x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> tuple[Array]:
        listed = () if axes is None else tuple(axes)
        axis = listed if listed or noop_with_empty_axes else None
        return (np.asarray(np.sum(x * x, axis, keepdims=bool(keepdims))).astype(x.dtype),)


class Loop(op_loop.Loop):
    """The evaluator's own joins the rows of a scan output along an axis that they have."""

    op_domain = ""

    def __init__(self, node: onnx.NodeProto, parameters: dict[str, Any]) -> None:
        super().__init__(node, parameters)  # type: ignore[no-untyped-call]
        run_body = self._run_body

        def with_new_axes(*arguments: Any, **keywords: Any) -> list[Any]:
            found, first = run_body(*arguments, **keywords), 1 + self.N
            return [*found[:first], *(np.asarray(row)[None, None] for row in found[first:])]

        self._run_body: Any = with_new_axes

    def _run(self, *operands: Any, **keywords: Any) -> tuple[Any, ...]:
        found = super()._run(*operands, **keywords)  # type: ignore[no-untyped-call]
        return *found[: self.N], *(rows[:, 0] for rows in found[self.N :])


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[float])(x.astype(float)))


def evaluator(model: onnx.ModelProto) -> ReferenceEvaluator:
    return ReferenceEvaluator(model, new_ops=[Erf, Gelu, Loop, Pow, ReduceSumSquare])
