"""The linalg builder, leaving marks by which pinned values and nodes are found among buffers."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from lowering.common.errors import Unsupported
from lowering.core import limits
from lowering.core.builder import Branch, Handle, LoopBody
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.core.weights import Weights
from lowering.linalg.builder import LinalgBuilder
from lowering.memory.description import Memory
from lowering.mlir.bindings import Value, mlir
from lowering.mlir.module import NAME_ATTRIBUTE, element_name, integer_array

# Reads the buffer of a pinned value. It is in no dialect, and does not outlive placement.
MARK = "onnx_norm.pinned"


class MarkingBuilder(LinalgBuilder):
    def __init__(self, weights: Weights, memory: Memory) -> None:
        super().__init__(weights)
        self._emitter.context.allow_unregistered_dialects = True
        self._control.carries_in_place = False  # Placement gives those buffers their homes.
        self._memory = memory
        self._loops_and_branches = 0
        # The space of each location whose ops are pinned.
        self.places: dict[str, int] = {}

    def enter(self, node: ir.Node) -> None:
        place = self._emitter.place
        outer = (space for name, space in self.places.items() if place.startswith(f"{name} > "))
        space = self._memory.operators.get(
            node.op_type, next(outer, None) if " > " in place else None
        )
        if space is not None:
            self.places[place] = space

    def begin(self, inputs: Sequence[ir.Value]) -> list[Tensor]:
        return [self._marked(v.name, x) for v, x in zip(inputs, super().begin(inputs), strict=True)]

    def stored(self, tensor: ir.TensorProtocol) -> Tensor:
        return self._marked(tensor.name, super().stored(tensor))

    def bind(self, value: ir.Value, x: Tensor) -> Tensor:
        if not all(isinstance(dim, int) for dim in x.shape):
            raise Unsupported("a shape depends on data, and placement needs static shapes")
        return self._marked(value.name, super().bind(value, x))

    def scatter(
        self, x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str
    ) -> Handle:
        """Its loops compute outside any linalg op, so a pinned one is given its operands here."""
        space = self.places.get(self._emitter.place)
        if not space or 0 in updates.shape:
            return super().scatter(x, indices, updates, combine)
        x, updates, *indices = (self._copied(each, space) for each in (x, updates, *indices))
        result = Tensor(self, x.dtype, x.shape, super().scatter(x, indices, updates, combine))
        return self._copied(result, 0).handle

    def branch(self, condition: Dim, then: Branch, otherwise: Branch) -> list[Tensor]:
        self._loops_and_branches += 1
        return super().branch(
            condition, lambda: self._untangled(then()), lambda: self._untangled(otherwise())
        )

    def loop(
        self,
        count: Dim,
        initial: Sequence[Tensor],
        body: LoopBody,
        loop_condition: Tensor | None = None,
    ) -> list[Tensor]:
        self._loops_and_branches += 1
        return super().loop(count, self._untangled(initial), body, loop_condition)

    def _untangled(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Bufferization's time can double with each loop or branch that one buffer passes."""
        if self._loops_and_branches <= limits.MAX_SHARING_REGIONS:
            return tensors
        return [x if _is_fresh(self._values.value(x)) else self._copied(x, 0) for x in tensors]

    def _copied(self, x: Tensor, space: int) -> Tensor:
        value = self._values.value(x)
        attributes = {
            "memory_space": mlir.Attribute.parse(f"{space} : i64", self._emitter.context),
            "operandSegmentSizes": integer_array([0, 1, 0], 32),
        }
        op = self._emitter.create("bufferization.alloc_tensor", [value.type], [value], attributes)
        return Tensor(self, x.dtype, x.shape, op.result)

    def _marked(self, name: str | None, x: Tensor) -> Tensor:
        if name is not None and name in self._memory.values:
            emitter, dims = self._emitter, "".join(f"{dim}x" for dim in x.shape)
            # With any layout, so that a view is not copied for the mark's sake.
            layout = f"strided<[{', '.join('?' * x.rank)}], offset: ?>"
            kind = emitter.type(f"memref<{dims}{element_name(x.dtype)}, {layout}>")
            buffer = emitter.op(
                "bufferization.to_buffer", kind, self._values.value(x), read_only="unit"
            )
            emitter.create(MARK, [], [buffer], {NAME_ATTRIBUTE: emitter.string(name)})
        return x


def _is_fresh(value: Value) -> bool:
    """Whether a linalg op has just computed it."""
    is_result = not isinstance(value.owner, mlir.Block)
    return is_result and value.owner.operation.name.startswith("linalg.")
