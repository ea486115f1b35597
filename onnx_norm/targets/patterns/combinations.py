"""Pairs of nodes that a compiler combines into one, without the checks that this would need."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import onnx_ir as ir

from lowering.common.dtypes import BOOL, INT64, INTEGERS, element_type
from onnx_norm.analysis.symbolic import sizes_of
from onnx_norm.targets.patterns.registry import Pattern, PatternSite, pattern
from onnx_norm.targets.patterns.values import data_values

_TAKES_A_BIAS = ("Conv", "Gemm", "LayerNormalization", "MatMul")


def miscombined_operands(site: PatternSite) -> list[int]:
    """Returns the positions of the operands whose nodes must be kept apart from this one."""
    if site.node.op_type == "Conv":
        return [0] if _has_grouped_sibling(site) else []
    test = _TESTS[site.node.op_type]
    return [
        index
        for index, x in enumerate(site.node.inputs)
        if (source := _source(x, site)) is not None and test(site, index, source)
    ]


def _source(value: ir.Value | None, site: PatternSite) -> ir.Node | None:
    """Returns the node that computes it, past those that a compiler drops."""
    origin = _origin(value, site)
    return None if origin is None else origin.producer()


def _origin(value: ir.Value | None, site: PatternSite) -> ir.Value | None:
    while value is not None and (node := value.producer()) and _is_dropped(node, site):
        value = node.inputs[0]
    return value


def _is_dropped(node: ir.Node, site: PatternSite) -> bool:
    if node.op_type not in ("Cast", "Reshape"):
        return node.op_type in ("Dropout", "Identity")
    x, y = node.inputs[0], node.outputs[0]
    keeps_type = element_type(x) == element_type(y)
    return keeps_type and (node.op_type == "Cast" or _shape(x, site) == _shape(y, site))


def _has_grouped_sibling(site: PatternSite) -> bool:
    """Convolutions of one tensor become one, whose filters then fall into other groups."""
    groups, pending = site.node.attributes.get_int("group", 1), [_origin(site.operand(0), site)]
    while groups > 1 and pending:
        value = pending.pop()
        for reader, _ in value.uses() if value else ():
            if _is_dropped(reader, site):
                pending.append(reader.outputs[0])
            elif reader.op_type == "Conv" and reader is not site.node:
                if reader.attributes.get_int("group", 1) == groups:
                    return True
    return False


def _shape(value: ir.Value | None, site: PatternSite) -> object:
    return sizes_of(site.facts).shape(value)


def _sources(node: ir.Node, op_types: str, site: PatternSite) -> list[ir.Node]:
    found = (_source(x, site) for x in node.inputs)
    return [each for each in found if each is not None and each.op_type in op_types.split()]


def _widens_a_scalar(site: PatternSite, source: ir.Node) -> bool:
    """Arithmetic with one number is moved ahead of a Reshape, whose rank the result keeps."""
    ranks = (site.facts.rank(node.outputs[0]) for node in (source, site.node))
    return source.op_type == "Reshape" and [*ranks] == [0, 1]


def _sum(site: PatternSite, index: int, source: ir.Node) -> bool:
    """The other operand becomes a bias, even if it is the larger, or a Conv's has one element."""
    if source.op_type in ("Add", "Sub") and any(
        x is not None and site.facts.is_constant(x) for x in source.inputs
    ):
        source = next(iter(_sources(source, " ".join(_TAKES_A_BIAS), site)), source)
    y = source.outputs[0]
    if source.op_type not in _TAKES_A_BIAS:
        return _widens_a_scalar(site, source)
    if source.op_type == "MatMul" and site.facts.rank(y) != 2:
        return False
    if source.op_type == "Conv":
        bias, dims = site.dims(1 - index), site.facts.dims(y) or []
        return len(bias) == len(dims) - 1 and {*bias[1:]} == {1} and bias[0] != dims[1]
    return _shape(y, site) != _shape(site.node.outputs[0], site)


def _scaling(site: PatternSite, index: int, source: ir.Node) -> bool:
    """One number goes into a product's weights, be they integers, or the product read twice."""
    if source.op_type != "MatMul":
        return _widens_a_scalar(site, source)
    y, factor = source.outputs[0], site.operand(1 - index)
    if factor is None or site.dims(1 - index) not in ([], [1]) or not _is_fixed(factor, site):
        return False
    truncates = site.node.op_type == "Div" and element_type(y) in INTEGERS
    return truncates or len(y.uses()) + y.is_graph_output() > 1


