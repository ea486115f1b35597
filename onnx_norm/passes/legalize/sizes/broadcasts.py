"""Broadcasts, for a consumer that takes the greater of two dynamic sizes, and so 1 for 0 and 1."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence

import onnx_ir as ir

from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.analysis.symbolic import Sizes
from onnx_norm.analysis.terms import Symbol, Term, least
from onnx_norm.passes.legalize.sizes.formulas import broadcast_size
from onnx_norm.report import Code
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Rewrite
from onnx_norm.rewriter.expr import Expr, Size, op


class Broadcasts:
    """Gives each operand the result's dynamic sizes, unless it is proved to have them.

    That costs a Slice and an Expand of the operand, which all its readers share.
    """

    def __init__(self, context: Context, sizes: Sizes) -> None:
        self._sizes = sizes
        self._reason = (
            "its operands get the result's sizes first, because "
            f"{context.target.name} is wrong where a dynamic size of 0 or 1 is broadcast"
        )
        self._fitted: dict[Hashable, ir.Value] = {}
        # A value and an axis that have a broadcast size. The consumer can tell that sizes which are
        # read there are equal, which its fast products need.
        self._holders: dict[Hashable, tuple[ir.Value, int]] = {}

    def guard(self, node: ir.Node) -> Decision | None:
        operands = [*filter(None, node.inputs)]
        if node.op_type == "Expand":
            return self._guard_expand(*operands)
        shapes = [shape for x in operands if (shape := self._sizes.shape(x)) is not None]
        if len(shapes) < len(operands):
            return None
        goal = self._sizes.broadcast(*shapes)
        # Of three operands, two that agree are taken to have the result's size.
        always = len(operands) > 2
        axes = [[i for i in _differing(x, goal) if always or least(goal[i]) < 1] for x in shapes]
        if not any(axes):
            return None

        def build(b: NodeBuilder) -> Sequence[ir.Value]:
            given = [_ranked(b, x, shape) for x, shape in zip(operands, shapes, strict=True)]

            def size(axis: int) -> Size:
                pairs = zip(given, shapes, strict=True)
                met = {s[axis]: x for x, s in pairs if len(s) >= -axis and s[axis] != 1}
                if goal[axis] in met:
                    return met[goal[axis]].size(axis)
                if holder := self._holders.get((node.graph, goal[axis])):
                    return Expr(b, holder[0]).size(holder[1])
                return functools.reduce(broadcast_size, (x.size(axis) for x in met.values()))

            fitted = []
            for x, shape, own in zip(given, shapes, axes, strict=True):
                key = (node.graph, x.value, *((i, goal[i]) for i in own))
                if own and key not in self._fitted:
                    full = [size(i) if i in own else _size(x, shape, i) for i in _axes(shape)]
                    y = self._fitted[key] = _fitted(x, [i for i in own if least(goal[i]) < 1], full)
                    for i in own:
                        self._holders.setdefault((node.graph, goal[i]), (y, len(shape) + i))
                fitted.append(self._fitted.get(key, x.value))
            return _with_old_shapes(b.like(node, *fitted), node, b)

        return Rewrite(Code.TARGET_FORM, self._reason, build)

    def _guard_expand(self, x: ir.Value, listed: ir.Value) -> Decision | None:
        """A computed shape must be the result's, since even a 1 in it counts as dynamic."""
        shape, entries = self._sizes.shape(x), self._sizes.elements(listed)
        if shape is None or entries is None or stored_tensor(listed) is not None:
            return None
        padded = [*[1] * (len(shape) - len(entries)), *entries]
        dynamic = [i for i in _axes(shape) if _is_dynamic(shape[i])]
        loose = [i for i in dynamic if not self._sizes.is_cut_to(shape[i], padded[i])]
        goal = list(padded)
        for i in loose:
            goal[i] = self._sizes.terms.broadcast(shape[i], padded[i])
        cut = [i for i in loose if shape[i] != goal[i] and least(goal[i]) < 1]
        if goal == entries and not cut:
            return None

        def build(b: NodeBuilder) -> ir.Value:
            data = _ranked(b, x, shape)

            def size(axis: int) -> Size:
                if isinstance(term := goal[axis], int):
                    return term
                if axis in dynamic and term == shape[axis]:
                    return data.size(axis)
                entry = Expr(b, listed).at(0, len(entries) + axis)
                return entry if term == padded[axis] else broadcast_size(data.size(axis), entry)

            return _fitted(data, cut, [*map(size, _axes(goal))])

        return Rewrite(Code.TARGET_FORM, self._reason, build)


def _ranked(b: NodeBuilder, x: ir.Value, shape: Sequence[Term]) -> Expr:
    """With its rank known, its sizes are read by indices from the front."""
    if b.facts.shape(x) is None:
        b.facts.promise(x, ir.Shape([None] * len(shape)))
    return Expr(b, x)


def _axes(shape: Sequence[Term]) -> range:
    return range(-len(shape), 0)


def _is_dynamic(size: Term) -> bool:
    """The consumer reads a declared 0 as a size that is not known."""
    return isinstance(size, Symbol) or size == 0


def _differing(shape: Sequence[Term], goal: Sequence[Term]) -> list[int]:
    dynamic = (i for i in _axes(shape) if _is_dynamic(shape[i]) and _is_dynamic(goal[i]))
    return [i for i in dynamic if shape[i] != goal[i]]


def _size(x: Expr, shape: Sequence[Term], axis: int) -> Size:
    return size if isinstance(size := shape[axis], int) else x.size(axis)


def _fitted(x: Expr, cut: Sequence[int], sizes: Sequence[Size]) -> ir.Value:
    """Expands to these sizes, after the axes in `cut` have lost what a size of 0 takes."""
    if cut:
        starts, ends = x.vector(*[0] * len(cut)), x.vector(*(sizes[i] for i in cut))
        x = op.Slice(x, starts, ends, axes=cut)
    return op.Expand(x, x.vector(*sizes)).value


def _with_old_shapes(new: Sequence[ir.Value], node: ir.Node, b: NodeBuilder) -> Sequence[ir.Value]:
    """ONNX's inference does not see through the guard."""
    b.facts.promise(new[0], b.facts.shape(node.outputs[0]))
    return new
