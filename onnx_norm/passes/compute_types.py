"""Computing a node in other types than its own, and casting the results back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import (
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    LOW_PRECISION,
    STANDARD,
    UINT32,
    UINT64,
    element_type,
    finite_range,
    type_name,
)
from lowering.common.traits import Trait, has_trait
from onnx_norm.report import Code, Grade
from onnx_norm.rewriter.builder import NodeBuilder
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import Decision, Retype, Rewrite
from onnx_norm.rewriter.exact_casts import cast_exactly
from onnx_norm.rewriter.expr import Expr
from onnx_norm.types.elements import holds
from onnx_norm.types.semantics import Semantics, compute_types, semantics
from onnx_norm.types.signature import TypeSignature

# These have the same result on integers that are all moved by one amount.
_SHIFTABLE = frozenset(
    """ArgMax ArgMin Clip Greater GreaterOrEqual Less LessOrEqual Max Min ReduceMax ReduceMin
    ScatterElements ScatterND TopK Unique""".split()  # noqa: SIM905
)
_SIGNED_TWINS = {UINT32: INT32, UINT64: INT64}


@dataclass(frozen=True)
class ComputeTypes:
    """New types for some operands, by position."""

    operands: Mapping[int, DataType]
    opt_in: str = ""
    is_shifted: bool = False


def exact_compute_types(node: ir.Node, signature: TypeSignature) -> Iterator[ComputeTypes]:
    """The ways to retype the node's operands with the same results, least change first."""
    groups = _groups(node, signature)
    options = [[dtype, *_alternatives(node, signature, group, dtype)] for group, dtype in groups]
    choices = itertools.product(*(enumerate(each) for each in options))
    for choice in sorted(choices, key=lambda picks: sum(rank for rank, _ in picks))[1:]:
        pairs = zip(groups, choice, strict=True)
        yield ComputeTypes(
            {i: new for (group, old), (_, new) in pairs if new != old for i in group}
        )
    if node.op_type in _SHIFTABLE and semantics(node) is Semantics.COMPARISON and groups:
        if (twin := _SIGNED_TWINS.get(groups[0][1])) is not None:
            yield ComputeTypes(dict.fromkeys(groups[0][0], twin), is_shifted=True)


def lossy_compute_types(node: ir.Node, signature: TypeSignature) -> Iterator[ComputeTypes]:
    """The ways that need an opt-in with `--allow`."""
    is_real = semantics(node) is Semantics.REAL
    for group, dtype in _groups(node, signature):
        if dtype == DOUBLE:
            yield ComputeTypes(dict.fromkeys(group, FLOAT), "precision")
        elif dtype.is_integer() and _is_data(node, signature, group[0]):
            if not is_real:
                narrower = {UINT64: [INT64, INT32], INT32: []}.get(dtype, [INT32])
                yield from (ComputeTypes(dict.fromkeys(group, t), "overflow") for t in narrower)
            if node.op_type not in ("Mod", "BitShift") and "Quantize" not in node.op_type:
                yield from (
                    ComputeTypes(dict.fromkeys(group, t), "precision") for t in (DOUBLE, FLOAT)
                )


def computed_in(
    node: ir.Node, context: Context, types: ComputeTypes, code: Code, why: str
) -> Decision:
    """Compute with `types`. `why` completes the reason."""
    names = ", ".join(dict.fromkeys(map(type_name, types.operands.values())))
    reason = f"computed in {names}, because {why}"
    kept = {i: dtype for i, value in enumerate(node.outputs) if (dtype := element_type(value))}
    if types.is_shifted:
        return Rewrite(code, reason, lambda b: _shifted(b, node, types))
    if any(dtype in LOW_PRECISION for dtype in kept.values()):
        return Rewrite(code, reason, lambda b: _carried(b, node, types), opt_in=types.opt_in)
    if (bounded := _bounded(node, context, types)) is not None:
        return Rewrite(code, reason, bounded, opt_in=types.opt_in)
    is_float = any(dtype.is_floating_point() for dtype in kept.values())
    rounds = is_float and semantics(node) not in (Semantics.DATA_MOVEMENT, Semantics.COMPARISON)
    return Retype(
        code,
        reason,
        types.operands,
        kept,
        grade=Grade.ROUNDING if rounds else Grade.EXACT,
        opt_in=types.opt_in,
        continues=is_float and not has_trait(node, Trait.DISCONTINUOUS),
    )


def _groups(node: ir.Node, signature: TypeSignature) -> list[tuple[list[int], DataType]]:
    """The operands that change type together: those of one variable, and all of one float type."""
    groups: dict[object, tuple[list[int], DataType]] = {}
    for variable, types in signature.operands(node).items():
        dtype = next(iter(types.values()))
        if (
            len(signature.allowed[variable]) > 1
            or dtype not in signature.allowed[variable]
            or _is_data(node, signature, min(types))
        ):
            is_tied = dtype.is_floating_point() and node.op_type != "OneHot"
            groups.setdefault(dtype if is_tied else variable, ([], dtype))[0].extend(types)
    return list(groups.values())


