"""Patterns in the shapes of a node's operands."""

from __future__ import annotations

import math

import onnx_ir as ir

from lowering.common.dtypes import FLOAT
from lowering.common.einsum import parse_equation
from lowering.common.graphs import subgraphs
from onnx_norm.analysis.dataflow import behind
from onnx_norm.analysis.symbolic import sizes_of
from onnx_norm.targets.patterns.registry import Pattern, PatternSite, pattern

BROADCASTING = """Add And BitShift Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul
    Or Pow Sub Sum Xor"""
_REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""
# From here on, a running sum in float loses a percent or more.
_LONG_SUM = 2**20
# Float holds a sum of this many products of bytes exactly.
_EXACT_PRODUCTS = 2**8


@pattern(Pattern.AXIS_AT_RANK, "Flatten", "with an axis below the rank")
def _axis_at_rank(site: PatternSite) -> bool:
    return site.node.attributes.get_int("axis", 1) == len(site.dims(0))


@pattern(Pattern.BROADCAST_BATCHES, "MatMul MatMulInteger", "on equal batches")
def _broadcast_batches(site: PatternSite) -> bool:
    left, right = (sizes_of(site.facts).shape(x) or [] for x in site.node.inputs[:2])
    return any(a != b for a, b in zip(reversed(left[:-2]), reversed(right[:-2]), strict=False))


@pattern(
    Pattern.BROADCAST_SCALE,
    "LayerNormalization RMSNormalization",
    "with a scale and a bias of a row's shape",
)
def _broadcast_scale(site: PatternSite) -> bool:
    row = site.dims(0)[site.node.attributes.get_int("axis", -1) :]
    return bool(row) and any(
        len(dims) != len(row)
        or any(own in (1, None) and size != 1 for own, size in zip(dims, row, strict=True))
        for dims in (site.dims(index) for index in (1, 2) if site.operand(index))
    )


@pattern(Pattern.DYNAMIC_SHAPES, None, "on static shapes")
def _dynamic_shapes(site: PatternSite) -> bool:
    return any(dims is None or None in dims for dims in map(site.facts.dims, site.computed))


@pattern(Pattern.EMPTY_AXES, f"Expand {_REDUCTIONS}", "with axes that are not an empty list")
def _empty_axes(site: PatternSite) -> bool:
    listed = site.node.attributes.get_ints("axes")
    return site.dims(1) == [0] or (listed is not None and not listed)


@pattern(Pattern.EMPTY_TENSORS, None, "on tensors that are not empty")
def _empty_tensors(site: PatternSite) -> bool:
    """An empty list, such as the shape of a scalar, is no tensor in this sense."""
    values = [*site.node.inputs[:1], *site.node.outputs]
    if site.node.op_type == "ConstantOfShape":
        values = [*site.node.outputs]
    values += (y for _, branch in subgraphs(site.node) for y in branch.outputs)
    if any(0 in (site.facts.dims(value) or ()) for value in values if value):
        return True
    return any(0 in (dims := site.dims(i)) and len(dims) > 1 for i in range(len(site.node.inputs)))


@pattern(Pattern.IRREGULAR_EINSUM, "Einsum", "without a diagonal, and with leading ellipses alike")
def _irregular_einsum(site: PatternSite) -> bool:
    shapes = [site.dims(index) for index in range(len(site.node.inputs))]
    equation = site.node.attributes.get_string("equation", "")
    try:
        terms, _ = parse_equation(equation, [*map(len, shapes)])
    except ValueError:
        return False
    pairs = (zip(term, dims, strict=True) for term, dims in zip(terms, shapes, strict=True))
    ellipses = {tuple(size for label, size in each if not label.isalpha()) for each in pairs}
    has_diagonal = any(len({*term}) < len(term) for term in terms)
    texts = equation.replace(" ", "").partition("->")[0].split(",")
    has_odd_ellipsis = any(
        "..." in text and (not text.startswith("...") or all(map(str.isalpha, term)))
        for text, term in zip(texts, terms, strict=True)
    )
    is_unlike = has_odd_ellipsis or len(ellipses - {()}) > 1
    return is_unlike or (has_diagonal and (len(terms) > 1 or "->" not in equation))


@pattern(Pattern.LONG_SUMS, _REDUCTIONS, f"over up to {_LONG_SUM:,} elements")
def _long_sums(site: PatternSite) -> bool:
    results = site.facts.dims(site.node.outputs[0]) or []
    terms, sums = (math.prod(filter(None, dims)) for dims in (site.dims(0), results))
    return terms > _LONG_SUM * sums


