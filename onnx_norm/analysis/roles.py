"""Telling a number from an index, a mask or a length, which nobody makes large."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from lowering.common.dtypes import BOOL, FLOAT, FLOATS, INT32, INT64, UINT64, element_type
from lowering.common.graphs import subgraphs
from lowering.common.intervals import Interval
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.data_values import DataValues
from onnx_norm.analysis.dataflow import reads_elements
from onnx_norm.analysis.facts import Facts
from onnx_norm.analysis.flow import across_subgraphs
from onnx_norm.analysis.scopes import Scopes
from onnx_norm.types.semantics import Semantics, semantics
from onnx_norm.types.signature import TypeSignature

# A product with a mask looks like one with a number. Only the names that frameworks give to
# these inputs tell them apart. A word alone does not: a `content_length` may be any number.
_MASK_NAME = re.compile(r"(.*_)?(attention|attn|input|pad|padding|pixel|src|tgt)_?masks?|masks?")
_POSITION_NAME = re.compile(
    r"(.*_)?(position_?ids|cache_position|(input|start)_pos|timesteps?)|positions"
    r"|(.*_)?((cache|input|kv|past|seq|sequence)_?len(gth)?s?|seqlens_k)|lengths"
)
# In the metadata of the nodes that guard an input, which was found to be no number. A second run
# could not tell that again, since rewrites blur its uses.
NO_NUMBER = "onnx_norm.no_number"
# The least magnitude that int32 lacks. A float holds it exactly.
PAST_INT32 = 2.0**31
# An exponent is divided by this to tell its size exactly, in float and with no 64-bit constant.
HIGH_BITS = 2**30
# How a rewritten Pow finds whether its exponent is odd: the second operand, by operator.
_PARITY_TESTS = {"BitwiseAnd": 1, "Div": HIGH_BITS, "Mod": 2}
# A large operand gives a large result, which is no valid index. Mod or Clip would make it one.
_GROWING = frozenset(
    {"Abs", "Add", "CumSum", "Max", "Mul", "Neg", "Range", "ReduceMax", "ReduceSum", "Sub", "Sum"}
)
_COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_COMBINING = frozenset({"Add", "Div", "Mul", "Sub", "Sum"})
# Indices that may also be floats or bools, by operator.
_LOOSE_INDICES = {"Attention": (3,), "OneHot": (0, 1)}
# Operands for which no value is too large, so that callers pass INT64_MAX for "no limit".
_UNBOUNDED = {
    "Clip": (0, 1, 2), "Loop": (0,), "Max": (0, 1), "Min": (0, 1), "OneHot": (0,),
    "Slice": (1, 2, 4), "Trilu": (1,),
}  # fmt: skip


class _Trace(NamedTuple):
    """A value that a followed one has reached."""

    value: ir.Value
    # Whether what is followed is known to be a mask, a position or a length.
    has_role: bool
    # Whether other data has been added to it, as scores are to a mask.
    is_added: bool = False


class Roles:
    """Follows a value forwards, to see whether it reaches a result as a number."""

    def __init__(
        self, facts: Facts, scopes: Scopes, signature: Callable[[ir.Node], TypeSignature | None]
    ) -> None:
        self._facts, self._scopes, self._signature = facts, scopes, signature
        self._data = DataValues()
        self._harmless = set[_Trace]()

    def is_number(self, port: ir.Value) -> bool:
        """For an input of the model."""
        if port.uses() and all(NO_NUMBER in node.metadata_props for node in port.consumers()):
            return False
        has_role = _is_named(port, _MASK_NAME) or _is_named(port, _POSITION_NAME)
        return self._escapes([_Trace(port, has_role)])

    def rests_on_its_name(self, port: ir.Value) -> bool:
        """Whether only its name says that an input, which is no number, is small."""
        if not _is_named(port, _POSITION_NAME):
            return _is_named(port, _MASK_NAME)
        found = [_Trace(port, has_role=False)]
        seen = set(found)
        for trace in found:
            for following in self._next(trace, skips_limits=True):
                if following is None:
                    return True
                if following not in seen:
                    seen.add(following)
                    found.append(following)
        return False

    def gives_a_number(self, node: ir.Node) -> bool:
        """For a node that computes with sizes."""
        return self._escapes(_Trace(value, True) for value in node.outputs)

    def may_be_unbounded(self, port: ir.Value) -> bool:
        """Whether an input is valid however large it is, as a Slice's end or a tested id is."""
        found = [] if _is_named(port, _MASK_NAME) else [_Trace(port, has_role=False)]
        seen = set(found)
        for trace in found:
            if any(self._takes_any_size(*use) for use in trace.value.uses()):
                return True
            for following in filter(None, self._next(trace)):
                is_integer = element_type(following.value) in (INT64, UINT64)
                # A difference of two large inputs may be small.
                if is_integer and not following.is_added and following not in seen:
                    seen.add(following)
                    found.append(following)
        return False

    def is_saturated(self, port: ir.Value) -> bool:
        """Whether the model itself tests the input for values past int32."""
        return any(self._tests_for_int32(y) for x in port.consumers() for y in x.successors())

    def is_exponent(self, value: ir.Value) -> bool:
        """Whether a value only raises floats, and so counts factors as a length counts elements."""
        uses = [self._raises(*use) for use in value.uses() if not self._tests_parity(use.node)]
        return bool(uses) and all(uses) and not value.is_graph_output()

    def _raises(self, node: ir.Node, position: int) -> bool:
        is_cast = node.op_type == "Cast" and self.is_exponent(node.outputs[0])
        is_power = (node.op_type, position) == ("Pow", 1)
        return (is_cast or is_power) and element_type(node.outputs[0]) in FLOATS

    def _tests_parity(self, node: ir.Node) -> bool:
        operand = _PARITY_TESTS.get(node.op_type)
        return operand is not None and self._facts.scalar(node.inputs[1]) == operand

    def _takes_any_size(self, node: ir.Node, position: int) -> bool:
        if node.op_type in ("Cast", *_COMPARISONS):
            return element_type(node.outputs[0]) == BOOL
        return position in _UNBOUNDED.get(node.op_type, ())

    def _tests_for_int32(self, node: ir.Node) -> bool:
        """As in `Less(Cast(input), 2^31)`, in float."""
        if node.op_type != "Less" or element_type(node.inputs[0]) != FLOAT:
            return False
        first, second = map(self._facts.scalar, node.inputs)
        if first != -PAST_INT32 and second != PAST_INT32:
            return False
        casts = [x for x in node.predecessors() if x.op_type == "Cast"]
        return any(x is not None and x.is_graph_input() for cast in casts for x in cast.inputs)

    def _escapes(self, starts: Iterable[_Trace]) -> bool:
        pending = list(starts)
        seen = set(pending)
        while pending:
            for following in self._next(pending.pop()):
                if following is None:
                    return True
                if following not in seen and following not in self._harmless:
                    seen.add(following)
                    pending.append(following)
        self._harmless |= seen
        return False

    def _next(self, trace: _Trace, *, skips_limits: bool = False) -> Iterator[_Trace | None]:
        """None stands for a use as a number. A limit is a use for which no value is too large."""
        value = trace.value
        if value.is_graph_output() and self._is_outermost(value.graph):
            yield None
        yield from (trace._replace(value=y) for y in across_subgraphs(value, self._scopes))
        for node, position in value.uses():
            if node.op_type == "Loop" or self._ends_well(trace, node, position):
                continue
            if skips_limits and node.op_type != "Max" and self._takes_any_size(node, position):
                continue
            if self._passes(trace, node, position):
                is_added = trace.is_added or self._meets_data(node, position)
                has_role = trace.has_role or element_type(value) == BOOL
                yield from (_Trace(y, has_role, is_added) for y in node.outputs)
            else:
                yield None

    def _is_outermost(self, graph: ir.Graph | None) -> bool:
        return graph is None or self._scopes.owner(graph) is None

    def _ends_well(self, trace: _Trace, node: ir.Node, position: int) -> bool:
        if not reads_elements(node) or node.op_type == "IsNaN" or self._is_index(node, position):
            return True
        if self._guards_an_index(node, trace.value) or self._tests_for_int32(node):
            return True
        if element_type(trace.value) == BOOL:  # It is a mask once it acts on something else.
            return not (node.op_type in ("Cast", "Concat", "Not") or has_trait(node, Trait.SELECTS))
        if node.op_type == "Softmax":
            return trace.is_added
        is_angle = node.op_type in ("Cos", "Sin")
        return trace.has_role and (is_angle or self._meets_data(node, position))

    def _passes(self, trace: _Trace, node: ir.Node, position: int) -> bool:
        if node.domain or any(subgraphs(node)):
            return False
        if trace.has_role or element_type(trace.value) == BOOL:
            return True
        if node.op_type in _COMPARISONS:
            return self._makes_a_mask(node, node.inputs[1 - position])
        if node.op_type == "Cast":  # Arithmetic on floats can scale a large number down.
            is_scaled = element_type(trace.value) in FLOATS and trace.value.producer() is not None
            return not is_scaled or element_type(node.outputs[0]) in (BOOL, *FLOATS)
        if node.op_type == "Mul" and element_type(trace.value) in FLOATS and not trace.is_added:
            return self._enlarges(node.inputs[1 - position])  # A mask is never scaled down.
        return node.op_type in _GROWING or semantics(node) is Semantics.DATA_MOVEMENT

    def _enlarges(self, factor: ir.Value | None) -> bool:
        array = None if factor is None else self._facts.constant(factor)
        return array is not None and bool((abs(array) >= 1).all())

    def _is_index(self, node: ir.Node, position: int) -> bool:
        if position in _LOOSE_INDICES.get(node.op_type, ()):
            return True
        if (node.domain, node.op_type, position) == ("", "Range", 1):
            return self._facts.scalar(node.inputs[2]) in (1, -1)
        signature = self._signature(node)
        if signature is None or not signature.inputs:
            return False
        return signature.allowed[signature.input_variable(position)] <= {INT32, INT64}

    def _guards_an_index(self, node: ir.Node, index: ir.Value) -> bool:
        """As in `j = Min(Max(i, -size), size - 1)` and `Equal(i, j)`, around a look-up."""
        if node.op_type == "Equal":
            clamps = (x for x in index.consumers() if self._clamps_an_index(x))
            return any(node.inputs[1] in y.outputs for x in clamps for y in x.successors())
        return self._clamps_an_index(node)

    def _clamps_an_index(self, node: ir.Node) -> bool:
        if node.op_type != "Max" or len(node.inputs) != 2 or node.outputs[0].is_graph_output():
            return False
        least = self._facts.scalar(node.inputs[1])
        return least is not None and all(
            upper.op_type == "Min" and self._facts.scalar(upper.inputs[-1]) == -1 - least.item()
            for upper in node.successors()
        )

    def _meets_data(self, node: ir.Node, position: int) -> bool:
        own = node.inputs[position]
        others = (x for x in node.inputs if x is not None and x is not own)
        return node.op_type in _COMBINING and any(x in self._data for x in others)

    def _makes_a_mask(self, node: ir.Node, other: ir.Value | None) -> bool:
        """By a test for 0 or 1, or by a comparison with the positions along an axis."""
        assert other is not None
        if (array := self._facts.constant(other)) is None:
            return other not in self._data or _counts(other)
        if array.size > 1 and Interval.of_array(array) <= Interval(0, array.size):
            return True
        if node.op_type == "Less" and other is node.inputs[1] and not array.any():
            return _wraps_an_index(node)
        return node.op_type == "Equal" and Interval.of_array(array) <= Interval(0, 1)


def _is_named(port: ir.Value, names: re.Pattern[str]) -> bool:
    return bool(names.fullmatch(re.sub("(?<=[a-z])(?=[A-Z])", "_", str(port.name)).lower()))


def _wraps_an_index(less: ir.Node) -> bool:
    """As in `Where(i < 0, i + size, i)`, where `i` is followed further."""
    readers = less.outputs[0].consumers()
    return all(node.op_type == "Where" and node.inputs[2] is less.inputs[0] for node in readers)


def _counts(value: ir.Value | None) -> bool:
    """Whether it is a Range, perhaps in another shape or type."""
    while value is not None and (node := value.producer()) is not None:
        if node.op_type != "Cast" and not has_trait(node, Trait.LAYOUT):
            return node.op_type == "Range"
        value = node.inputs[0]
    return False
