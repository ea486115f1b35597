"""What the code generator is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from lowering.codegen.machine import Machine
from lowering.common.dtypes import Array
from lowering.memory.description import Memory


@dataclass(frozen=True, kw_only=True)
class CodegenOptions:
    """The defaults are the JIT's, which compiles quickly and is the reference for faster code."""

    # Optimize every kernel, and give an object file.
    optimize: bool = False
    # The processor of that file, if not the host's, and the name of its function.
    machine: Machine | None = None
    entry: str = "model"
    # The array behind each of the module's resources.
    resources: Mapping[object, Array] = field(default_factory=dict)
    # The spaces whose arenas hold the buffers. With None, they come from the heap.
    memory: Memory | None = None
    # The space of each location whose ops are pinned.
    places: Mapping[str, int] = field(default_factory=dict)
    # When a DMA transfer takes place. A right plan gives the same results either way.
    transfer_at: Literal["start", "wait"] = "start"
