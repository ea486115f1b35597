"""Forms of a node that some consumers get wrong, and that no attribute's value describes."""

from __future__ import annotations

import enum
import math
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOAT, FLOATS, Array, element_type
from lowering.common.einsum import parse_equation
from lowering.common.graphs import subgraphs
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.data_values import DataValues
from onnx_norm.analysis.dataflow import behind, reads_elements
from onnx_norm.analysis.facts import Facts, stored_tensor
from onnx_norm.types.elements import is_exact_in
from onnx_norm.types.semantics import Semantics, semantics

# From here on, a running sum in float loses a percent or more.
_LONG_SUM = 2**20
# Float holds a sum of this many products of bytes exactly.
_EXACT_PRODUCTS = 2**8
_LOGIC = ("And", "Not", "Or", "Xor")
_TESTS = ("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual")
# With a constant, these keep a whole number whole, or a tie a tie.
_CARRYING = ("Abs", "Add", "Cast", "Clip", "Max", "Min", "Mul", "Neg", "Relu", "Sub")
# Kept from node to node, since each new one would walk the graph again.
_DATA_VALUES = weakref.WeakKeyDictionary[Facts, DataValues]()


class Pattern(enum.StrEnum):
    """What `avoid` can list. `docs/target-files.md` explains each."""

    # Of a whole model.
    EMPTY_WEIGHTS = "empty-weights"
    INT64 = "int64"
    LISTED_BITS = "listed-bits"
    LOCAL_FUNCTIONS = "local-functions"
    # Of a node.
    AXIS_AT_RANK = "axis-at-rank"
    BACKWARD_RANGE = "backward-range"
    BROADCAST_BATCHES = "broadcast-batches"
    CONSTANT_OPERANDS = "constant-operands"
    COUNTED_CEIL_MODE = "counted-ceil-mode"
    DILATED_CEIL_MODE = "dilated-ceil-mode"
    DILATED_SAME_PADDING = "dilated-same-padding"
    DYNAMIC_SHAPES = "dynamic-shapes"
    EMPTY_AXES = "empty-axes"
    EMPTY_TENSORS = "empty-tensors"
    FRACTIONAL_SCALES = "fractional-scales"
    FUSED_CONDITION = "fused-condition"
    GENERAL_SCATTER_ND = "general-scatter-nd"
    INEXACT_FILL = "inexact-fill"
    IRREGULAR_EINSUM = "irregular-einsum"
    LARGE_ANGLES = "large-angles"
    LONG_INTEGER_PRODUCTS = "long-integer-products"
    LONG_SUMS = "long-sums"
    MERGING_GROUPS = "merging-groups"
    MIXED_ACTIVATIONS = "mixed-activations"
    NEGATIVE_INDICES = "negative-indices"
    NEGATIVE_PADS = "negative-pads"
    PARTIAL_GATHER = "partial-gather"
    PARTIAL_SORT = "partial-sort"
    RESIZED_CHANNELS = "resized-channels"
    ROUNDED_QUOTIENT = "rounded-quotient"
    SPECIAL_POWERS = "special-powers"
    STACKING_WHILE_LOOP = "stacking-while-loop"
    UNCENTRED_VALUES = "uncentred-values"
    UNEVEN_BRANCHES = "uneven-branches"
    UNIT_AXIS = "unit-axis"
    VECTOR_OPERANDS = "vector-operands"
    WIDENING_EXPONENT = "widening-exponent"
    WIDE_PADS = "wide-pads"


class _Site(NamedTuple):
    node: ir.Node
    facts: Facts

    def operand(self, index: int) -> ir.Value | None:
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def dims(self, index: int) -> list[int | None]:
        value = self.operand(index)
        return (value and self.facts.dims(value)) or []

    def constant(self, index: int) -> Array | None:
        value = self.operand(index)
        return None if value is None else self.facts.constant(value)

    @property
    def computed(self) -> list[ir.Value]:
        return [x for x in self.node.inputs if x and stored_tensor(x) is None]


def _axis_at_rank(site: _Site) -> bool:
    return site.node.attributes.get_int("axis", 1) == len(site.dims(0))


