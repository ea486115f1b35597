"""Finding the types that a consumer accepts, and then keeps in another."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx
from onnx_ir import DataType

from lowering.common.dtypes import (
    DOUBLE,
    FLOAT,
    FLOATS_16,
    INT32,
    INT64,
    INTEGERS,
    UINT32,
    UINT64,
    Array,
    type_name,
)
from onnx_norm.probe.cells import model_at
from onnx_norm.runtimes.programs import ProgramError
from onnx_norm.runtimes.supervisor import Worker


def held_types(worker: Worker, opset: int) -> dict[DataType, DataType]:
    def gives(text: str, expected: Array, **feeds: Array) -> bool:
        try:
            worker.load(model_at(onnx.parser.parse_graph(f"held {text}"), opset))
            return np.array_equal(worker.run(feeds)[0], expected)
        except ProgramError:
            return False

    found = {}
    for dtype in (*(t for t in INTEGERS if t.bitwidth < INT32.bitwidth), *FLOATS_16):
        wide = INT32 if dtype.is_integer() else FLOAT
        if _skips_cast(gives, wide, dtype):
            found[dtype] = wide
    for dtype, narrow, x, y in (
        (UINT32, INT32, [2**31, 3], [5, 2**31 + 1]),
        (INT64, INT32, [2**31, 3], [5, 2**53 + 1]),
        (UINT64, INT32, [2**31, 3], [5, 2**53 + 1]),
        (DOUBLE, FLOAT, [2**24, 3], [2**24 + 1, 5]),
    ):
        left, right, name = np.array(x, dtype.numpy()), np.array(y, dtype.numpy()), type_name(dtype)
        narrowed = left.astype(narrow.numpy()) < right.astype(narrow.numpy())
        text = f"({name}[2] x, {name}[2] y) => (bool[2] z) {{ z = Less(x, y) }}"
        if gives(text, narrowed, x=left, y=right):
            found[dtype] = narrow
    return found


def _skips_cast(gives: Callable[..., bool], wide: DataType, dtype: DataType) -> bool:
    """Between two other nodes, where a consumer is free to choose the types."""
    x, name = np.array([35001, 3], wide.numpy()), type_name(wide)
    text = f"""({name}[2] x) => ({name}[2] y) {{
        twice = Add(x, x)
        narrow = Cast<to = {int(dtype)}>(twice)
        y = Cast<to = {int(wide)}>(narrow) }}"""
    return gives(text, x + x, x=x)
