"""Operators that only move or choose elements, and so can do that to codes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import cast

import numpy as np

from lowering.common.dtypes import FLOAT, UINT8
from lowering.core.tensor import Tensor, concat
from lowering.tosa.quantized import int8
from lowering.tosa.quantized.forms import (
    MAX_COST,
    Deferred,
    Form,
    Grid,
    Scaled,
    Tabulated,
    form_of,
    note,
    on_codes,
    quantized,
)
from lowering.tosa.quantized.registry import Call, after
from lowering.tosa.views import array_of


def _moved(x: Tensor, move: Callable[[Tensor], Tensor]) -> Form | None:
    if isinstance(form := form_of(x), Tabulated):
        return Tabulated(move(form.codes), form.table)
    return on_codes(x, lambda codes, _: move(codes))


def _is_real(x: Tensor) -> bool:
    return x.dtype == FLOAT and form_of(x) is not None


@after("DepthToSpace Expand Gather Slice SpaceToDepth Tile")
def select(call: Call) -> None:
    if _is_real(x := call.operands[0]) and 0 not in call.results.shape:
        note(call.results, _moved(x, call.again))


@after("Flatten Reshape Squeeze Unsqueeze Transpose")
def rearrange(call: Call) -> None:
    """Weights keep their scales, for the product that reads them."""
    x, y, form = call.operands[0], call.results, form_of(call.operands[0])
    if not _is_real(x):
        return
    is_bytes = isinstance(form, Scaled) and form.magnitude <= 255
    if isinstance(form, Scaled) and is_bytes and call.op_type == "Transpose":
        note(y, form.after(call.again, form.scale.transpose(call.attributes.get("perm"))))
    elif isinstance(form, Scaled) and is_bytes and form.scale.size == 1:
        note(y, form.after(call.again, form.scale.reshape([1] * y.rank)))
    else:
        note(y, _moved(x, call.again))


@after("Split")
def split(call: Call) -> None:
    def part(index: int, codes: Tensor) -> Tensor:
        parts: list[Tensor] = call.again(codes)
        return parts[index]

    if not _is_real(x := call.operands[0]):
        return
    if isinstance(form := form_of(x), Tabulated):
        for y, codes in zip(call.results, call.again(form.codes), strict=True):
            note(y, Tabulated(codes, form.table))
    elif len(call.results) <= MAX_COST:  # Each part splits the codes anew.
        for index, y in enumerate(call.results):
            note(y, _moved(x, functools.partial(part, index)))


@after("Resize Upsample")
def resize(call: Call) -> None:
    extrapolates = call.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if call.attributes["mode"] == "nearest" and not extrapolates:
        select(call)


@after("Concat")
def concatenate(call: Call) -> None:
    parts, axis = call.operands, call.attributes["axis"]
    forms = [form for form in map(form_of, parts) if form is not None]
    if not forms or parts[0].dtype != FLOAT:
        return
    tables = [form for form in forms if isinstance(form, Tabulated)]
    if len(tables) == len(parts) and len({form.table.tobytes() for form in tables}) == 1:
        note(call.results, Tabulated(concat([t.codes for t in tables], axis), tables[0].table))
        return

    def on(grid: Grid) -> Tensor | None:
        codes = [each for part in parts if (each := quantized(part, grid)) is not None]
        return concat(codes, axis) if len(codes) == len(parts) else None

    cost = 1 + sum(form.cost for form in forms if not isinstance(form, Tabulated))
    note(call.results, Deferred(on, cost))


@after("Pad")
def pad(call: Call) -> None:
    if not _is_real(x := call.operands[0]) or 0 in call.results.shape:
        return
    given = call.operand(2)
    fill = np.float32(call.attributes.get("value", 0)) if given is None else array_of(given)
    if fill is None:
        return

    def padded(codes: Tensor, code: int) -> Tensor:
        if "value" in call.attributes:
            return cast(Tensor, call.again(codes, value=code))
        return cast(Tensor, call.again(codes, call.operands[1], codes.lift(code)))

    if isinstance(form := form_of(x), Tabulated) and fill.item() in form.table:
        code = int(int8.CODES[form.table == fill.item()][0])
        note(call.results, Tabulated(padded(form.codes, code), form.table))
    else:
        note(call.results, on_codes(x, lambda c, grid: padded(c, int(grid.codes_of(fill.item())))))


def _may_be_empty(pool: Call) -> bool:
    """A window that is all padding gives the least float, which no table has."""
    dilations, pads = (pool.attributes.get(name) or [0] for name in ("dilations", "pads"))
    return bool(max(dilations) > 1 or max(pads) >= min(pool.attributes.get("kernel_shape", [1])))


@after("MaxPool GlobalMaxPool ReduceMax ReduceMin")
def extreme(call: Call) -> list[Tensor] | None:
    """A table that keeps the order can wait. Quantizing always keeps it."""
    x, results = call.operands[0], call.results if call.op_type == "MaxPool" else [call.results]
    if len(results) > 1 or 0 in (*x.shape, *results[0].shape) or array_of(x) is not None:
        return None

    def choose(codes: Tensor) -> Tensor:
        chosen: Tensor = call.again(codes)[0] if call.op_type == "MaxPool" else call.again(codes)
        return chosen

    if x.dtype == UINT8:
        return [int8.from_codes(choose(int8.to_codes(x)), UINT8)]
    form = form_of(x)
    if isinstance(form, Tabulated) and (np.diff(form.table) >= 0).all() and not _may_be_empty(call):
        note(results[0], Tabulated(choose(form.codes), form.table))
    elif _is_real(x) and not (isinstance(form, Tabulated) and np.isnan(form.table).any()):
        note(results[0], on_codes(x, lambda codes, _: choose(codes)))
    return None