def _backward_range(site: _Site) -> bool:
    start, limit, delta = map(site.constant, range(3))
    if start is None or delta is None:
        return True
    if limit is not None:
        return bool(((limit < start) == (delta > 0)).any() and (limit != start).any())
    return not ((start == 0).all() and (delta > 0).all() and _is_a_size(site.operand(1)))


def _is_a_size(value: ir.Value | None) -> bool:
    while value and (node := value.producer()):
        if not reads_elements(node):
            return True
        value = node.inputs[0] if has_trait(node, Trait.SELECTS) or node.op_type == "Cast" else None
    return False


def _broadcast_batches(site: _Site) -> bool:
    left, right = ((x and site.facts.shape(x)) or ir.Shape([]) for x in site.node.inputs[:2])
    pairs = zip(reversed(left[:-2]), reversed(right[:-2]), strict=False)
    return any(a != b or a == ir.SymbolicDim(None) for a, b in pairs)


def _constant_operands(site: _Site) -> bool:
    return not _DATA_VALUES.setdefault(site.facts, DataValues()).reach(site.node)


def _counted_ceil_mode(site: _Site) -> bool:
    return all(site.node.attributes.get_int(name, 0) for name in ("ceil_mode", "count_include_pad"))


def _is_dilated(site: _Site) -> bool:
    return any(step > 1 for step in site.node.attributes.get_ints("dilations", ()))


def _dilated_ceil_mode(site: _Site) -> bool:
    return _is_dilated(site) and bool(site.node.attributes.get_int("ceil_mode", 0))


def _dilated_same_padding(site: _Site) -> bool:
    return _is_dilated(site) and site.node.attributes.get_string("auto_pad", "").startswith("SAME")


def _dynamic_shapes(site: _Site) -> bool:
    return any(dims is None or None in dims for dims in map(site.facts.dims, site.computed))


def _empty_axes(site: _Site) -> bool:
    return site.dims(1) == [0]


def _empty_tensors(site: _Site) -> bool:
    """An empty list, such as the shape of a scalar, is no tensor in this sense."""
    values = [*site.node.inputs[:1], *site.node.outputs]
    if site.node.op_type == "ConstantOfShape":
        values = [*site.node.outputs]
    values += (y for _, branch in subgraphs(site.node) for y in branch.outputs)
    if any(0 in (site.facts.dims(value) or ()) for value in values if value):
        return True
    return any(0 in (dims := site.dims(i)) and len(dims) > 1 for i in range(len(site.node.inputs)))


def _fractional_scales(site: _Site) -> bool:
    scales = site.node.attributes.get_floats("scales") or site.constant(
        min(len(site.node.inputs) - 1, 2)
    )
    if scales is None or not len(scales):
        pairs = zip(site.dims(0), site.facts.dims(site.node.outputs[0]) or [], strict=False)
        scales = [new / old for old, new in pairs if old and new]
    return any(scale % 1 and math.frexp(scale)[0] != 0.5 for scale in scales)


def _fused_condition(site: _Site) -> bool:
    """Fused with logic or with a test of floats, a choice is computed in float."""
    choices = [site.constant(index) for index in (1, 2)]
    if all(x is not None and is_exact_in(x, FLOAT) for x in choices):
        return False
    # The consumer may drop a node that only moves the condition.
    moved = behind(
        filter(None, [site.operand(0)]), lambda n: semantics(n) is Semantics.DATA_MOVEMENT
    )
    for node in filter(None, (value.producer() for value in moved)):
        is_test = node.op_type in _TESTS and element_type(node.inputs[0]) in FLOATS
        if is_test or node.op_type in _LOGIC:
            return True
    return False


def _general_scatter_nd(site: _Site) -> bool:
    return site.dims(1)[1:] != [1] or _negative_indices(site)


def _inexact_fill(site: _Site) -> bool:
    fill = site.constant(2)
    return fill is not None and fill.dtype.kind in "iu" and not is_exact_in(fill, FLOAT)


