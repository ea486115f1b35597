"""One generated node with its operands, and the nodes that differ from it in one respect."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.shape_inference import InferenceError
from onnx_ir import DataType

from lowering.common.dtypes import Array
from onnx_norm.generator import generate
from onnx_norm.generator.draft import type_code
from onnx_norm.probe.blame import Feature, described_in_full
from onnx_norm.probe.cells import model_at, signature_of, usual_type
from onnx_norm.probe.node_tests import Example, decides_a_shape
from onnx_norm.runtimes.programs import ProgramError
from onnx_norm.runtimes.supervisor import Worker
from onnx_norm.targets.uses import Use
from onnx_norm.types.signature import TypeSignature

# What takes the place of a size of 0. A size of 1 would be a special case too.
_NOT_EMPTY = 2

# What kind of thing an experiment changes, and which.
Change: TypeAlias = tuple[str, object]


class Operand(NamedTuple):
    array: Array
    # The sizes that it declares as an input of the model. None if it is stored.
    dims: tuple[int | str, ...] | None

    @property
    def is_fed(self) -> bool:
        return self.dims is not None

    def static(self) -> Operand:
        return self._replace(dims=self.array.shape if self.is_fed else None)

    def not_empty(self) -> Operand:
        shape = [size or _NOT_EMPTY for size in self.array.shape]
        # Of integers, only 0 is sure to be a valid index.
        values = np.arange(np.prod(shape, dtype=int)) % 5 * (self.array.dtype.kind == "f")
        dims = self.dims and tuple(size or _NOT_EMPTY for size in self.dims)
        return Operand(values.reshape(shape).astype(self.array.dtype), dims)


@dataclass(frozen=True, eq=False)
class Form:
    op_type: str
    opset: int
    attributes: Sequence[onnx.AttributeProto]
    # By position. An optional one may be missing.
    operands: Mapping[int, Operand]
    results: int
    # How far an integer result may be off.
    steps: int
    # ONNX Runtime, in a process of its own: an experiment can crash it.
    reference: Worker

    @functools.cached_property
    def example(self) -> Example | None:
        """With ONNX Runtime's answer. None if it is invalid, or has none."""
        names = [f"x{i}" if i in self.operands else "" for i in range(max(self.operands) + 1)]
        node = helper.make_node(self.op_type, names, [f"y{i}" for i in range(self.results)])
        node.attribute.extend(self.attributes)
        graph, feeds = helper.make_graph([node], self.op_type, [], []), {}
        for position, (array, dims) in self.operands.items():
            name = names[position]
            if dims is None:
                graph.initializer.append(numpy_helper.from_array(array, name))
            else:
                feeds[name] = array
                graph.input.append(
                    helper.make_tensor_value_info(name, type_code(array.dtype), dims)
                )
        model = model_at(graph, self.opset)
        try:
            onnx.checker.check_model(model, full_check=True)
            expected = _values_of(node.output, model, feeds, self.reference)
        except (ProgramError, onnx.checker.ValidationError, InferenceError):
            return None
        model.graph.output.extend(
            helper.make_tensor_value_info(name, type_code(y.dtype), [None] * y.ndim)
            for name, y in zip(node.output, expected, strict=True)
        )
        return Example(model, feeds, expected)

    @property
    def use(self) -> Use:
        return self._described[0]

    @property
    def features(self) -> frozenset[Feature]:
        return self._described[1]

    @functools.cached_property
    def _described(self) -> tuple[Use, frozenset[Feature]]:
        assert self.example is not None
        return described_in_full(self.example.model)

    @property
    def signature(self) -> TypeSignature:
        return signature_of(self.op_type, self.opset)

    def simplified(self) -> Iterator[tuple[Change, Form]]:
        """Yields forms that are plainer in one respect. Some are invalid."""
        operands = self.operands
        if any(x.dims != x.static().dims for x in operands.values()):
            yield ("static", ""), self._with({i: x.static() for i, x in operands.items()})
        if empty := [i for i, x in operands.items() if not x.array.size and self._is_data(i)]:
            yield ("not empty", ""), self._with({i: operands[i].not_empty() for i in empty})
        for attribute in self.attributes:
            others = [other for other in self.attributes if other is not attribute]
            yield ("attribute", attribute.name), replace(self, attributes=others)
        if self.results > 1:
            yield ("result", self.results), replace(self, results=self.results - 1)
        for position in sorted(operands, reverse=True)[:-1]:
            rest = {i: x for i, x in operands.items() if i != position}
            yield ("operand", position), replace(self, operands=rest)
        # One stays an input, or a consumer would fold the node.
        for position in [i for i, x in operands.items() if x.is_fed and x.array.size][1:]:
            stored = operands[position]._replace(dims=None)
            yield ("constant", position), self._with({position: stored})
        yield from self._in_usual_types()

    def _in_usual_types(self) -> Iterator[tuple[Change, Form]]:
        variables = {i: self.signature.input_variable(i) for i in self.operands}
        for variable in dict.fromkeys(variables.values()):
            usual = usual_type(self.signature, variable)
            changed = {
                i: x._replace(array=x.array.astype(usual.numpy()))
                for i, x in self.operands.items()
                if variables[i] == variable and DataType.from_numpy(x.array.dtype) != usual
            }
            if changed:
                yield ("types", variable), self._with(changed)

    def _with(self, operands: Mapping[int, Operand]) -> Form:
        return replace(self, operands={**self.operands, **operands})

    def _is_data(self, position: int) -> bool:
        name = self.signature.input_name(position)
        return not decides_a_shape(self.op_type, name) and name != "roi"

    def with_empty_data_fed(self) -> Form:
        """A fault with a stored empty tensor is one of the whole model: `empty-weights`."""
        return self._with(
            {
                i: x._replace(dims=x.array.shape)
                for i, x in self.operands.items()
                if not (x.is_fed or x.array.size) and self._is_data(i)
            }
        )


def generated_form(op_type: str, opset: int, seed: int, reference: Worker) -> Form:
    """The operator's node in a generated model. What others compute for it becomes an input."""
    case = generate(seed, [op_type], nodes=1, opset=opset, has_edge_values=False)
    graph = case.model.graph
    node = next(node for node in reversed(graph.node) if node.op_type == op_type)
    names = list(dict.fromkeys(filter(None, node.input)))
    arrays = dict(zip(names, _values_of(names, case.reference, case.feeds, reference), strict=True))
    dims = {y: arrays[y].shape for n in graph.node if n.input for y in n.output if y in arrays} | {
        x.name: _dims(x, case.feeds[x.name]) for x in graph.input
    }
    operands = {i: Operand(arrays[x], dims.get(x)) for i, x in enumerate(node.input) if x}
    form = Form(
        op_type, opset, [*node.attribute], operands, len(node.output), case.steps, reference
    )
    return form.with_empty_data_fed()


def _dims(port: onnx.ValueInfoProto, array: Array) -> tuple[int | str, ...]:
    """A size of 0 is static: no limit could keep out one that shows only at run time."""
    pairs = zip(port.type.tensor_type.shape.dim, array.shape, strict=True)
    return tuple(size and (dim.dim_param or size) for dim, size in pairs)


def _values_of(
    names: Sequence[str], model: onnx.ModelProto, feeds: Mapping[str, Array], reference: Worker
) -> list[Array]:
    asked = copy.deepcopy(model)
    del asked.graph.output[:]
    asked.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    reference.load(asked)
    return reference.run(feeds)