def _quotient(site: PatternSite, index: int, source: ir.Node) -> bool:
    """Before two products, a quotient by a root is taken to have a list as its dividend."""
    if index == 0 or source.op_type != "Sqrt":
        return index == 0 and _scaling(site, index, source)
    is_a_list = len(dims := site.dims(0)) <= 1 and None not in dims
    return not is_a_list and any(
        first.op_type == "Pow" or _products(first) for first in _products(site.node)
    )


def _products(node: ir.Node) -> list[ir.Node]:
    """Returns the readers that are a Mul, or become one."""
    found = []
    for reader in node.outputs[0].consumers():
        if reader.op_type in ("Mul", "Pow"):
            found.append(reader)
        elif reader.op_type in ("Cast", "Dropout", "Identity", "Reshape"):
            found += _products(reader)
    return found


def _is_fixed(value: ir.Value, site: PatternSite) -> bool:
    """It may be, once the compiler has folded arithmetic on shapes."""
    return value not in data_values(site.facts)


def _root(site: PatternSite, index: int, source: ir.Node) -> bool:
    """A spelled-out normalization becomes one node, with the default epsilon."""
    means = _sources(source, "ReduceMean", site) if source.op_type == "Add" else []
    return any(len(mean.inputs) == 1 and _sources(mean, "Mul Pow", site) for mean in means)


def _comparison(site: PatternSite, index: int, source: ir.Node) -> bool:
    """Casts of both operands that keep their width are dropped."""
    casts = _sources(site.node, "Cast", site)
    ends = [element_type(x) for cast in casts for x in (*cast.inputs, *cast.outputs)]
    return index == 0 and len(casts) == 2 and len({t and t.bitwidth for t in ends}) == 1


def _clip(site: PatternSite, index: int, source: ir.Node) -> bool:
    """Two ranges become the part that they share, though there may be none."""
    return index == 0 and source.op_type == "Clip"


def _choice(site: PatternSite, index: int, source: ir.Node) -> bool:
    """A test of a shape is settled as if it were PyTorch's test for -1 in an `expand`."""
    if index or source.op_type != "Equal" or not _sources(source, "Concat Shape", site):
        return False
    lists = [*source.inputs, *site.node.inputs[1:]]
    dims = {str(x and site.facts.dims(x)) for x in lists}
    if element_type(lists[0]) != INT64 or len(site.dims(0)) != 1:
        return False
    tested = sizes_of(site.facts).elements(lists[1])
    return len(dims) > 1 or {*(tested or ())} != {-1} or lists[0] is not lists[3]


def _cast(site: PatternSite, index: int, source: ir.Node) -> bool:
    """A Cast moves ahead of a Concat, where its folding stops at a constant bool."""
    joins = [source] if source.op_type == "Concat" else []
    joins += _sources(source, "Concat", site) if source.op_type == "Slice" else []
    is_of_bools = element_type(site.operand(0)) == BOOL
    return is_of_bools and any(x and _is_fixed(x, site) for join in joins for x in join.inputs)


def _transpose(site: PatternSite, index: int, source: ir.Node) -> bool:
    """A node between two Transposes gets its operand's type. A Concat is joined with its Shape."""
    if source.op_type == "Concat":
        readers = {node.op_type for node in source.outputs[0].consumers()}
        return readers == {"Shape", "Transpose"} and not source.outputs[0].is_graph_output()
    return source.op_type in ("Cast", "IsNaN") and bool(_sources(source, "Transpose", site))


_TESTS: Mapping[str, Callable[[PatternSite, int, ir.Node], bool]] = {
    **dict.fromkeys(["Add", "Sub", "Sum"], _sum),
    "Cast": _cast,
    "Clip": _clip,
    "Div": _quotient,
    "Less": _comparison,
    "Mul": _scaling,
    "Sqrt": _root,
    "Transpose": _transpose,
    "Where": _choice,
}


@pattern(
    Pattern.MISCOMBINED,
    " ".join(["Conv", *_TESTS]),
    "if it is not combined with the node before it",
)
def _miscombined(site: PatternSite) -> bool:
    return bool(miscombined_operands(site))
