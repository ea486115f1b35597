"""Values that expose a careless change of type, for inputs that reach a node that we changed."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np
import onnx_ir as ir

from onnx_norm.types.elements import BOOL, FLOATS, INTEGERS, Array, bounds, element_type
from onnx_norm.types.semantics import Semantics, semantics

_FLOATS = (0, -0.0, 1, -1, 0.5, -0.5, 1.5, -1.5, 2.5, -2.5, 2, -2, 3, -3, 7.25, 1e-3)
_INTEGERS = (0, 1, -1, 2, -2, 3, -3, 7, 10)
# Odd, and just too large for a bfloat16, a float16, a float and a double.
_LARGE = (257, 2049, 2**24 + 1, 2**53 + 1)
# An integer to a float power must give a number that the integer's type holds.
_BASES, _EXPONENTS = (1, 2, 3, 4, 5), (0, 0.5, 1, 1.5, 2, 2.5, 3)
_ALL_DATA = frozenset(
    "Clip Concat Equal Greater GreaterOrEqual Less LessOrEqual Max Min Where".split()  # noqa: SIM905
)
_LOGIC = frozenset({"And", "Not", "Or", "Xor"})


def edge_values(value: ir.Value, changed: Collection[ir.Node]) -> Array | None:
    """For a graph input. None if no changed node reads its elements as they are."""
    dtype = element_type(value)
    if dtype not in (*FLOATS, *INTEGERS) or not any(n in changed for n, _ in _readers(value)):
        return None
    assert dtype is not None
    if (limited := safe_values(value)) is not None:
        return limited
    if dtype in FLOATS:
        return np.array(_FLOATS).astype(dtype.numpy())
    low, high = bounds(dtype)
    large = (*_LARGE, *(-n for n in _LARGE), low, high) if _is_exact_from(value) else ()
    return np.array([n for n in (*_INTEGERS, *large) if low <= n <= high], dtype.numpy())


def safe_values(value: ir.Value) -> Array | None:
    """The only values to try, if others would make a result undefined."""
    for node, position in _readers(value):
        if node.op_type == "Pow" and element_type(node.outputs[0]) in INTEGERS:
            if (dtype := element_type(value)) and _has_float_exponent(node):
                return np.array(_EXPONENTS if position else _BASES).astype(dtype.numpy())
    return None


def _has_float_exponent(power: ir.Node) -> bool:
    return len(power.inputs) > 1 and element_type(power.inputs[1]) in FLOATS


def _readers(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Also those that read the elements after they were only moved."""
    pending, seen = [value], {value}
    while pending:
        for node, position in pending.pop().uses():
            yield node, position
            if semantics(node) is Semantics.MOVES and not node.domain:
                moved = [y for y in node.outputs if y.type == value.type and y not in seen]
                seen.update(moved)
                pending += moved


def _is_exact_from(value: ir.Value) -> bool:
    """Whether all runtimes agree on what follows from this value, however large it is."""
    pending, seen = [value], {value}
    while pending:
        for node, position in pending.pop().uses():
            if not _is_exact(node, position):
                return False
            fresh = [y for y in node.outputs if y not in seen and element_type(y) != BOOL]
            seen.update(fresh)
            pending += fresh
    return True


def _is_exact(node: ir.Node, position: int) -> bool:
    kind, result = semantics(node), element_type(node.outputs[0])
    if node.domain:
        return False
    if node.op_type == "Pow":
        return result in FLOATS
    if node.op_type == "Cast":
        return result in FLOATS or element_type(node.inputs[0]) not in FLOATS
    if kind is Semantics.WRAPS:  # ONNX Runtime saturates its integer reductions.
        return result in INTEGERS and not node.op_type.startswith(("Reduce", "Gemm"))
    is_data = position == 0 or node.op_type in _ALL_DATA
    return node.op_type in _LOGIC or (kind in (Semantics.MOVES, Semantics.ORDERS) and is_data)
