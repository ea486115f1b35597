"""Operands whose shapes meet in a way that the specification does not allow."""

from __future__ import annotations

from lowering.common.einsum import parse_equation
from onnx_norm.passes.repair.disputes.suspect import Suspect
from onnx_norm.report import Code
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.rewriter.expr import Expr, op, restated


def broadcast_labels(s: Suspect) -> Decision | None:
    equation = s.attributes.get("equation", "")
    shapes = [dims for i in range(len(s.node.inputs)) if (dims := s.dims(i)) is not None]
    try:
        terms, _ = parse_equation(equation, [*map(len, shapes)])
    except ValueError:
        return None
    # For each letter, the operand and the axis that give its size. A static one is preferred.
    givers: dict[str, tuple[int, int]] = {}
    for index, term in enumerate(terms):
        for axis, (label, size) in enumerate(zip(term, shapes[index], strict=True)):
            if label.isalpha() and size != 1 and (size is not None or label not in givers):
                givers[label] = index, axis
    short = [
        {
            axis: givers[label]
            for axis, label in enumerate(term)
            if dims[axis] == 1 and label in givers
        }
        for term, dims in zip(terms, shapes, strict=True)
    ]
    if not any(short):
        return None

    def expanded(*operands: Expr) -> Expr:
        grown = list(operands)
        for index, (x, axes) in enumerate(zip(operands, short, strict=True)):
            if sizes := {
                axis: operands[other].size(place) for axis, (other, place) in axes.items()
            }:
                grown[index] = op.Expand(x, x.vector(*(sizes.get(a, 1) for a in range(x.rank))))
        return op.Einsum(*grown, equation=equation)

    # An Expand to a dynamic size would hide nothing from ONNX's inference, unless that is wrong.
    is_static = all(shapes[other][place] for axes in short for other, place in axes.values())
    if not (is_static or s.is_misinferred()):
        return None
    reason = "a size of 1 is expanded, as only ONNX Runtime broadcasts a label"
    return s.as_onnx_runtime(reason, s.by(expanded))


def widening_slope(s: Suspect) -> Decision | None:
    """A slope of dynamic size is taken to keep to the specification."""
    if (sizes := s.dims(0)) is None or (slopes := s.dims(1)) is None:
        return None
    pairs = zip(reversed(sizes), reversed(slopes), strict=False)
    if len(slopes) <= len(sizes) and not any(n == 1 and m not in (1, None) for n, m in pairs):
        return None

    def expanded(x: Expr, slope: Expr) -> Expr:
        return op.PRelu(op.Expand(x, x.vector(*map(slope.size, range(slope.rank)))), slope)

    reason = "its input is expanded, as only ONNX Runtime broadcasts it to the slope"
    return s.as_onnx_runtime(reason, s.by(expanded))


def channel_statistics(s: Suspect) -> Decision | None:
    """Old converters wrote this. ONNX Runtime stops on it, and it has one reading."""
    if s.attributes.get("spatial") != 0:
        return None
    rank, *others = (len(s.dims(i) or ()) for i in range(len(s.node.inputs)))
    if rank <= 2 or set(others) != {1}:
        return None
    reason = "spatial = 0 is dropped, because its statistics are for each channel"
    return Rewrite(Code.STRUCTURE, reason, restated(s.node, spatial=None))
