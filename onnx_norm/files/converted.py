"""Weights in another float type, converted piece by piece whenever they are read."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import Array
from onnx_norm.files.weights import CHUNK_BYTES, FileTensor
from onnx_norm.types.elements import convert


class ConvertedTensor(ir.LazyTensor):
    """Finite elements are cut to `limit`, either side of zero."""

    def __init__(self, source: ir.TensorProtocol, dtype: DataType, limit: float = math.inf) -> None:
        super().__init__(
            self._whole,
            dtype,
            ir.Shape(source.shape.numpy()),
            name=source.name,
            doc_string=source.doc_string,
            metadata_props=dict(source.metadata_props),
        )
        self._source, self._limit = source, limit

    def pieces(self) -> Iterator[Array]:
        for piece in pieces(self._source):
            if self._limit < math.inf:
                piece = np.where(np.isinf(piece), piece, piece.clip(-self._limit, self._limit))
            yield convert(piece, self.dtype)

    @property
    def is_from_file(self) -> bool:
        source = self._source
        if isinstance(source, ConvertedTensor):
            return source.is_from_file
        return isinstance(source, ir.ExternalTensor)

    def _whole(self) -> ir.TensorProtocol:
        whole, start = np.empty(self.size, self.dtype.numpy()), 0
        for piece in self.pieces():
            whole[start : start + piece.size] = piece
            start += piece.size
        return ir.tensor(whole.reshape(self.shape.numpy()))


def pieces(tensor: ir.TensorProtocol) -> Iterator[Array]:
    """The elements in order, a few megabytes at a time. Each must take whole bytes."""
    if isinstance(tensor, ConvertedTensor):
        yield from tensor.pieces()
    elif isinstance(tensor, FileTensor):
        yield from (np.frombuffer(bytes(chunk), tensor.dtype.numpy()) for chunk in tensor.chunks())
    else:
        flat = tensor.numpy().reshape(-1)
        step = CHUNK_BYTES // flat.itemsize
        yield from (flat[start : start + step] for start in range(0, flat.size, step))
