"""Where a module's weights come from. One in a file is mapped, and never read into memory here."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import Array
from lowering.common.maps import release_pages_of

# From here on a weight is a resource, which MLIR neither copies nor hashes.
MIN_RESOURCE_BYTES = 1 << 15
# Each map holds a descriptor, and a process may have as few as 256.
MAX_MAPS = 128


class Weights:
    """With `as_arguments`, weights in files stay there, and `@main` takes them after its inputs."""

    def __init__(self, files: Iterable[Path] = (), *, as_arguments: bool = False) -> None:
        self.files = set(files)
        self.arguments: dict[str, ir.TensorProtocol] = {}
        self.embedded_bytes = 0
        # The array behind each resource of the module, by its attribute. MLIR does not show it.
        self.resources: dict[object, Array] = {}
        self._as_arguments = as_arguments
        self._maps: dict[str, mmap.mmap] = {}

    def restart(self) -> None:
        """Forget what the last module took, before another is built in its place."""
        self.arguments.clear()
        self.resources.clear()
        self.embedded_bytes = 0

    def stays_outside(self, tensor: ir.TensorProtocol) -> bool:
        return self._as_arguments and isinstance(tensor, ir.ExternalTensor)

    def elements(self, tensor: ir.TensorProtocol) -> Array:
        """Returns one element to a whole number of bytes, contiguous and aligned."""
        if not isinstance(tensor, ir.ExternalTensor) or not self._can_map(tensor):
            return np.require(tensor.numpy(), requirements=["C", "A"])
        if tensor.path not in self._maps:
            with Path(tensor.path).open("rb") as file:
                self._maps[tensor.path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        array = np.frombuffer(
            self._maps[tensor.path], tensor.dtype.numpy(), tensor.size, tensor.offset or 0
        )
        return array.reshape(tensor.shape.numpy())

    def release(self, tensor: ir.TensorProtocol) -> None:
        """Call this once a tensor's elements have been copied, so that memory holds them once."""
        if isinstance(tensor, ir.ExternalTensor):
            self.release_pages()
            with contextlib.suppress(BufferError):  # The module also holds it as it is.
                tensor.release()
        elif isinstance(tensor, ir.Tensor):
            release_pages_of(tensor.raw)

    def release_pages(self) -> None:
        """Drop from memory what has been read through the maps. It can be read again."""
        for mapped in self._maps.values():
            release_pages_of(mapped)

    def _can_map(self, tensor: ir.ExternalTensor) -> bool:
        is_whole_bytes = tensor.dtype.bitwidth % 8 == 0
        has_room = tensor.path in self._maps or len(self._maps) < MAX_MAPS
        return is_whole_bytes and has_room and tensor.nbytes >= MIN_RESOURCE_BYTES
