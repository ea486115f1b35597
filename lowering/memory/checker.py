"""Proving a placed module correct from its ops alone, as MLIR accepts even a view past its buffer.

This shares no reasoning with the planner: it finds aliases, sizes and lifetimes in its own way.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowering.common.errors import LoweringError
from lowering.memory.description import Memory
from lowering.mlir.bindings import Block, Module, Operation, Value, mlir
from lowering.mlir.module import (
    ALIGNMENT_ATTRIBUTE,
    ROLE_ATTRIBUTE,
    VALUES_ATTRIBUTE,
    main_function,
)

# The predicate of `arith.cmpi`.
_AT_MOST_UNSIGNED = 7


class BadPlan(LoweringError):
    """A bug, if it is about a module that we placed."""


@dataclass(eq=False)
class _Region:
    """Bytes of an arena or, with no `start`, a buffer of the caller's or a weight.

    `count` is of its elements.
    """

    name: str
    space: int
    count: int
    start: int | None = None
    end: int = 0
    first: float = math.inf
    last: float = -math.inf


def check(
    module: Module, memory: Memory, places: Mapping[str, int], values: Mapping[str, int]
) -> None:
    """`places` and `values` have the space of each pinned location and value."""
    checker = _Checker(memory, places)
    checker.function(main_function(module))
    for name, space in values.items():
        _require(checker.values.get(name) == {space}, f"'{name}' is not where it is pinned")
    for space in {region.space for region in checker.placed}:
        _require_apart([region for region in checker.placed if region.space == space])


def _require_apart(regions: list[_Region]) -> None:
    """Those that are live stay in the order of their ends, so only one can meet a newcomer."""
    used = [each for each in regions if each.count and each.first <= each.last]
    births, deaths = ((r.first, False, r) for r in used), ((r.last, True, r) for r in used)
    live: list[_Region] = []
    for _, dies, region in sorted((*births, *deaths), key=lambda event: event[:2]):
        place = bisect.bisect_right(live, region.start or 0, key=lambda each: each.end)
        if dies:
            del live[place]
            continue
        for other in live[place : place + 1]:
            _require(not _meet(region, other), f"{region.name} and {other.name} overlap while live")
        live.insert(place, region)


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise BadPlan(fault)


def _meet(a: _Region, b: _Region) -> bool:
    if a.start is None or b.start is None:
        return a is b
    return a.space == b.space and max(a.start, b.start) < min(a.end, b.end)


def _space(value: Value) -> int:
    return int(getattr(value.type.memory_space, "value", 0))


def _count(value: Value) -> int:
    return int(math.prod(value.type.shape))


def _is_within(view: Value, count: int) -> bool:
    """Of an offset that is known only at run time, this proves just that some value fits."""
    strides, offset = view.type.get_strides_and_offset()
    unknown = mlir.ShapedType.get_dynamic_stride_or_offset()
    axes = zip(view.type.shape, strides, strict=True)
    reach = [(n - 1) * stride for n, stride in axes if stride != unknown]
    back, forth = sum(min(r, 0) for r in reach), sum(max(r, 0) for r in reach)
    offset = -back if offset == unknown else offset
    return not _count(view) or (offset + back >= 0 and offset + forth < count)


def _is_constant(value: Value) -> bool:
    return getattr(value.owner, "name", "") == "arith.constant"


def _constant(value: Value) -> int:
    _require(_is_constant(value), "an offset or a count is not constant")
    return int(value.owner.attributes["value"].value)


def _name(op: Operation) -> str:
    return f"{op.name} at {op.location}"


class _Checker:
    def __init__(self, memory: Memory, places: Mapping[str, int]) -> None:
        self.placed: list[_Region] = []
        self.values: dict[str, set[int]] = {}
        self._memory, self._places = memory, places
        self._arenas: dict[Value, int] = {}
        self._regions: dict[Value, _Region] = {}
        # What the checks that have run by now prove of an index: it is from 0 to this.
        self._limits = ChainMap[Value, int]()
        self._clock = itertools.count()
        # By tag: what each transfer that is under way touches.
        self._flying: dict[_Region, list[_Region]] = {}

    def function(self, function: Operation) -> None:
        block = function.regions[0].blocks[0]
        for argument, port in zip(block.arguments, function.attributes["arg_attrs"], strict=True):
            if ROLE_ATTRIBUTE not in port or port[ROLE_ATTRIBUTE].value != "arena":
                self._regions[argument] = _Region("an argument", _space(argument), _count(argument))
                continue
            space = self._memory.spaces[_space(argument)]
            _require(
                _space(argument) not in map(_space, self._arenas), f"two arenas in {space.name}"
            )
            is_within = space.capacity is None or argument.type.shape[0] <= space.capacity
            _require(is_within, f"the arena exceeds the capacity of {space.name}")
            self._arenas[argument] = port[ALIGNMENT_ATTRIBUTE].value
        self._block(block)

    def _block(self, block: Block) -> set[_Region]:
        """Returns what is accessed in it."""
        before, touched = set(self._flying), set[_Region]()
        outer, self._limits = self._limits, self._limits.new_child()
        for view in block.operations:
            touched |= self._op(view.operation)
        self._limits = outer
        _require(set(self._flying) == before, "a transfer starts and ends in different blocks")
        return touched

    def _op(self, op: Operation) -> set[_Region]:
        if op.name == "cf.assert":
            self._learn(op.operands[0].owner)
        if op.name == "memref.dim":  # It reads no element.
            return set()
        operands = [value for value in op.operands if self._is_buffer(value)]
        if any(map(self._is_buffer, op.results)):
            self._define(op, operands)
            return set()
        _require(self._arenas.keys().isdisjoint(operands), f"{_name(op)} uses an arena directly")
        start, touched = next(self._clock), {self._regions[value] for value in operands}
        if op.name == "memref.dma_wait":
            _require(self._regions[operands[0]] in self._flying, f"{_name(op)} has no start")
            touched.update(self._flying.pop(self._regions[operands[0]]))
        for region, busy in itertools.product(touched, itertools.chain(*self._flying.values())):
            _require(not _meet(region, busy), f"{_name(op)} touches an end of a transfer")
        if op.name == "memref.dma_start":
            self._start(op, *operands)
        elif op.name == "memref.copy" and self._memory.uses_dma:
            _require(len({*map(_space, operands)}) == 1, f"{_name(op)} crosses spaces without DMA")
        inner = {r for region in op.regions for block in region.blocks for r in self._block(block)}
        if (
            op.name.startswith("linalg.")
            and (place := getattr(op.location, "name_str", "")) in self._places
        ):
            spaces = {region.space for region in touched | inner}
            _require(spaces <= {self._places[place]}, f"{_name(op)} is not where it is pinned")
        end = next(self._clock)
        # Only a branch runs its body at most once.
        for region in touched | (set() if op.name == "scf.if" else inner):
            region.first, region.last = min(region.first, start), max(region.last, end)
        return touched | inner

    def _define(self, op: Operation, operands: list[Value]) -> None:
        result = op.results[0]
        if op.name == "memref.view":
            self._regions[result] = self._carve(op)
        elif op.name == "memref.get_global":
            self._regions[result] = _Region(_name(op), _space(result), _count(result))
        else:
            is_alias = op.name.startswith("memref.") and operands and operands[0] in self._regions
            _require(is_alias and "alloc" not in op.name, f"{_name(op)} makes a buffer")
            region = self._regions[result] = self._regions[operands[0]]
            _require(_space(result) == region.space, f"{_name(op)} changes a buffer's space")
            _require(self._stays_within(op, region.count), f"{_name(op)} is out of bounds")

    def _stays_within(self, view: Operation, count: int) -> bool:
        """A slice or a reshape of dynamic size is taken on trust, as an index is."""
        kind = view.result.type
        if view.name == "memref.cast" or 0 in kind.shape:  # A cast changes only the type.
            return True
        if view.name == "memref.reinterpret_cast" and not kind.has_static_shape:
            is_dense = kind.affine_map == mlir.AffineMap.get_identity(kind.rank, kind.context)
            return is_dense and self._greatest_count(view, list(view.operands)[1:]) <= count
        is_static = kind.has_static_shape and view.operands[0].type.has_static_shape
        return not is_static or _is_within(view.result, count)

    def _learn(self, test: Operation) -> None:
        """From the condition of a check."""
        if getattr(test, "name", "") == "arith.cmpi":
            size, bound = test.operands
            if test.attributes["predicate"].value == _AT_MOST_UNSIGNED and _is_constant(bound):
                if (limit := _constant(bound)) >= 0:
                    self._limits[size] = min(limit, self._limits.get(size, limit))

    def _greatest_count(self, op: Operation, dynamic: Sequence[Value]) -> int:
        """Of the result's elements. `dynamic` starts with its sizes."""
        static = [size for size in op.result.type.shape if size >= 0]
        dynamic = dynamic[: op.result.type.rank - len(static)]
        _require(
            all(size in self._limits for size in dynamic), f"{_name(op)} has an unchecked size"
        )
        return int(math.prod([*static, *(self._limits[size] for size in dynamic)]))

    def _carve(self, op: Operation) -> _Region:
        arena, kind, name = op.operands[0], op.result.type, _name(op)
        _require(arena in self._arenas, f"{name} is not in an arena")
        count = self._greatest_count(op, list(op.operands)[2:])
        width = (getattr(kind.element_type, "width", 64) + 7) // 8
        start, space = _constant(op.operands[1]), _space(arena)
        end = start + width * count
        _require(start >= 0 and end <= arena.type.shape[0], f"{name} is out of bounds")
        alignment = max(width, self._memory.spaces[space].alignment)
        _require(start % alignment == self._arenas[arena] % alignment == 0, f"{name} is misaligned")
        for value in op.attributes.get(VALUES_ATTRIBUTE) or ():
            self.values.setdefault(value.value, set()).add(space)
        self.placed.append(_Region(name, space, count, start, end))
        return self.placed[-1]

    def _start(self, op: Operation, source: Value, target: Value, tag: Value) -> None:
        """A load ends in the other space, and a store starts there."""
        name, shape = _name(op), source.type.shape
        _require(_space(source) != _space(target), f"{name} stays within one space")
        numbers = [_constant(value) for value in op.operands if not self._is_buffer(value)]
        origins = [0] * 2 * len(shape)
        is_whole = shape == target.type.shape and numbers == [*origins, math.prod(shape), 0]
        for strides, _ in (end.type.get_strides_and_offset() for end in (source, target)):
            is_whole &= 0 in shape or all(
                n == 1 or stride == math.prod(shape[axis + 1 :])
                for axis, (n, stride) in enumerate(zip(shape, strides, strict=False))
            )
        _require(is_whole, f"{name} does not move one whole, contiguous buffer")
        self._flying[self._regions[tag]] = [self._regions[each] for each in (source, target, tag)]

    @staticmethod
    def _is_buffer(value: Value) -> bool:
        return isinstance(value.type, mlir.MemRefType)
