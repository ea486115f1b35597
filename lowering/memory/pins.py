"""Moving buffers to the spaces that they are pinned to, with the loads and stores that it takes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowering.common.config import ConfigError
from lowering.linalg.marks import MARK
from lowering.memory import memrefs
from lowering.memory.memrefs import accessed, allocate, create, root_of, space_of
from lowering.mlir import walk
from lowering.mlir.bindings import Block, Operation, Value, mlir
from lowering.mlir.module import NAME_ATTRIBUTE, VALUES_ATTRIBUTE
from lowering.mlir.walk import operations


def pin_values(block: Block, spaces: Mapping[str, int]) -> dict[str, int]:
    """Returns the pins that hold of a buffer in an arena. A value may have been folded away."""
    names: dict[Value, list[str]] = {}
    for mark in [op for op in walk.nested(block) if op.name == MARK]:
        names.setdefault(root_of(mark.operands[0]), []).append(
            mark.attributes[NAME_ATTRIBUTE].value
        )
        mark.erase()
    first_uses: dict[Value, Operation] = {}
    for op in operations(block) if names else ():
        for value in accessed(op):
            first_uses.setdefault(root_of(value), op)
    pinned: dict[str, int] = {}
    for root, (first, *others) in names.items():
        if clash := next((name for name in others if spaces[name] != spaces[first]), None):
            raise ConfigError(f"pins.values.{clash}: it shares its buffer with '{first}'")
        if spaces[first] and root in first_uses and 0 not in root.type.shape:
            with first_uses[root].location:
                buffer = _moved(
                    root, spaces[first], first_uses[root], block.operations[0].operation
                )
            listed = [mlir.StringAttr.get(name) for name in dict.fromkeys([first, *others])]
            buffer.owner.attributes[VALUES_ATTRIBUTE] = mlir.ArrayAttr.get(listed)
            pinned |= dict.fromkeys([first, *others], spaces[first])
    return pinned


def _moved(root: Value, space: int, first_use: Operation, start: Operation) -> Value:
    """What is computed is computed there. An input or a weight is loaded before its first use."""
    made, buffer = memrefs.definition(root), root
    if made is None or made.name != "memref.alloc":
        uses = [(use.owner.operation, use.operand_number) for use in root.uses]
        buffer = allocate(root, space, start)
        for op, number in uses:
            op.operands[number] = buffer
        create("memref.copy", first_use, [root, buffer])
    pending = [buffer]
    while pending:
        kind, views = (value := pending.pop()).type, [use.owner.operation for use in value.uses]
        at = memrefs.space_attribute(space)
        value.set_type(mlir.MemRefType.get(kind.shape, kind.element_type, kind.layout, at))
        pending += [op.result for op in views if op.name in memrefs.VIEWS]
    return buffer


def pin_operators(block: Block, places: Mapping[str, int]) -> None:
    """A pinned node's linalg ops get all their buffers in its space."""
    steps = [op for op in operations(block) if accessed(op)]
    following = dict(itertools.pairwise(operations(block)))
    last_uses = {root_of(value): op for op in steps for value in accessed(op)}
    for op in steps:
        for inner in walk.blocks(op) if op.name.startswith("scf.") else ():
            pin_operators(inner, places)

    def pinned_place(op: Operation) -> str | None:
        is_pinned = op.name.startswith("linalg.") and memrefs.place_of(op) in places
        return memrefs.place_of(op) if is_pinned else None

    for place, group in itertools.groupby(steps, pinned_place):
        if place is not None:
            run = list(group)
            with run[0].location:
                _Stage(places[place], block, last_uses).compute(run, following[run[-1]])


@dataclass
class _Copy:
    """A buffer's stand-in in the other space."""

    original: Value
    buffer: Value
    is_newer: bool = False


class _Stage:
    """For neighbouring ops of one node. What only they read is never stored."""

    def __init__(self, space: int, block: Block, last_uses: Mapping[Value, Operation]) -> None:
        self._space, self._block, self._last_uses = space, block, last_uses
        self._copies: dict[Value, _Copy] = {}

    def compute(self, run: Sequence[Operation], after: Operation) -> None:
        for op in run:
            written = op.operands[-1]
            foreign = [value for value in accessed(op) if space_of(value) != self._space]
            for value in foreign:
                self._store_other_views(value, op)
            stand_ins = {
                v: self._copy(v, op, is_read=v != written or _reads_output(op)) for v in foreign
            }
            for each in walk.with_bodies(op):
                for index, value in enumerate(each.operands):
                    each.operands[index] = stand_ins[value].buffer if value in stand_ins else value
            if written in stand_ins:
                # Copies of its other views are out of date now.
                self._copies = {
                    v: c
                    for v, c in self._copies.items()
                    if v == written or root_of(v) != root_of(written)
                }
                stand_ins[written].is_newer = True
        for copy in self._copies.values():
            if copy.is_newer and self._outlives(root_of(copy.original), run):
                create("memref.copy", after, [copy.buffer, copy.original])

    def _copy(self, value: Value, op: Operation, *, is_read: bool) -> _Copy:
        if value not in self._copies:
            with mlir.Location.name(memrefs.name_of(value)):
                self._copies[value] = _Copy(value, allocate(value, self._space, op))
            if is_read:
                create("memref.copy", op, [value, self._copies[value].buffer])
        return self._copies[value]

    def _store_other_views(self, value: Value, before: Operation) -> None:
        for other, copy in self._copies.items():
            if copy.is_newer and other != value and root_of(other) == root_of(value):
                create("memref.copy", before, [copy.buffer, other])
                copy.is_newer = False

    def _outlives(self, root: Value, run: Sequence[Operation]) -> bool:
        made = memrefs.definition(root)
        is_local = made is not None and made.name == "memref.alloc" and made.block == self._block
        return not is_local or self._last_uses[root] not in run


def _reads_output(op: Operation) -> bool:
    arguments = op.regions[0].blocks[0].arguments
    accumulates = len(arguments) == len(op.operands) and any(True for _ in arguments[-1].uses)
    others = [value for each in walk.with_bodies(op) for value in each.operands]
    return accumulates or others.count(op.operands[-1]) > 1
