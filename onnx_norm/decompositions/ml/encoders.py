"""Operators that look numbers up in a list."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from lowering.common.dtypes import FLOAT, INT64, Array
from onnx_norm.decompositions._shared import sorted_places
from onnx_norm.decompositions.registry import Site, Uncovered, ml
from onnx_norm.report import Grade
from onnx_norm.rewriter.expr import Expr, op
from onnx_norm.types.elements import is_exact_in

_OPSET_WITH_NAN_KEYS = 4


@ml("OneHotEncoder", grade=Grade.EXACT)
def one_hot_encoder(x: Expr, *, cats_int64s: Sequence[int], zeros: int) -> Expr:
    if x.dtype.is_floating_point() and is_exact_in(np.array(cats_int64s), x.dtype):
        whole = op.Sign(x) * op.Floor(abs(x))  # A cast would need a range in TOSA.
    else:
        whole = x.cast(INT64)
    matches = op.Equal(whole.unsqueeze(-1), whole.constant(cats_int64s)).cast(FLOAT)
    lasts = {category: place for place, category in enumerate(cats_int64s)}
    if len(lasts) < len(cats_int64s):  # Of equal categories the last counts.
        matches *= matches.constant(np.isin(range(len(cats_int64s)), [*lasts.values()]))
    if zeros:
        return matches
    # An unknown category is an error, and so it is here: an index out of range.
    is_known = op.ReduceMax(matches, axes=[-1]) > 0
    return matches * op.Gather(matches.constant([1]), (~is_known).cast(INT64))


@ml("LabelEncoder", grade=Grade.EXACT)
def label_encoder(
    x: Expr, *, site: Site, default_float: float = -0.0, default_int64: int = -1, **lists: Any
) -> Expr:
    keys, values = _listed(lists, "keys"), _listed(lists, "values")
    default: Any = default_float if values.dtype.kind == "f" else default_int64
    if "default_tensor" in lists:
        default = lists["default_tensor"].numpy().item()
    if len(keys) != len(values):
        raise Uncovered("keys and values that differ in number")
    dtype = DataType.from_numpy(values.dtype)
    # Of equal keys the first counts.
    keys, firsts = np.unique(keys, return_index=True)
    table = x.constant(np.append(values[firsts], np.array(default, values.dtype)), dtype)
    is_nan = keys != keys
    places = sorted_places(x, keys[~is_nan], len(keys))
    if is_nan.any() and site.context.opset_of(site.node.domain) >= _OPSET_WITH_NAN_KEYS:
        places = op.Where(op.IsNaN(x), len(keys) - 1, places)
    return op.Gather(table, places)


def _listed(lists: Mapping[str, Any], side: str) -> Array:
    for suffix, dtype in (("floats", np.float32), ("int64s", np.int64)):
        if f"{side}_{suffix}" in lists:
            return np.array(lists[f"{side}_{suffix}"], dtype)
    tensor = lists.get(f"{side}_tensor")
    if tensor is None or tensor.dtype == DataType.STRING:
        raise Uncovered(f"{side} that are strings")
    return np.ravel(tensor.numpy())
