"""The length of a Range of floats. ONNX Runtime counts in double, and others in float."""

from __future__ import annotations

import numpy as np

from lowering.common.dtypes import FLOAT, FLOATS, INT32, INTEGERS, element_type
from onnx_norm.analysis.size_rules import range_count
from onnx_norm.decompositions.standard.division import halves
from onnx_norm.passes.repair.disputes.suspect import Suspect
from onnx_norm.passes.repair.shapes import has_other_consumer
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.rewriter.workspace import WHY


def stored_count(s: Suspect) -> Decision | None:
    if element_type(s.operand(0)) not in FLOATS:
        return None
    numbers = [n.reshape(()) for n in map(s.constant, range(3)) if n is not None and n.size == 1]
    if len(numbers) < 3 or (count := range_count(*numbers)) is None:
        return None
    start, limit, delta = numbers
    with np.errstate(all="ignore"):  # Others round the difference, or the quotient too.
        counts = np.ceil([(limit - start) / delta, float(limit - start) / float(delta)])
    halfway = np.asarray(float(start) + (count - 0.5) * float(delta), limit.dtype)
    is_agreed = (np.maximum(counts, 0) == count).all()
    if is_agreed or halfway == limit or range_count(start, halfway, delta) != count:
        return None

    def counted(start: Expr, _: Expr, delta: Expr) -> Expr:
        return op.Range(start, start.constant(halfway), delta)

    reason = f"its limit is moved by half a step, so that every consumer counts {count} elements"
    return s.as_onnx_runtime(reason, s.by(counted))


def run_time_count(s: Suspect) -> Decision | None:
    if element_type(s.operand(0)) != FLOAT or not has_other_consumer(s.context):
        return None
    if WHY in s.node.metadata_props:  # An earlier run wrote it.
        return None
    start, limit, delta = (s.context.facts.scalar(s.operand(index)) for index in range(3))
    if not (start is None or limit is None or delta is None):
        return None
    is_plain = start == 0 and delta == 1
    if is_plain or all(_is_whole(s, index) for index in range(3)):
        return None
    reason = "its length is computed exactly, because a quotient in float can miss an element"
    return Rewrite(Code.DISPUTED, reason, s.by(_by_exact_count), grade=Grade.ROUNDING)


def _is_whole(s: Suspect, index: int) -> bool:
    if (number := s.constant(index)) is not None:
        return bool((number == np.rint(number)).all())
    source = x.producer() if (x := s.operand(index)) else None
    return bool(source and source.op_type == "Cast" and element_type(source.inputs[0]) in INTEGERS)


def _by_exact_count(start: Expr, limit: Expr, delta: Expr) -> Expr:
    """Knuth's sum and Dekker's product give what the nearest count of steps leaves of the span."""
    span = limit - start
    taken = limit - span
    lost = (limit - (span + taken)) + (taken - start)
    steps = op.Round(span / delta)
    (a, a_low), (b, b_low) = halves(steps), halves(delta)
    rest = span - a * b - a * b_low - a_low * b - a_low * b_low + lost
    count = steps + (rest * op.Sign(delta) > 0).cast(FLOAT)
    # A count in float is short by one at most, and the element that it misses is the limit, nearly.
    enough = op.Concat(op.Range(start, limit, delta), limit.reshape(1), axis=0)
    end = op.Relu(count).cast(INT32).reshape(1)
    return op.Slice(enough, end.constant([0]), end)
