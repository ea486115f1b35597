"""The graph walk: scopes, locations, finding each node's rule, and checking its results."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from lowering.common import schemas
from lowering.common.dtypes import FLOAT, UINT32
from lowering.common.errors import Failure, NotLowered, Unsupported
from lowering.common.graphs import (
    IS_STATE,
    all_graphs,
    defined_values,
    label,
    read_by,
    resolved_attributes,
    subgraphs,
)
from lowering.common.traits import Trait, has_trait
from lowering.core import limits
from lowering.core.builder import Builder
from lowering.core.containers import Value
from lowering.core.registry import Registry, Rule, Site, Stream, Subgraph, qualified_name
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor
from lowering.ops import SHARED
from lowering.ops.noise import next_state


class _Blocked(Exception):
    """An operand is missing because of a failure that is already recorded."""


@dataclass(frozen=True)
class _Frame:
    """One graph or function body being lowered."""

    # The version of each domain.
    opsets: Mapping[str, int]
    path: str = ""
    values: dict[ir.Value, Value | None] = field(default_factory=dict)
    attributes: Mapping[str, ir.Attr] = field(default_factory=dict)
    # In ONNX's own body for an operator, whose nodes mean nothing to the user.
    is_expansion: bool = False
    # The function calls and the iterations that lead here, outermost first.
    callers: tuple[ir.Node, ...] = ()
    iterations: tuple[Dim, ...] = ()

    def opset(self, node: ir.Node) -> int:
        return self.opsets.get(node.domain, 0)

    def inside(self, step: str, **changes: Any) -> _Frame:
        path = self.path if self.is_expansion else f"{self.path}{step} > "
        return dataclasses.replace(self, **{"path": path, **changes})


def lower(model: ir.Model, builder: Builder, rules: Registry = SHARED) -> Any:
    """The model as an MLIR module, or `NotLowered` with every node that stands in the way."""
    limits.check_calls(model)
    return _Driver(model, builder, rules).run()


class _Driver:
    def __init__(self, model: ir.Model, builder: Builder, rules: Registry) -> None:
        self._model = model
        self._builder = builder
        self._rules = rules
        self._failures: dict[tuple[str, str], Failure] = {}
        self._repeated_nodes = 0
        self._state: Tensor | None = None
        # The number of each node that has drawn, by its callers and itself.
        self._streams: dict[tuple[ir.Node, ...], int] = {}

    def run(self) -> Any:
        graph = self._model.graph
        frame = _Frame(self._model.opset_imports)
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        state = _state_port(self._model)
        inputs += [state] if state else []
        try:
            arguments = self._builder.begin(inputs)
            frame.values.update(zip(inputs, arguments, strict=True))
            self._state = arguments[-1] if state else None
            results = self._graph(graph, frame)
            if not self._failures:
                outputs, tensors = [*graph.outputs], _tensors(graph.outputs, _present(results))
                if state and self._streams:
                    outputs.append(state)
                    tensors.append(next_state(arguments[-1]))
                return self._builder.finish(outputs, tensors)
        except Unsupported as error:
            self._fail(Failure(None, "", str(error), kind=type(error)))
            for node in _live_nodes(graph):
                self._find_missing_rules(node, frame)
        except _Blocked:
            pass
        raise NotLowered(list(self._failures.values()))

    def _graph(self, graph: ir.Graph, frame: _Frame) -> list[Value | None]:
        for node in _live_nodes(graph):
            path = frame.path if frame.is_expansion else frame.path + label(node)
            outer = self._builder.at(path)
            if not frame.is_expansion:
                self._builder.enter(node)
            try:
                self._node(node, frame)
            except _Blocked:
                self._find_missing_rules(node, frame)
            except (Unsupported, ZeroDivisionError) as error:
                if frame.is_expansion:
                    raise type(error)(f"{node.op_type} in its definition: {error}") from error
                has_rule = self._is_known(node, frame)
                self._fail(Failure(node, path, str(error), has_rule, type(error)))
                self._find_missing_rules(node, frame)
            finally:
                self._builder.at(outer)
        return [self._operand(value, frame) for value in graph.outputs]

    def _node(self, node: ir.Node, frame: _Frame) -> None:
        if not self._is_known(node, frame):
            raise Unsupported(_no_rule(node))
        operands = [self._operand(value, frame) for value in node.inputs]
        attributes = resolved_attributes(node, frame.attributes)
        if (function := self._model.functions.get(node.op_identifier())) is not None:
            inner = frame.inside(f"{label(node)} > {function.name}", callers=(*frame.callers, node))
            results = self._call(function, operands, {**function.attributes, **attributes}, inner)
        elif (rule := self._rule(node, frame)) is not None:
            results = self._apply(rule, node, operands, attributes, frame)
        else:
            results = self._expand(node, operands, attributes, frame)
        for index, value in enumerate(node.outputs):
            result = results[index] if index < len(results) else None
            if not value.uses() and not value.is_graph_output():
                continue
            if result is None:
                raise Unsupported(f"result {index} is not supported")
            if isinstance(result, Tensor):
                _check_result(value, result)
                result = self._builder.bind(value, result)
            frame.values[value] = result

    def _apply(
        self,
        rule: Rule,
        node: ir.Node,
        operands: Sequence[Value | None],
        attributes: Mapping[str, ir.Attr],
        frame: _Frame,
    ) -> Sequence[Value | None]:
        def plain(given: Mapping[str, ir.Attr]) -> dict[str, Any]:
            return {name: self._attribute(node, a, frame) for name, a in given.items()}

        given = [x.widened() if rule.widen and isinstance(x, Tensor) else x for x in operands]
        defaults = plain(schemas.defaults(node.op_type, frame.opset(node), node.domain))
        ranks = [None if y.shape is None else len(y.shape) for y in node.outputs]
        stream = functools.partial(self._stream, node, frame)
        site = Site(self._builder, _result_count(node), ranks, stream)
        returned = rule(given, plain(attributes), defaults, site)
        results = [returned] if isinstance(returned, Value) else list(returned)
        for index, result in enumerate(results if rule.widen else ()):
            source = _typing_operand(node, frame.opset(node), index)
            like = None if source is None else operands[source]
            if isinstance(result, Tensor) and result.dtype == FLOAT and isinstance(like, Tensor):
                results[index] = result.cast(like.dtype)
        return results

    def _stream(self, node: ir.Node, frame: _Frame) -> Stream:
        assert self._state is not None, f"{node.op_type} lacks Trait.RANDOM"
        number = self._streams.setdefault((*frame.callers, node), len(self._streams))
        return Stream(self._state, number, frame.iterations)

    def _expand(
        self,
        node: ir.Node,
        operands: Sequence[Value | None],
        attributes: Mapping[str, ir.Attr],
        frame: _Frame,
    ) -> Sequence[Value | None]:
        types = [
            (x.dtype, [d if isinstance(d, int) else None for d in x.shape])
            if isinstance(x, Tensor)
            else None
            for x in operands
        ]
        attributes = {**schemas.defaults(node.op_type, frame.opset(node)), **attributes}
        function = schemas.body(node, frame.opset(node), attributes, types)
        if function is None:
            raise Unsupported("ONNX has no definition for these attributes and types")
        path = frame.path if frame.is_expansion else frame.path + label(node)
        inner = dataclasses.replace(frame, path=path, is_expansion=True)
        return self._call(function, operands, attributes, inner)

    def _call(
        self,
        function: ir.Function,
        operands: Sequence[Value | None],
        attributes: Mapping[str, ir.Attr],
        frame: _Frame,
    ) -> Sequence[Value | None]:
        values: dict[ir.Value, Value | None] = dict.fromkeys(function.inputs)
        values.update(zip(function.inputs, operands, strict=False))
        opsets = {**frame.opsets, **function.opset_imports}
        inner = dataclasses.replace(frame, opsets=opsets, values=values, attributes=attributes)
        return self._graph(function.graph, inner)

    def _subgraph(
        self,
        owner: ir.Node,
        graph: ir.Graph,
        frame: _Frame,
        *arguments: Any,
        iteration: Sequence[Dim],
    ) -> list[Value]:
        frame = dataclasses.replace(frame, iterations=(*frame.iterations, *iteration))
        if len(arguments) != len(graph.inputs):
            raise Unsupported(f"a subgraph has {len(graph.inputs)} inputs, not {len(arguments)}")
        # A loop's body may be built twice, and must not see the values of the first time.
        for node in graph:
            for value in node.outputs:
                frame.values.pop(value, None)
        frame.values.update(zip(graph.inputs, arguments, strict=True))
        if owner.op_type == "Loop":
            # As in ONNX Runtime, the iteration number and the condition may be declared as vectors.
            for value, scalar in zip(graph.inputs[:2], arguments[:2], strict=True):
                is_vector = value.shape is not None and len(value.shape) > 0
                frame.values[value] = scalar.reshape([1] if is_vector else [])
        return _present(self._graph(graph, frame))

    def _repeated(
        self,
        owner: ir.Node,
        graph: ir.Graph,
        frame: _Frame,
        copies: Iterator[int],
        *arguments: Any,
        iteration: Sequence[Dim] = (),
    ) -> list[Value]:
        """Each of the `copies` of a body is an iteration, unless the rule numbers them itself."""
        self._repeated_nodes += 1 + sum(1 for _ in graph.all_nodes())
        if self._repeated_nodes > limits.MAX_REPEATED_NODES:
            raise Unsupported(f"written out, it is over {limits.MAX_REPEATED_NODES:,} nodes")
        return self._subgraph(
            owner, graph, frame, *arguments, iteration=iteration or [next(copies)]
        )

    def _operand(self, value: ir.Value | None, frame: _Frame) -> Value | None:
        if value is None:
            return None
        if value not in frame.values:
            if value.producer() is not None or value.const_value is None:
                raise _Blocked
            frame.values[value] = self._builder.stored(value.const_value)
        return frame.values[value]

    def _attribute(self, node: ir.Node, attribute: ir.Attr, frame: _Frame) -> Any:
        if attribute.type == ir.AttributeType.GRAPH:
            inner = frame.inside(f"{label(node)} > {attribute.name}")
            lower = functools.partial(self._subgraph, node, attribute.value, inner)
            repeated = functools.partial(
                self._repeated, node, attribute.value, inner, itertools.count()
            )
            return Subgraph(attribute.value, lower, repeated)
        if attribute.type == ir.AttributeType.TENSOR:
            return self._builder.stored(attribute.value)
        return attribute.value

    def _rule(self, node: ir.Node, frame: _Frame) -> Rule | None:
        return self._rules.find(node.op_type, frame.opset(node), node.domain)

    def _is_known(self, node: ir.Node, frame: _Frame) -> bool:
        if node.op_identifier() in self._model.functions or self._rule(node, frame):
            return True
        return not node.domain and schemas.has_body(node.op_type, frame.opset(node))

    def _find_missing_rules(self, node: ir.Node, frame: _Frame) -> None:
        """Look at a node that cannot be tried, so that one run names every unsupported operator."""
        if not self._is_known(node, frame):
            self._fail(Failure(node, frame.path + label(node), _no_rule(node), has_rule=False))
        inner = dict(subgraphs(node))
        if (function := self._model.functions.get(node.op_identifier())) is not None:
            inner[function.name] = function.graph
        for step, graph in inner.items():
            for nested in _live_nodes(graph):
                self._find_missing_rules(nested, frame.inside(f"{label(node)} > {step}"))

    def _fail(self, failure: Failure) -> None:
        self._failures.setdefault((failure.path, failure.reason), failure)


def _state_port(model: ir.Model) -> ir.Value | None:
    """The argument and result for the random state, if a node may draw. No value has its name."""
    nodes = (node for graph in all_graphs(model) for node in graph)
    if not any(has_trait(node, Trait.RANDOM) or node.op_type == "Dropout" for node in nodes):
        return None
    taken = {value.name for graph in all_graphs(model) for value in defined_values(graph)}
    name = "random_state"
    while name in taken:
        name += "_"
    port = ir.Value(name=name, shape=ir.Shape([4]), type=ir.TensorType(UINT32))
    port.meta[IS_STATE] = True
    return port


def _live_nodes(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that an output depends on."""
    needed, live = set(graph.outputs), []
    for node in reversed(graph):
        if not needed.isdisjoint(node.outputs):
            live.append(node)
            needed.update(read_by(node))
    return live[::-1]


