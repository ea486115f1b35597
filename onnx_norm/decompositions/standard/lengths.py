"""Operators whose lists have a dynamic length, for a consumer that needs every rank."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.rewriter.expr import Expr, op, results
from onnx_norm.targets.patterns.open_sizes import LIST_POSITIONS


def _result_rank(site: Site) -> int | None:
    return site.context.facts.rank(site.node.outputs[0])


def _length(operands: Sequence[Expr], site: Site) -> int | None:
    """Returns the length that the node's list has on any run without an error."""
    op_type, given, rank = site.node.op_type, operands[0].rank, _result_rank(site)
    if op_type in ("OneHot", "Split"):
        return 2 if op_type == "OneHot" else len(site.node.outputs)
    if op_type == "Tile":
        return given if given >= 0 else None
    if op_type in ("ConstantOfShape", "Expand", "Reshape") or rank is None:
        return rank
    if min(x.rank for x in operands) < 0:
        return None
    if op_type == "ScatterND":
        return given + operands[1].rank - 1 - operands[2].rank
    if op_type == "GatherND":
        return given + operands[1].rank - 1 - site.node.attributes.get_int("batch_dims", 0) - rank
    return abs(rank - given)


def _has_a_length(*operands: Expr, op_type: str, site: Site) -> bool:
    listed = operands[LIST_POSITIONS[op_type] :]
    return bool(listed) and listed[0].rank > 0 and _length(operands, site) is not None


def static_length(*operands: Expr, op_type: str, site: Site, **attributes: Any) -> Sequence[Expr]:
    """States the list's length by a Reshape, which fails for any other. It adds up to 4 nodes."""
    position, length = LIST_POSITIONS[op_type], _length(operands, site) or 0
    listed = operands[position]
    if op_type == "Expand":  # A shorter shape stands for one that starts with ones.
        padded = op.Concat(listed.constant([1] * length), listed, axis=0)
        listed = padded.slice(0, listed.size(0), listed.size(0) + length)
    fixed = listed.reshape(*[0] * (listed.rank - 1), length) if length else listed.vector()
    given = (fixed if index == position else x for index, x in enumerate(operands))
    return results(op_type, len(site.node.outputs), *given, **attributes)


for _op_type in LIST_POSITIONS:
    _uses = f"Add Concat Gather Reshape Shape Slice Unsqueeze {_op_type}"
    decomposition(_op_type, since=11, uses=_uses, lifts="open-length", when=_has_a_length)(
        static_length
    )


def _finds_its_axes(x: Expr, listed: Expr | None = None, *, site: Site) -> bool:
    return listed is None and x.rank > 0 and _result_rank(site) is not None


@decomposition(
    "Squeeze",
    since=11,
    uses="Concat Equal Gather NonZero Not Reshape Shape Unsqueeze",
    lifts="open-length",
    when=_finds_its_axes,
)
def squeeze_to_rank(x: Expr, *, site: Site) -> Expr:
    """Keeps the sizes other than 1, and fails unless they are as many as the result declares."""
    rank = _result_rank(site) or 0
    if not rank:
        return x.reshape()
    shape = op.Shape(x)
    kept = op.Gather(shape, op.NonZero(~shape.eq(1)).reshape(rank))
    return x.reshape_to(*(kept.at(0, axis) for axis in range(rank)))
