"""Telling a constant that only masks a softmax, such as -3.4e38, from one whose value matters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOAT, FLOAT16, FLOATS, element_type
from onnx_norm.analysis.dataflow import behind
from onnx_norm.files.converted import pieces
from onnx_norm.passes.floats.stored import held_tensor
from onnx_norm.types.semantics import Semantics, semantics

# What a mask becomes. Six of them add up to a finite number.
MASK_SIZES = {FLOAT16: 1e4, FLOAT: 1e30}
_PASSING = frozenset({"Add", "Cast", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Sum"})
_ATTENTION_MASK = 3


def mask_path(start: ir.Value) -> set[ir.Value] | None:
    """The floats that hold this one on its way. None unless all ways end in a softmax."""
    path, pending, is_used = {start}, [start], False
    while pending:
        if (value := pending.pop()).is_graph_output():
            return None
        for node, position in value.uses():
            if node.domain:
                return None
            if node.op_type == "Softmax" or (node.op_type, position) == (
                "Attention",
                _ATTENTION_MASK,
            ):
                is_used = True
                continue
            floats = [y for y in node.outputs if element_type(y) in FLOATS]
            if semantics(node) is not Semantics.DATA_MOVEMENT:
                if not floats or node.op_type not in _PASSING:
                    return None
            pending += (y for y in floats if y not in path)
            path.update(floats)
    return path if is_used else None


def masks(peaks: Mapping[ir.Value, float], size: float) -> dict[ir.Value, set[ir.Value]]:
    """The constants over `size` that can be cut to it, each with its path."""
    found = {}
    for value, peak in peaks.items():
        if peak > size and held_tensor(value) is not None and not value.is_graph_input():
            if (path := mask_path(value)) and _has_one_large_value(value, size):
                found[value] = path
    masked = set[ir.Value]().union(*found.values())
    scores = {value for value, peak in peaks.items() if peak > size / 2} - masked
    return {value: path for value, path in found.items() if _can_be_cut(path, scores, peaks, size)}


def _has_one_large_value(value: ir.Value, size: float) -> bool:
    tensor, large = held_tensor(value), set[float]()
    assert tensor is not None
    for piece in pieces(tensor):
        large.update(np.unique(piece[np.isfinite(piece) & (np.abs(piece) > size)])[:2].tolist())
    return len(large) == 1


def _can_be_cut(
    path: set[ir.Value], large_scores: set[ir.Value], peaks: Mapping[ir.Value, float], size: float
) -> bool:
    for node in {node for value in path for node in value.consumers()}:
        others = [x for x in node.inputs if x and x not in path and element_type(x) in FLOATS]
        if not large_scores.isdisjoint(others):
            return False
        if node.op_type == "Div" or (node.op_type == "Mul" and not _is_indicator(others, peaks)):
            return False  # A scale follows.
        if node.op_type == "Equal":  # Both sides must be cut alike.
            if any(held_tensor(x) is None or peaks.get(x, 0) >= size for x in others):
                return False
    return True


def _is_indicator(values: Iterable[ir.Value], peaks: Mapping[ir.Value, float]) -> bool:
    """Whether they come from nothing but bools, integers, 0, 1 and inputs named as masks."""

    def is_float(node: ir.Node) -> bool:
        return element_type(node.outputs[0]) in FLOATS

    for value in behind(values, is_float):
        if element_type(value) in FLOATS:
            if (tensor := held_tensor(value)) is not None:
                if tensor.size > 1 or peaks.get(value, 1) not in (0, 1):
                    return False
            if value.is_graph_input() and "mask" not in str(value.name).lower():
                return False
    return True