@pattern(
    Pattern.LONG_INTEGER_PRODUCTS,
    "ConvInteger MatMulInteger",
    f"with sums of up to {_EXACT_PRODUCTS} products",
)
def _long_integer_products(site: PatternSite) -> bool:
    """A result that is only cast to float is rounded anyway."""
    [result] = site.node.outputs
    casts = [n.op_type == "Cast" and n.outputs[0].dtype == FLOAT for n in result.consumers()]
    if all(casts) and not result.is_graph_output():
        return False
    dims = site.dims(1)[1:] if site.node.op_type == "ConvInteger" else site.dims(1)[-2:][:1]
    return not dims or None in dims or math.prod(filter(None, dims)) > _EXACT_PRODUCTS


@pattern(
    Pattern.PARTIAL_GATHER, "GatherElements", "with indices as large as the data on the other axes"
)
def _partial_gather(site: PatternSite) -> bool:
    """Dynamic sizes are taken to be equal. A consumer may drop a Slice of the data."""
    data, axis = site.operand(0), site.node.attributes.get_int("axis", 0)
    if data is not None and (source := data.producer()) and source.op_type == "Slice":
        return True
    pairs = enumerate(zip(site.dims(0), site.dims(1), strict=False))
    return any(a != b for number, (a, b) in pairs if number != axis % len(site.dims(0)))


@pattern(Pattern.PARTIAL_SORT, "TopK", "of a whole axis")
def _partial_sort(site: PatternSite) -> bool:
    count, dims = site.constant(1), site.dims(0)
    if count is None or not dims:
        return bool(dims)
    return bool(count.tolist() != [site.size_on_axis(dims, -1)])


@pattern(Pattern.ZERO_COUNT, "TopK", "with a K that cannot be 0")
def _zero_count(site: PatternSite) -> bool:
    count = site.constant(1)
    return site.operand(1) is not None and (count is None or not count.all())


@pattern(Pattern.LEADING_AXIS, "TopK", "along the last axis")
def _leading_axis(site: PatternSite) -> bool:
    return site.node.attributes.get_int("axis", -1) not in (-1, len(site.dims(0)) - 1)


@pattern(
    Pattern.DYNAMIC_WEIGHTS,
    "Conv ConvInteger ConvTranspose DeformConv GRU LSTM RNN RotaryEmbedding",
    "with weights of static shapes",
)
def _dynamic_weights(site: PatternSite) -> bool:
    if "Conv" in site.node.op_type:
        return None in (site.dims(1) or [None])
    if site.node.op_type == "RotaryEmbedding":
        return any(None in (site.dims(index) or [None])[-1:] for index in (1, 2))
    return any(None in site.dims(index) for index in (1, 2, 3, 7))


@pattern(Pattern.STRETCHED_INPUT, BROADCASTING, "if no dynamic size of an input is broadcast")
def _stretched_input(site: PatternSite) -> bool:
    for index, x in enumerate(site.node.inputs):
        if any(value.is_graph_input() for value in behind(filter(None, [x]), _is_identity)):
            result = sizes_of(site.facts).dims(site.node.outputs[0])
            pairs = zip(reversed(site.dims(index)), reversed(result), strict=False)
            if any(own is None and size not in (None, 1) for own, size in pairs):
                return True
    return False


def _is_identity(node: ir.Node) -> bool:
    return node.op_type == "Identity"


@pattern(Pattern.UNIT_AXIS, "CumSum", "along an axis of more than one element")
def _unit_axis(site: PatternSite) -> bool:
    """A consumer may find that a size is 1 where we cannot tell."""
    dims, axis = site.dims(0), site.constant(1)
    return 1 in dims if axis is None or not dims else dims[axis.item()] in (1, None)


@pattern(Pattern.VECTOR_OPERANDS, "MatMul MatMulInteger", "on operands of rank 2 or more")
def _vector_operands(site: PatternSite) -> bool:
    return 1 in (len(site.dims(0)), len(site.dims(1)))


@pattern(Pattern.WIDENING_EXPONENT, "Pow", "on a base as large as its constant exponent")
def _widening_exponent(site: PatternSite) -> bool:
    base, exponent = site.operand(0), site.constant(1)
    if base is None or exponent is None or (dims := site.facts.dims(base)) is None:
        return False
    if None in dims and exponent.size == 1 and not exponent.any():
        return True
    pairs = zip(reversed(dims), reversed(exponent.shape), strict=False)
    return exponent.ndim > len(dims) or any(a == 1 != b for a, b in pairs)


@pattern(Pattern.MANY_OPERANDS, "Max Min Sum", "on two operands at most")
def _many_operands(site: PatternSite) -> bool:
    return len(site.node.inputs) > 2


@pattern(Pattern.PARTIAL_BLOCKS, "DequantizeLinear QuantizeLinear", "on whole, static blocks")
def _partial_blocks(site: PatternSite) -> bool:
    dims, attributes = site.dims(0), site.node.attributes
    if not (block := attributes.get_int("block_size", 0)):
        return False
    if not dims or None in dims or None in site.dims(1):
        return True
    return bool((dims[attributes.get_int("axis", 1) % len(dims)] or 0) % block)
