"""Which elements or axes an operator picks."""

from __future__ import annotations

import numpy as np

from lowering.common.dtypes import INT64
from onnx_norm.analysis.size_rules import FAR_ENDS, meant_ends
from onnx_norm.passes.repair.disputes.suspect import Suspect
from onnx_norm.rewriter.decisions import Decision
from onnx_norm.rewriter.expr import Expr, op

# No axis is longer than this.
_NEAR_END = min(FAR_ENDS) - 1


def far_ends(s: Suspect) -> Decision | None:
    """Converters write a backward slice so. The specification would give nothing."""
    if (ends := s.operand(2)) is None or (steps := s.operand(4)) is None:
        return None
    stored, direction = s.constant(2), s.constant(4)
    if direction is not None and (direction > 0).all():
        return None
    if stored is not None and direction is not None and stored.shape != direction.shape:
        return None
    if stored is None:
        if s.ranges().of(ends).high <= _NEAR_END or s.ranges().of(steps).low > 0:
            return None
    elif (meant_ends(stored, np.array(-1) if direction is None else direction) == stored).all():
        return None

    def reaching(x: Expr, starts: Expr, ends: Expr, axes: Expr | None, steps: Expr) -> Expr:
        if stored is not None and direction is not None:
            return op.Slice(x, starts, ends.constant(meant_ends(stored, direction)), axes, steps)
        is_far = op.Equal(ends, FAR_ENDS[0])
        if s.ranges().of(ends.value).high > FAR_ENDS[0]:
            is_far |= op.Equal(ends, FAR_ENDS[1])
        meant = op.Where(is_far & (steps < 0), -_NEAR_END, op.Min(ends, _NEAR_END))
        return op.Slice(x, starts, meant, axes, steps)

    reason = "going backwards, an end of INT_MAX is written as the far end that ONNX Runtime reads"
    return s.as_onnx_runtime(reason, s.by(reaching))


def empty_axes(s: Suspect) -> Decision | None:
    if s.dims(1) != [0] and len(s.attributes.get("axes", [0])):
        return None
    reason = "its empty axes are dropped, as ONNX Runtime takes them to mean every axis of size 1"
    return s.as_onnx_runtime(reason, s.by(lambda x, *_: op.Squeeze(x)))


def none_on_top(s: Suspect) -> Decision | None:
    if (k := s.constant(1)) is None or k.tolist() != [0]:
        return None

    def nothing(x: Expr, _: Expr) -> list[Expr]:
        empty = x.slice(s.attributes.get("axis", -1), 0, 0)
        return [empty, empty.cast(INT64)]

    return s.as_onnx_runtime("it is an empty Slice, since ONNX takes no K of 0", s.by(nothing))


def scalar_search(s: Suspect) -> Decision | None:
    if s.dims(0) != []:
        return None
    reason = "its scalar is made a vector, as ONNX Runtime takes it"
    return s.as_onnx_runtime(reason, s.by(lambda x: op.NonZero(op.Reshape(x, x.vector(-1)))))
