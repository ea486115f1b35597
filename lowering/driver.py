"""The graph walk: scopes, locations, finding each node's rule, and checking its results."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from lowering.common import schemas
from lowering.common.dtypes import FLOAT, UINT32
from lowering.common.errors import BranchesDiffer, Failure, Invalid, NotLowered, Unsupported
from lowering.common.graphs import (
    IS_STATE,
    all_graphs,
    defined_values,
    label,
    resolved_attributes,
    subgraphs,
)
from lowering.common.traits import Trait, has_trait
from lowering.core import limits
from lowering.core.builder import Builder
from lowering.core.containers import Value
from lowering.core.registry import Registry, Rule, Site, Stream, Subgraph, qualified_name
from lowering.core.sizes import Dim
from lowering.core.steps import Frame, Step, live_nodes, steps_of
from lowering.core.tensor import Tensor
from lowering.ops import SHARED
from lowering.ops.branches import Fork
from lowering.ops.broadcasts import with_plain_path
from lowering.ops.control import as_declared
from lowering.ops.lengths import with_static_lengths
from lowering.ops.noise import next_state


class _Blocked(Exception):
    """An operand is missing because of a failure that is already recorded."""


def lower(model: ir.Model, builder: Builder, rules: Registry = SHARED) -> Any:
    """The model as an MLIR module, or `NotLowered` with every node that stands in the way."""
    limits.check_calls(model)
    return _Driver(model, builder, rules).run()


class _Driver:
    def __init__(self, model: ir.Model, builder: Builder, rules: Registry) -> None:
        self._model = model
        self.builder = builder
        self._rules = rules
        self._failures: dict[tuple[str, str], Failure] = {}
        self._repeated_nodes = self.copied_nodes = 0
        self.failed_else: set[ir.Node] = set()
        # ONNX's checker does not vouch for the ranks in a branch, or for those after it.
        self._checks_ranks = any(n.op_type == "If" for graph in all_graphs(model) for n in graph)
        self._state: Tensor | None = None
        # The number of each node that has drawn, by its callers and itself.
        self._streams: dict[tuple[ir.Node, ...], int] = {}

    def run(self) -> Any:
        graph = self._model.graph
        frame = Frame(self._model.opset_imports)
        inputs = [
            value for value in graph.inputs if not value.is_initializer() and self._takes(value)
        ]
        state = _state_port(self._model)
        inputs += [state] if state else []
        try:
            arguments = self.builder.begin(inputs)
            frame.values.update(zip(inputs, arguments, strict=True))
            self._state = arguments[-1] if state else None
            results = self._graph(graph, frame)
            if not self._failures:
                outputs, tensors = [*graph.outputs], _tensors(graph.outputs, _present(results))
                if state and self._streams:
                    outputs.append(state)
                    tensors.append(next_state(arguments[-1]))
                return self.builder.finish(outputs, tensors)
        except Unsupported as error:
            self._fail(Failure(None, "", str(error), kind=type(error)))
            for node in live_nodes(graph):
                self._find_missing_rules(node, frame)
        except _Blocked:
            pass
        raise NotLowered(list(self._failures.values()))

    def _takes(self, port: ir.Value) -> bool:
        """Records why an input cannot be passed. The nodes that do without it are still tried."""
        try:
            self.builder.declared(port)
        except Unsupported as error:
            self._fail(Failure(None, "", str(error), kind=type(error)))
            return False
        return True

    def _graph(self, graph: ir.Graph, frame: Frame) -> list[Value | None]:
        return self.run_steps(steps_of(graph, frame), graph.outputs, frame, is_final=True)

    def run_steps(
        self, steps: Sequence[Step], needed: Sequence[ir.Value], frame: Frame, *, is_final: bool
    ) -> list[Value | None]:
        """Returns the values that are `needed`. See `Fork` for `is_final`."""
        pending = deque(steps)
        while pending:
            with self._located(step := pending.popleft()):
                for value in step.node.outputs:  # A step may be lowered again, and then fail.
                    frame.values.pop(value, None)
                if step.is_if:
                    condition = self._operand(step.node.inputs[0], frame)
                    assert isinstance(condition, Tensor)
                    Fork(self, step, condition, pending, needed, is_final=is_final).lower()
                else:
                    self._step(step)
        return [self._operand(value, frame) for value in needed]

    @contextlib.contextmanager
    def _located(self, step: Step) -> Iterator[None]:
        """What is emitted inside is this step's, and so is a failure."""
        node, frame, _ = step
        outer = self.builder.at(path := frame.path_of(node))
        if not frame.is_expansion:
            self.builder.enter(node)
        try:
            yield
        except _Blocked:
            self._find_missing_rules(node, frame)
        except (Unsupported, ZeroDivisionError) as error:
            if isinstance(error, BranchesDiffer) and frame.caught:
                raise
            if frame.is_expansion:
                raise type(error)(f"{node.op_type} in its definition: {error}") from error
            if isinstance(error, frame.caught):
                raise type(error)(f"{label(node)}: {error}") from error
            self._fail(Failure(node, path, str(error), self._is_known(node, frame), type(error)))
            self._find_missing_rules(node, frame)
        finally:
            self.builder.at(outer)

    def _step(self, step: Step) -> None:
        node, frame, branch = step
        results: Sequence[Value | None]
        if branch is None:
            results = self._node(node, frame)
        else:
            given = [self._operand(value, frame) for value in branch.outputs]
            results = as_declared(given, branch.outputs, self.builder)
        for index, value in enumerate(node.outputs):
            if value.uses() or value.is_graph_output():
                if index >= len(results) or (result := results[index]) is None:
                    raise Unsupported(f"result {index} is not supported")
                self.define(value, result, frame)

    def define(self, value: ir.Value, result: Value, frame: Frame) -> None:
        if isinstance(result, Tensor):
            _check_result(value, result)
            result = self.builder.bind(value, result)
        frame.values[value] = result

    def _node(self, node: ir.Node, frame: Frame) -> Sequence[Value | None]:
        if not self._is_known(node, frame):
            raise Unsupported(_no_rule(node))
        operands = [self._operand(value, frame) for value in node.inputs]
        attributes = resolved_attributes(node, frame.attributes)
        if (function := self._model.functions.get(node.op_identifier())) is not None:
            inner = frame.inside(f"{label(node)} > {function.name}", callers=(*frame.callers, node))
            return self._call(function, operands, {**function.attributes, **attributes}, inner)
        if self._checks_ranks:
            _check_ranks(node, frame.opset(node), attributes, operands)
        if (rule := self._rule(node, frame)) is not None:
            return with_plain_path(
                node,
                with_static_lengths(node, operands),
                lambda given: self._apply(rule, node, given, attributes, frame),
            )
        return self._expand(node, operands, attributes, frame)

    def _apply(
        self,
        rule: Rule,
        node: ir.Node,
        operands: Sequence[Value | None],
        attributes: Mapping[str, ir.Attr],
        frame: Frame,
    ) -> Sequence[Value | None]:
        def plain(given: Mapping[str, ir.Attr]) -> dict[str, Any]:
            return {name: self._attribute(node, a, frame) for name, a in given.items()}

        given = [x.widened() if rule.widen and isinstance(x, Tensor) else x for x in operands]
        defaults = plain(schemas.defaults(node.op_type, frame.opset(node), node.domain))
        stream = functools.partial(self._stream, node, frame)
        site = Site(self.builder, _result_count(node), stream)
        returned = rule(given, plain(attributes), defaults, site)
        results = [returned] if isinstance(returned, Value) else list(returned)
        for index, result in enumerate(results if rule.widen else ()):
            source = _typing_operand(node, frame.opset(node), index)
            like = None if source is None else operands[source]
            if isinstance(result, Tensor) and result.dtype == FLOAT and isinstance(like, Tensor):
                results[index] = result.cast(like.dtype)
        return results

    def _stream(self, node: ir.Node, frame: Frame) -> Stream:
        assert self._state is not None, f"{node.op_type} lacks Trait.RANDOM"
        number = self._streams.setdefault((*frame.callers, node), len(self._streams))
        return Stream(self._state, number, frame.iterations)

    def _expand(
        self,
        node: ir.Node,
        operands: Sequence[Value | None],
        attributes: Mapping[str, ir.Attr],
        frame: Frame,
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
        inner = dataclasses.replace(frame, path=frame.path_of(node), is_expansion=True)
        return self._call(function, operands, attributes, inner)

    def _call(
        self,
        function: ir.Function,
        operands: Sequence[Value | None],
        attributes: Mapping[str, ir.Attr],
        frame: Frame,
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
        frame: Frame,
        *arguments: Any,
        iteration: Sequence[Dim],
    ) -> list[Value]:
        frame = dataclasses.replace(frame, iterations=(*frame.iterations, *iteration))
        if len(arguments) != len(graph.inputs):
            raise Unsupported(f"a subgraph has {len(graph.inputs)} inputs, not {len(arguments)}")
        frame.values.update(zip(graph.inputs, arguments, strict=True))
        if owner.op_type == "Loop":
            # As in ONNX Runtime, the iteration number and the condition may be declared as vectors.
            for value, scalar in zip(graph.inputs[:2], arguments[:2], strict=True):
                is_vector = value.shape is not None and len(value.shape) > 0
                frame.values[value] = scalar.reshape([1] if is_vector else [])
        try:
            return _present(self._graph(graph, frame))
        except Invalid as error:  # A body may never run, so this rules out no branch around it.
            raise Unsupported(str(error)) from error

    def _repeated(
        self,
        owner: ir.Node,
        graph: ir.Graph,
        frame: Frame,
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

    def _operand(self, value: ir.Value | None, frame: Frame) -> Value | None:
        if value is None:
            return None
        if value not in frame.values:
            if value.producer() is not None or value.const_value is None:
                raise _Blocked
            frame.values[value] = self.builder.stored(value.const_value)
        return frame.values[value]

    def _attribute(self, node: ir.Node, attribute: ir.Attr, frame: Frame) -> Any:
        if attribute.type == ir.AttributeType.GRAPH:
            inner = frame.inside(f"{label(node)} > {attribute.name}")
            lower = functools.partial(self._subgraph, node, attribute.value, inner)
            repeated = functools.partial(
                self._repeated, node, attribute.value, inner, itertools.count()
            )
            return Subgraph(attribute.value, lower, repeated)
        if attribute.type == ir.AttributeType.TENSOR:
            return self.builder.stored(attribute.value)
        return attribute.value

    def _rule(self, node: ir.Node, frame: Frame) -> Rule | None:
        return self._rules.find(node.op_type, frame.opset(node), node.domain)

    def _is_known(self, node: ir.Node, frame: Frame) -> bool:
        if node.op_identifier() in self._model.functions or self._rule(node, frame):
            return True
        return not node.domain and schemas.has_body(node.op_type, frame.opset(node))

    def _find_missing_rules(self, node: ir.Node, frame: Frame) -> None:
        """Look at a node that cannot be tried, so that one run names every unsupported operator."""
        if not self._is_known(node, frame):
            self._fail(Failure(node, frame.path + label(node), _no_rule(node), has_rule=False))
        inner = dict(subgraphs(node))
        if (function := self._model.functions.get(node.op_identifier())) is not None:
            inner[function.name] = function.graph
        for step, graph in inner.items():
            for nested in live_nodes(graph):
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


def _typing_operand(node: ir.Node, opset: int, result: int) -> int | None:
    """Returns the operand whose type a result has. With no schema to say, it is the first."""
    return 0 if node.domain else schemas.operand_typing_result(node.op_type, opset, result)


def _result_count(node: ir.Node) -> int:
    """Trailing results with an empty name are absent."""
    return max((n for n, value in enumerate(node.outputs, 1) if value.name != ""), default=0)


def _check_ranks(
    node: ir.Node, opset: int, attributes: Mapping[str, ir.Attr], operands: Sequence[Value | None]
) -> None:
    if (
        node.domain
        or any(subgraphs(node))
        or not all(isinstance(x, Tensor | None) for x in operands)
    ):
        return
    types = [(x.dtype, x.rank) if isinstance(x, Tensor) else None for x in operands]
    if not schemas.takes_ranks(node, opset, attributes, types):
        raise Invalid(f"{node.op_type} does not take operands of these ranks")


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