def _typing_operand(node: ir.Node, opset: int, result: int) -> int | None:
    """Returns the operand whose type a result has. With no schema to say, it is the first."""
    return 0 if node.domain else schemas.operand_typing_result(node.op_type, opset, result)


def _result_count(node: ir.Node) -> int:
    """Trailing results with an empty name are absent."""
    return max((n for n, value in enumerate(node.outputs, 1) if value.name != ""), default=0)


def _check_result(value: ir.Value, result: Tensor) -> None:
    if isinstance(value.type, ir.TensorType) and value.dtype and value.dtype != result.dtype:
        given, declared = result.dtype.name.lower(), value.dtype.name.lower()
        raise Unsupported(f"it gives {given}, but '{value.name}' is {declared}")


def _present(tensors: Sequence[Value | None]) -> list[Value]:
    if any(tensor is None for tensor in tensors):
        raise Unsupported("a value that is needed is absent")
    return [tensor for tensor in tensors if tensor is not None]


def _tensors(outputs: Sequence[ir.Value], results: Sequence[Value]) -> list[Tensor]:
    for output, x in zip(outputs, results, strict=True):
        if not isinstance(x, Tensor):
            raise Unsupported(f"output '{output.name}' is a sequence or an optional, not a tensor")
    return [x for x in results if isinstance(x, Tensor)]


def _no_rule(node: ir.Node) -> str:
    return f"there is no lowering for {qualified_name(node.op_type, node.domain)}"
