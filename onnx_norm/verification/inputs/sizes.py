"""Dynamic dimensions of inputs that can have only one size, because an operator needs that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from onnx_norm.analysis.facts import Facts

# A size, a dimension's name, or None if neither is known.
Dim: TypeAlias = int | str | None
# Pairs of dimensions that must be equal.
Pairs: TypeAlias = Iterator[tuple[Dim, Dim]]


def fixed_sizes(source: ir.Model) -> dict[str, int]:
    """Returns sizes by the dimension's name, or as INPUT:AXIS for one without a name.

    Annotations count, so these are only hints. Where operators disagree, as two branches may,
    there is none.
    """
    if all(x.shape is None or x.shape.is_static() for x in source.graph.inputs):
        return {}
    model = source.clone()
    names = {name for x in model.graph.inputs for name in _name_dimensions(x)}
    facts, found = Facts.of(model), defaultdict[str, set[int]](set)
    for node in model.graph.all_nodes():
        for pair in _RULES[node.op_type](_Node(node, facts)) if node.op_type in _RULES else ():
            for name, size in (pair, pair[::-1]):
                if isinstance(name, str) and name in names and isinstance(size, int):
                    found[name].add(size)
    return {name: min(sizes) for name, sizes in found.items() if len(sizes) == 1}


def _name_dimensions(value: ir.Value) -> list[str]:
    """Gives each dynamic dimension a name, which inference then carries along. Returns them."""
    if value.shape is None:
        return []
    dims = [_known(dim) for dim in value.shape]
    named = [f"{value.name}:{axis}" if dim is None else dim for axis, dim in enumerate(dims)]
    value.shape = ir.Shape(named)
    return [dim for dim in named if isinstance(dim, str)]


def _known(dim: int | ir.SymbolicDim) -> Dim:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return dim.value or None


@dataclass(frozen=True)
class _Node:
    node: ir.Node
    facts: Facts

    def number(self, attribute: str, default: int = 0) -> int:
        return self.node.attributes.get_int(attribute, default)

    def rank(self, operand: int) -> int:
        return max(map(len, self._shapes(operand)), default=0)

    def dim(self, operand: int, axis: int) -> Dim:
        shapes = (shape for shape in self._shapes(operand) if -len(shape) <= axis < len(shape))
        known = [dim for shape in shapes if (dim := _known(shape[axis])) is not None]
        return min(known, key=lambda dim: isinstance(dim, str), default=None)

    def _shapes(self, operand: int) -> list[ir.Shape]:
        """The inferred shape and the annotated one. Only the latter follows other domains."""
        x = self.node.inputs[operand] if operand < len(self.node.inputs) else None
        return [] if x is None else [s for s in (self.facts.shape(x), x.shape) if s is not None]


def _scaled(dim: Dim, times: int = 1, over: int = 1) -> Dim:
    return dim * times // over if isinstance(dim, int) and over > 0 else None


def _matmul(n: _Node) -> Pairs:
    yield n.dim(0, -1), n.dim(1, -2 if n.rank(1) > 1 else 0)


def _matmul_nbits(n: _Node) -> Pairs:
    yield n.dim(0, -1), n.number("K")


def _gemm(n: _Node) -> Pairs:
    yield n.dim(0, 0 if n.number("transA") else 1), n.dim(1, 1 if n.number("transB") else 0)


def _convolution(n: _Node) -> Pairs:
    yield n.dim(0, 1), _scaled(n.dim(1, 1), times=n.number("group", 1))


def _per_channel(n: _Node) -> Pairs:
    yield n.dim(0, 1), n.dim(1, 0)


def _layer_normalization(n: _Node) -> Pairs:
    if n.dim(1, -1) != 1:  # The scale may be broadcast.
        yield n.dim(0, -1), n.dim(1, -1)


def _recurrence(n: _Node) -> Pairs:
    yield n.dim(0, -1), n.dim(1, -1)
    for state in (5, 6):
        yield n.dim(state, -1), n.dim(2, -1)
        yield n.dim(state, 1 if n.number("layout") else 0), n.dim(2, 0)


def _concat(n: _Node) -> Pairs:
    operands = range(len(n.node.inputs))
    rank = max(map(n.rank, operands), default=0)
    for axis in (axis for axis in range(rank) if axis != n.number("axis") % rank):
        dims = [n.dim(operand, axis) for operand in operands]
        size = next((dim for dim in dims if isinstance(dim, int)), None)
        yield from ((dim, size) for dim in dims)


def _cache(n: _Node, operand: int, heads: Dim, head_size: Dim) -> Pairs:
    yield n.dim(operand, -3), heads
    yield n.dim(operand, -1), head_size


def _grouped_attention(n: _Node) -> Pairs:
    heads, shared = n.number("num_heads"), n.number("kv_num_heads")
    is_packed = len(n.node.inputs) < 2 or n.node.inputs[1] is None
    head_size = _scaled(n.dim(0, -1), over=heads + 2 * shared if is_packed else heads)
    for past in (3, 4):
        yield from _cache(n, past, shared, head_size)


def _multi_head_attention(n: _Node) -> Pairs:
    heads = n.number("num_heads")
    for new, past in ((0, 6), (2, 7)):
        yield from _cache(n, past, heads, _scaled(n.dim(new, -1), over=_packed(n, new, heads)))


def _attention(n: _Node) -> Pairs:
    if n.node.domain:  # Microsoft's has weights for the query, the key and the value.
        heads = n.number("num_heads")
        yield n.dim(0, -1), n.dim(1, 0)
        yield n.dim(4, 0), 2
        yield from _cache(n, 4, heads, _scaled(n.dim(1, 1), over=3 * heads))
        return
    shared = n.number("kv_num_heads")
    for new, past in ((1, 4), (2, 5)):
        head_size = _scaled(n.dim(new, -1), over=_packed(n, new, shared))
        yield from _cache(n, past, shared or n.dim(new, 1), head_size)


def _packed(n: _Node, operand: int, heads: int) -> int:
    """How many heads the operand's last axis holds."""
    return heads if n.rank(operand) == 3 else 1


_RULES: dict[str, Callable[[_Node], Pairs]] = {
    op_type: rule
    for op_types, rule in {
        "Attention": _attention,
        "BatchNormalization ConvTranspose InstanceNormalization": _per_channel,
        "Concat": _concat,
        "Conv ConvInteger": _convolution,
        "GRU LSTM RNN": _recurrence,
        "Gemm": _gemm,
        "GroupQueryAttention": _grouped_attention,
        "LayerNormalization RMSNormalization": _layer_normalization,
        "MatMul MatMulInteger": _matmul,
        "MatMulNBits": _matmul_nbits,
        "MultiHeadAttention": _multi_head_attention,
    }.items()
    for op_type in op_types.split()
}
