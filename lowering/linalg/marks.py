"""The marks by which placement finds pinned values and nodes among a module's buffers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from lowering.common.intervals import Interval
from lowering.core import limits
from lowering.core.tensor import Tensor
from lowering.linalg.bounded import SizeRanges
from lowering.linalg.emitter import Emitter
from lowering.linalg.values import Values
from lowering.mlir.bindings import Value, mlir
from lowering.mlir.module import NAME_ATTRIBUTE, element_name, integer_array

# Reads the buffer of a pinned value. It is in no dialect, and does not outlive placement.
MARK = "onnx_norm.pinned"


@dataclass(frozen=True)
class Marks:
    """Asks a builder for a module that can be placed, with these operators and values pinned."""

    operators: Mapping[str, int] = field(default_factory=dict)
    values: Collection[str] = ()
    # The range of each dynamic axis of an input, and of the elements of some inputs.
    sizes: SizeRanges = field(default_factory=dict)
    elements: Mapping[str, Interval] = field(default_factory=dict)
    # The builder fills this in: the space of each location whose ops are pinned.
    places: dict[str, int] = field(default_factory=dict)


class Marker:
    """The part of a builder that leaves the marks, and the copies that placement needs."""

    def __init__(self, marks: Marks, emitter: Emitter, values: Values) -> None:
        emitter.context.allow_unregistered_dialects = True
        self._marks = marks
        self._emitter = emitter
        self._values = values
        self._regions = 0

    @property
    def space(self) -> int | None:
        """The space that the current node is pinned to."""
        return self._marks.places.get(self._emitter.place)

    def enter(self, node: ir.Node) -> None:
        """A node has its operator's pin, or else that of the node whose body it is in."""
        place, places = self._emitter.place, self._marks.places
        space = self._marks.operators.get(node.op_type)
        if space is None and " > " in place:
            space = next(
                (places[outer] for outer in places if place.startswith(f"{outer} > ")), None
            )
        if space is not None:
            places[place] = space

    def is_pinned(self, name: str | None) -> bool:
        return name in self._marks.values

    def mark(self, name: str | None, x: Tensor) -> None:
        """If the value of this name is pinned, mark `x` as its buffer."""
        if name is None or not self.is_pinned(name):
            return
        emitter, dims = (
            self._emitter,
            "".join(f"{d}x" if isinstance(d, int) else "?x" for d in x.shape),
        )
        # With any layout, so that a view is not copied for the mark's sake.
        layout = f"strided<[{', '.join('?' * x.rank)}], offset: ?>"
        kind = emitter.type(f"memref<{dims}{element_name(x.dtype)}, {layout}>")
        buffer = emitter.op(
            "bufferization.to_buffer", kind, self._values.value(x), read_only="unit"
        )
        emitter.create(MARK, [], [buffer], {NAME_ATTRIBUTE: emitter.string(name)})

    def count_region(self) -> None:
        """Call this for each loop and each branch."""
        self._regions += 1

    def untangled(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Bufferization's time can double with each loop or branch that one buffer passes."""
        if self._regions <= limits.MAX_SHARING_REGIONS:
            return tensors
        return [x if _is_fresh(self._values.value(x)) else self.copied(x, 0) for x in tensors]

    def copied(self, x: Tensor, space: int) -> Tensor:
        value = self._values.value(x)
        attributes = {
            "memory_space": f"{space} : i64",
            "operandSegmentSizes": integer_array([0, 1, 0], 32),
        }
        op = self._emitter.create("bufferization.alloc_tensor", [value.type], [value], attributes)
        return Tensor(x.builder, x.dtype, x.shape, op.result)


def _is_fresh(value: Value) -> bool:
    """Whether a linalg op has just computed it."""
    is_result = not isinstance(value.owner, mlir.Block)
    return is_result and value.owner.operation.name.startswith("linalg.")