def _is_data(node: ir.Node, signature: TypeSignature, position: int) -> bool:
    variable = signature.input_variable(position)
    is_first = variable == signature.inputs[0] and node.op_type not in ("OneHot", "Where")
    return is_first or variable in signature.outputs


def _alternatives(
    node: ir.Node, signature: TypeSignature, group: list[int], dtype: DataType
) -> list[DataType]:
    kind = semantics(node)
    if (
        node.op_type == "QuantizeLinear"
        and 1 in group
        and "precision" in signature.schema.attributes
    ):
        if not node.attributes.get_int("precision"):
            return []  # The scale's type says how the quotient is rounded.
    if not any(_is_data(node, signature, position) for position in group):
        if node.op_type == "OneHot":  # It truncates its indices and its depth to int64.
            return [] if dtype == INT64 else [INT64]
        if signature.allowed[signature.input_variable(group[0])] <= {INT32, INT64}:
            return [INT64] if dtype == INT32 else []
        return compute_types(Semantics.REAL, dtype) if dtype.is_floating_point() else []
    needs_only_values = kind is Semantics.DATA_MOVEMENT or node.op_type in ("IsInf", "IsNaN")
    if node.op_type == "BitCast" or (dtype not in STANDARD and not needs_only_values):
        return []
    if node.op_type == "Pow" and dtype.is_integer():
        return []  # Consumers take integer powers through double.
    found = compute_types(kind, dtype)
    if kind is Semantics.REAL and not dtype.is_floating_point():
        return []  # The type matters, as in quantization. Exceptions are decomposed.
    if node.op_type.startswith("Reduce") and kind is not Semantics.COMPARISON and INT64 in found:
        found.insert(0, found.pop(found.index(INT64)))  # Some consumers saturate a sum.
    return found


def _carried(b: NodeBuilder, node: ir.Node, types: ComputeTypes) -> list[ir.Value]:
    """Low-precision values that are only moved need no rounding on their way back."""
    inputs = [
        b.cast(x, types.operands[i]) if x and i in types.operands else x
        for i, x in enumerate(node.inputs)
    ]

    def restored(y: Expr, dtype: DataType) -> Expr:
        has_new_zeros = dtype == DataType.FLOAT8E8M0 and node.op_type == "Pad"  # It has no 0.
        return y.cast(dtype) if has_new_zeros else cast_exactly(y, dtype)

    pairs = zip(node.outputs, b.like(node, *inputs), strict=True)
    return [restored(Expr(b, y), t).value if (t := element_type(old)) else y for old, y in pairs]


def _shifted(b: NodeBuilder, node: ir.Node, types: ComputeTypes) -> list[ir.Value]:
    """Subtracting half its range maps an unsigned type onto the signed one, in order."""
    position, signed = next(iter(types.operands.items()))
    unsigned, half = (
        element_type(node.inputs[position]),
        b.constant(finite_range(signed)[0], signed),
    )
    assert unsigned is not None
    inputs = [
        b.op("Add", b.cast(value, signed), half) if value and index in types.operands else value
        for index, value in enumerate(node.inputs)
    ]
    return [
        b.cast(b.op("Add", new, half), unsigned) if element_type(old) == unsigned else new
        for old, new in zip(node.outputs, b.like(node, *inputs), strict=True)
    ]


def _bounded(
    node: ir.Node, context: Context, types: ComputeTypes
) -> Callable[[NodeBuilder], ir.Value] | None:
    """Some results are a type's last value, and must be that of the node's own type."""
    x, wide = node.inputs[0], types.operands.get(0)
    dtype = element_type(x)
    if x is None or wide is None or dtype is None or not holds(wide, dtype):
        return None
    least, greatest = finite_range(dtype)
    if node.op_type in ("ReduceMax", "ReduceMin") and dtype.is_integer():
        if (dims := context.facts.dims(x)) is not None and all(dims):  # It is never empty.
            return None
        clamp, limit = ("Max", least) if node.op_type == "ReduceMax" else ("Min", greatest)
        return lambda b: b.cast(
            b.op(clamp, *b.like(node, b.cast(x, wide), *node.inputs[1:]), b.constant(limit, wide)),
            dtype,
        )
    given = [*node.inputs[1:], None, None][:2]
    if (
        node.op_type == "Clip"
        and dtype.is_floating_point()
        and None in given
        and context.opset >= 11
    ):
        pairs = zip(given, (least, greatest), strict=True)
        return lambda b: b.cast(
            b.op(
                "Clip",
                b.cast(x, wide),
                *(b.cast(v, wide) if v else b.constant(n, wide) for v, n in pairs),
            ),
            dtype,
        )
    return None