def _irregular_einsum(site: _Site) -> bool:
    shapes = [site.dims(index) for index in range(len(site.node.inputs))]
    try:
        terms, _ = parse_equation(
            site.node.attributes.get_string("equation", ""), [*map(len, shapes)]
        )
    except ValueError:
        return False
    pairs = (zip(term, dims, strict=True) for term, dims in zip(terms, shapes, strict=True))
    ellipses = {tuple(size for label, size in each if not label.isalpha()) for each in pairs}
    has_diagonal = any(len({*term}) < len(term) for term in terms)
    return len(ellipses - {()}) > 1 or (has_diagonal and len(terms) > 1)


def _long_integer_products(site: _Site) -> bool:
    """A result that is only cast to float is rounded anyway."""
    [result] = site.node.outputs
    casts = [n.op_type == "Cast" and n.outputs[0].dtype == FLOAT for n in result.consumers()]
    if all(casts) and not result.is_graph_output():
        return False
    dims = site.dims(1)[1:] if site.node.op_type == "ConvInteger" else site.dims(1)[-2:][:1]
    return not dims or None in dims or math.prod(filter(None, dims)) > _EXACT_PRODUCTS


def _long_sums(site: _Site) -> bool:
    results = site.facts.dims(site.node.outputs[0]) or []
    terms, sums = (math.prod(filter(None, dims)) for dims in (site.dims(0), results))
    return terms > _LONG_SUM * sums


def _merging_groups(site: _Site) -> bool:
    groups, dims = site.node.attributes.get_int("group", 1), site.dims(1)
    return groups != 1 and dims[:1] != [groups] and dims[1:2] in ([], [1], [None])


