"""Taking weights out of protobuf's encoding of a model, and putting them back in.

Protobuf reads and writes only whole messages, and holds several copies of one while it does.
So it sees a model with a ticket in the place of each weight, and the weights go around it.
"""

from __future__ import annotations

import contextlib
import io
import math
import mmap
import os
import secrets
from collections.abc import Callable, Iterator
from typing import BinaryIO, Generic, NamedTuple, TypeVar

import onnx
import onnx_ir as ir
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError
from onnx import TensorProto

T = TypeVar("T")
Data = bytes | memoryview
Piece = bytes | ir.TensorProtocol

# Smaller tensors stay in the model's message. A ticket has this size too.
MIN_WEIGHT_BYTES = 1024
# The fields that lead from a model to its dense tensors.
_ROUTES = frozenset(
    f"onnx.{name}"
    for name in """ModelProto.graph ModelProto.functions FunctionProto.node
    FunctionProto.attribute_proto GraphProto.node GraphProto.initializer NodeProto.attribute
    AttributeProto.t AttributeProto.tensors AttributeProto.g AttributeProto.graphs""".split()  # noqa: SIM905
)
# These can repeat millions of times, and a message that has one has no weight to take.
_LISTS = frozenset({"floats", "ints", "strings", "string_data"})
# Protobuf refuses a message that is nested deeper.
_MAX_DEPTH = 100
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5


class Shelf(Generic[T]):
    """Keeps weights, and gives a ticket for each. No other data can pass for a ticket."""

    def __init__(self) -> None:
        self._kept: dict[bytes, T] = {}

    def __len__(self) -> int:
        return len(self._kept)

    def put(self, weight: T) -> bytes:
        self._kept[ticket := secrets.token_bytes(16).ljust(MIN_WEIGHT_BYTES)] = weight
        return ticket

    def get(self, ticket: bytes) -> T | None:
        return self._kept.get(ticket)

    def take(self, ticket: bytes) -> T | None:
        return self._kept.pop(ticket, None)


def without_weights(file: BinaryIO, shelf: Shelf[Data] | None, *, mapped: bool = False) -> bytes:
    """Reads a model, and moves each weight's data to the shelf. With none, that is not read.

    With `mapped`, the data stays in the file. Whatever is malformed stays as it is, for protobuf to
    judge.
    """
    whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)) if mapped else None

    def ticket(size: int) -> bytes:
        if shelf is None:
            return b""
        return shelf.put(file.read(size) if whole is None else whole[file.tell() :][:size])

    return b"".join(piece for piece in _exchanged(file, ticket) if isinstance(piece, bytes))


def with_weights(model: bytes, shelf: Shelf[ir.TensorProtocol]) -> list[Piece]:
    """Returns the model's encoding in pieces, where a tensor stands for its data."""
    file = io.BytesIO(model)

    def redeem(size: int) -> Piece:
        weight = shelf.take(data := file.read(size))
        return data if weight is None else weight

    pieces = _exchanged(file, redeem)
    assert not shelf, "a ticket would be written in the place of a weight"
    return pieces


class _Field(NamedTuple):
    """Where its tag starts, where its contents start, and where they end."""

    number: int
    head: int
    start: int
    end: int


def _exchanged(file: BinaryIO, exchange: Callable[[int], Piece]) -> list[Piece]:
    """`exchange` gets the size of a weight's data, with the file at its start."""

    def span(start: int, end: int) -> bytes:
        file.seek(start)
        return file.read(end - start)

    def message(kind: Descriptor, start: int, end: int, depth: int) -> list[Piece]:
        pieces, done = list[Piece](), start
        for field in _long_fields(file, kind, start, end) if depth < _MAX_DEPTH else ():
            declared, size = kind.fields_by_number[field.number], field.end - field.start
            if declared.full_name in _ROUTES:
                assert declared.message_type is not None
                number = field.number
                contents = message(declared.message_type, field.start, field.end, depth + 1)
            elif declared.name == "raw_data" or (
                declared.name == "float_data" and _lacks_floats(span(start, field.head), size)
            ):
                file.seek(field.start)
                number, contents = TensorProto.RAW_DATA_FIELD_NUMBER, [exchange(size)]
            else:
                continue
            length = sum(len(x) if isinstance(x, bytes) else x.nbytes for x in contents)
            heading = _varint(number << 3 | _DELIMITED) + _varint(length)
            pieces += [span(done, field.head), heading, *contents]
            done = field.end
        return [*pieces, span(done, end)]

    return message(onnx.ModelProto.DESCRIPTOR, 0, file.seek(0, os.SEEK_END), 0)


def _lacks_floats(head: bytes, size: int) -> bool:
    """Whether a tensor that begins so needs just that many bytes of floats, which are as if raw."""
    with contextlib.suppress(DecodeError):
        tensor = TensorProto.FromString(head)
        is_bare = not tensor.HasField("raw_data") and not tensor.float_data
        return is_bare and tensor.data_type == tensor.FLOAT and 4 * math.prod(tensor.dims) == size
    return False


def _long_fields(file: BinaryIO, kind: Descriptor, start: int, end: int) -> Iterator[_Field]:
    """The known fields that are long enough for a weight, up to the first fault or list."""
    known = kind.fields_by_number
    lists = {field.number for field in kind.fields if field.name in _LISTS}
    with contextlib.suppress(EOFError):
        while (head := file.seek(start)) < end:
            number, wire_type = divmod(_read_varint(file), 8)
            if wire_type == _DELIMITED:
                size = _read_varint(file)
            elif wire_type == _VARINT:
                size, _ = 0, _read_varint(file)
            elif wire_type in (_FIXED_32, _FIXED_64):
                size = 4 if wire_type == _FIXED_32 else 8
            else:
                return
            if (start := file.tell() + size) > end or number in lists:
                return
            if size >= MIN_WEIGHT_BYTES and number in known:
                yield _Field(number, head, start - size, start)


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise EOFError


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