def _mixed_activations(site: _Site) -> bool:
    names = site.node.attributes.get_strings("activations", ())
    is_two_way = site.node.attributes.get_string("direction", "") == "bidirectional"
    return is_two_way and names[: len(names) // 2] != names[len(names) // 2 :]


def _negative_indices(site: _Site) -> bool:
    if (array := site.constant(1)) is not None:
        return bool((array < 0).any())
    indices = site.operand(1)
    producer = indices.producer() if indices else None
    return producer is None or producer.op_type != "Abs" or bool(producer.domain)


def _pads(site: _Site) -> list[int]:
    array = site.constant(1)
    return list(site.node.attributes.get_ints("pads", ())) if array is None else array.tolist()


def _negative_pads(site: _Site) -> bool:
    return any(amount < 0 for amount in _pads(site))


def _wide_pads(site: _Site) -> bool:
    """More than one reflection, or one wrap, of a static axis."""
    mode, dims, pads = site.node.attributes.get_string("mode", ""), site.dims(0), _pads(site)
    if mode not in ("reflect", "wrap") or not dims:
        return False
    axes = site.constant(3)
    sizes = dims if axes is None else [dims[axis] for axis in axes.tolist()]
    for size, low, high in zip(sizes, pads, pads[len(sizes) :], strict=False):
        if size is not None and max(low, high) > 0:
            left = size + min(low, 0) + min(high, 0)
            if max(low, high) > (left - 1 if mode == "reflect" else left):
                return True
    return False


def _partial_gather(site: _Site) -> bool:
    """Dynamic sizes are taken to be equal. A consumer may drop a Slice of the data."""
    data, axis = site.operand(0), site.node.attributes.get_int("axis", 0)
    if data is not None and (source := data.producer()) and source.op_type == "Slice":
        return True
    pairs = enumerate(zip(site.dims(0), site.dims(1), strict=False))
    return any(a != b for number, (a, b) in pairs if number != axis % len(site.dims(0)))


def _partial_sort(site: _Site) -> bool:
    count, dims = site.constant(1), site.dims(0)
    if count is None or not dims:
        return False
    return bool(count.tolist() != [dims[site.node.attributes.get_int("axis", -1)]])


def _resized_channels(site: _Site) -> bool:
    """Interpolation along the batch or the channels, or of a vector."""
    if site.node.attributes.get_string("mode", "nearest") == "nearest":
        return False
    before, after = site.dims(0), site.facts.dims(site.node.outputs[0]) or []
    if len(before) not in (2, 3, 4, 5):
        return bool(before)
    outer = range(0 if len(before) < 4 else 2)
    scales = site.constant(2 if len(site.node.inputs) > 2 else 1)
    if scales is not None and scales.size == len(before) and "axes" not in site.node.attributes:
        return any(scales[axis] != 1 for axis in outer)
    pairs = [(before[axis], after[axis]) for axis in outer if axis < len(after)]
    return any(old != new and None not in (old, new) for old, new in pairs)


def _rounded_quotient(site: _Site) -> bool:
    """The reciprocal of a power of two is exact."""
    divisor = site.constant(1)
    if divisor is not None and (abs(np.frexp(divisor.astype(float))[0]) == 0.5).all():
        return False
    pending, seen = [*site.node.outputs], set[ir.Node]()
    while pending:
        for reader in set(pending.pop().consumers()) - seen:
            seen.add(reader)
            is_truncated = reader.op_type == "Cast" and reader.outputs[0].dtype not in FLOATS
            if is_truncated or has_trait(reader, Trait.DISCONTINUOUS):
                return True
            if _carries_last_bit(reader, site.facts):
                pending += reader.outputs
    return False


def _carries_last_bit(node: ir.Node, facts: Facts) -> bool:
    if node.op_type in _CARRYING:
        return sum(x is not None and not facts.is_constant(x) for x in node.inputs) <= 1
    return semantics(node) is Semantics.DATA_MOVEMENT and reads_elements(node)


def _special_powers(site: _Site) -> bool:
    base, exponent = site.constant(0), site.constant(1)
    if exponent is not None:
        return not (np.isfinite(exponent) & (exponent >= 0)).all()
    return base is None or not (np.isfinite(base) & (base > 0) & (base != 1)).all()


def _has_any_values(site: _Site) -> bool:
    return True


def _stacking_while_loop(site: _Site) -> bool:
    body = site.node.attributes["body"].as_graph()
    if len(body.outputs) < len(body.inputs):  # It has only the condition and the carried values.
        return False
    goes_on = body.outputs[0]
    while (node := goes_on.producer()) and node.op_type == "Identity" and node.inputs[0]:
        goes_on = node.inputs[0]
    starts = site.operand(1) is None or bool(site.constant(1))
    return site.operand(0) is None or not starts or goes_on is not body.inputs[1]


def _uneven_branches(site: _Site) -> bool:
    ranks = [map(site.facts.rank, branch.outputs) for _, branch in subgraphs(site.node)]
    return any(len({*each} - {None}) > 1 for each in zip(*ranks, strict=False))


def _unit_axis(site: _Site) -> bool:
    dims, axis = site.dims(0), site.constant(1)
    return 1 in (dims if axis is None or not dims else [dims[axis.item()]])


def _vector_operands(site: _Site) -> bool:
    return 1 in (len(site.dims(0)), len(site.dims(1)))


def _widening_exponent(site: _Site) -> bool:
    base, exponent = site.operand(0), site.constant(1)
    if base is None or exponent is None or (dims := site.facts.dims(base)) is None:
        return False
    pairs = zip(reversed(dims), reversed(exponent.shape), strict=False)
    return exponent.ndim > len(dims) or any(a == 1 != b for a, b in pairs)


class _Test(NamedTuple):
    # None stands for all.
    op_types: str | None
    shows: Callable[[_Site], bool]
    # To follow "runs it only".
    limit: str


_REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""
NODE_PATTERNS = {
    Pattern.AXIS_AT_RANK: _Test("Flatten", _axis_at_rank, "with an axis below the rank"),
    Pattern.BACKWARD_RANGE: _Test(
        "Range", _backward_range, "with a limit that lies ahead of its start"
    ),
    Pattern.BROADCAST_BATCHES: _Test(
        "MatMul MatMulInteger", _broadcast_batches, "on equal batches"
    ),
    Pattern.CONSTANT_OPERANDS: _Test(
        "Abs BitShift Cast Div", _constant_operands, "on data, not weights or shapes"
    ),
    Pattern.COUNTED_CEIL_MODE: _Test(
        "AveragePool", _counted_ceil_mode, "without ceil_mode if it counts its padding"
    ),
    Pattern.DILATED_CEIL_MODE: _Test(
        "AveragePool LpPool MaxPool", _dilated_ceil_mode, "without ceil_mode if it is dilated"
    ),
    Pattern.DILATED_SAME_PADDING: _Test(
        "AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv",
        _dilated_same_padding,
        "with explicit pads if it is dilated",
    ),
    Pattern.DYNAMIC_SHAPES: _Test(None, _dynamic_shapes, "on static shapes"),
    Pattern.EMPTY_AXES: _Test(_REDUCTIONS, _empty_axes, "with axes that are not an empty list"),
    Pattern.EMPTY_TENSORS: _Test(None, _empty_tensors, "on tensors that are not empty"),
    Pattern.FRACTIONAL_SCALES: _Test(
        "Resize Upsample", _fractional_scales, "with scales that are whole numbers or powers of two"
    ),
    Pattern.FUSED_CONDITION: _Test(
        "Where", _fused_condition, "with a condition that does not come from logic or from floats"
    ),
    Pattern.GENERAL_SCATTER_ND: _Test(
        "ScatterND", _general_scatter_nd, "with indices of shape [N, 1] that are not negative"
    ),
    Pattern.INEXACT_FILL: _Test("Pad", _inexact_fill, "with a fill value that float holds"),
    Pattern.IRREGULAR_EINSUM: _Test(
        "Einsum", _irregular_einsum, "without a diagonal, and with ellipses that are alike"
    ),
    Pattern.LARGE_ANGLES: _Test("Cos Sin Tan", _has_any_values, "on small angles"),
    Pattern.LONG_INTEGER_PRODUCTS: _Test(
        "ConvInteger MatMulInteger",
        _long_integer_products,
        f"with sums of up to {_EXACT_PRODUCTS} products",
    ),
    Pattern.LONG_SUMS: _Test(_REDUCTIONS, _long_sums, f"over up to {_LONG_SUM:,} elements"),
    Pattern.MERGING_GROUPS: _Test(
        "ConvTranspose", _merging_groups, "with one group, or one input or several outputs in each"
    ),
    Pattern.MIXED_ACTIVATIONS: _Test(
        "GRU LSTM RNN", _mixed_activations, "with the same activations in both directions"
    ),
    Pattern.NEGATIVE_INDICES: _Test(
        "Gather GatherElements GatherND ScatterElements ScatterND",
        _negative_indices,
        "with indices that are not negative",
    ),
    Pattern.NEGATIVE_PADS: _Test("Pad", _negative_pads, "with pads that are not negative"),
    Pattern.PARTIAL_GATHER: _Test(
        "GatherElements", _partial_gather, "with indices as large as the data on the other axes"
    ),
    Pattern.PARTIAL_SORT: _Test("TopK", _partial_sort, "of a whole axis"),
    Pattern.RESIZED_CHANNELS: _Test("Resize", _resized_channels, "along spatial axes"),
    Pattern.ROUNDED_QUOTIENT: _Test(
        "Div", _rounded_quotient, "if the quotient is not then rounded or compared"
    ),
    Pattern.SPECIAL_POWERS: _Test("Pow", _special_powers, "away from 0, 1 and the infinities"),
    Pattern.STACKING_WHILE_LOOP: _Test(
        "Loop", _stacking_while_loop, "with a fixed count if it has scan outputs"
    ),
    Pattern.UNCENTRED_VALUES: _Test(
        "InstanceNormalization LayerNormalization Multinomial", _has_any_values, "on values near 0"
    ),
    Pattern.UNEVEN_BRANCHES: _Test("If", _uneven_branches, "with branches of equal ranks"),
    Pattern.UNIT_AXIS: _Test("CumSum", _unit_axis, "along an axis of more than one element"),
    Pattern.VECTOR_OPERANDS: _Test(
        "MatMul MatMulInteger", _vector_operands, "on operands of rank 2 or more"
    ),
    Pattern.WIDENING_EXPONENT: _Test(
        "Pow", _widening_exponent, "on a base as large as its constant exponent"
    ),
    Pattern.WIDE_PADS: _Test("Pad", _wide_pads, "with pads that are narrower than their axis"),
}


def shows(pattern: Pattern, node: ir.Node, facts: Facts) -> bool:
    test = NODE_PATTERNS[pattern]
    is_about = test.op_types is None or node.op_type in test.op_types.split()
    return is_about and test.shows(_Site(node, facts))
