"""A model under construction. ONNX Runtime runs each node as it is added, to give its shape."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lowering.common.dtypes import Array
from onnx_norm.generator.choices import Choices
from onnx_norm.runtimes.programs import ProgramError, in_onnx_runtime

FLOAT: tuple[Any, ...] = (np.float32,)
FLOATS = (*FLOAT * 6, np.float64, np.float16)
NUMBERS = (*FLOATS, np.int32, np.int32, np.int64, np.uint8, np.int8)
ANY = (*NUMBERS, np.bool_)
_MAX_ELEMENTS = 4000


class Misfit(Exception):
    """The choices so far make no model that ONNX Runtime runs."""


@dataclass(frozen=True)
class Operand:
    name: str
    array: Array

    @property
    def shape(self) -> list[int]:
        return list(self.array.shape)

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> Any:
        return self.array.dtype


class GeneratedCase(NamedTuple):
    model: onnx.ModelProto
    feeds: dict[str, Array]
    # The size that each named dimension has in the feeds.
    dims: dict[str, int]
    expected: list[Array]
    # How far an integer result may be off, where a float is rounded to it.
    steps: int
    # What ONNX Runtime ran: the same, but for forms on which it breaks the specification.
    reference: onnx.ModelProto


class Draft(Choices):
    def __init__(self, rng: np.random.Generator, opset: int) -> None:
        super().__init__(rng, opset)
        self._graph = helper.make_graph([], "generated", [], [])
        self._feeds: dict[str, Array] = {}
        self._dims: dict[str, int] = {}
        self._is_dynamic = self.chance(0.35)
        self._count = 0
        self._results: list[Operand] = []
        # By first result: nodes that ONNX Runtime gets wrong, whose stand-ins it runs.
        self._originals: dict[str, onnx.NodeProto] = {}
        # The previous node's result, until the next node takes it as its `data`.
        self.unread: Operand | None = None
        self.is_exact = True
        # A family sets these if only its sizes are defined, or if it rounds a float to an integer.
        self.hides_values, self.steps = False, 0

    def continued(self) -> Draft:
        """Returns a copy whose next node reads this one's first result."""
        longer = copy.deepcopy(self, {id(self.rng): self.rng})
        longer.unread = self._results[0]
        return longer

    def data(
        self,
        ranks: Collection[int] = range(5),
        types: Sequence[Any] = FLOATS,
        *,
        least: int = 0,
        most: int = 5,
        edges: str = "",
        exact: bool = False,
    ) -> Operand:
        """Returns the main operand: the previous node's result, or else a new input.

        Its sizes are at least `least`. With `exact`, the operator is a step function of it.
        """
        if (x := self.unread) is None:
            shape = self.integers(self.pick(*ranks), max(least, 1), most)
            if shape and not least and self.chance(0.08):
                shape[self.integer(0, len(shape) - 1)] = 0
            return self.input(self.values(shape, self.pick(*types), edges))
        fits = x.rank in ranks and x.dtype in types and all(size >= least for size in x.shape)
        is_plain = bool((abs(x.array.astype(float)) <= 100).all())
        is_defined = not (self.hides_values or self.steps or (exact and not self.is_exact))
        if not (fits and is_defined and (is_plain or edges == "all")):
            raise Misfit("the previous result does not suit the operator")
        self.unread = None
        return x

    def input(self, array: Array, *, static: bool = False) -> Operand:
        """Returns a graph input. In a dynamic model, some of its sizes are names."""
        name = self._name("x")
        dims = [n if static else self._dimension(n) for n in array.shape]
        self._graph.input.append(helper.make_tensor_value_info(name, type_code(array.dtype), dims))
        self._feeds[name] = array
        return Operand(name, array)

    def stored(self, array: Array) -> Operand:
        name = self._name("c")
        if self.opset >= 9 and self.chance(0.2):
            self.add("Constant", [], [name], value=numpy_helper.from_array(array))
        else:
            self._graph.initializer.append(numpy_helper.from_array(array, name))
        return Operand(name, array)

    def given(self, array: Array) -> Operand:
        """Returns an input or a weight."""
        return self.input(array) if self.chance(0.5) else self.stored(array)

    def tensor(self, shape: Sequence[int], dtype: Any = np.float32, edges: str = "") -> Operand:
        return self.given(self.values(shape, dtype, edges))

    def parameter(self, value: Any, dtype: Any = None) -> Operand:
        """Returns an operand such as a shape or a scale, which is nearly always stored."""
        array = np.array(value, dtype)
        if dtype is None and not isinstance(value, np.ndarray):
            array = array.astype(np.float32 if array.size and array.dtype == float else np.int64)
        return self.input(array, static=True) if self.chance(0.12) else self.stored(array)

    def node(
        self, operator: str, *inputs: Any, results: int = 1, domain: str = "", **keywords: Any
    ) -> list[Operand]:
        """Adds a node and runs it. An input is an operand, a name, None, or a `parameter`'s value.

        In ONNX's domain, a keyword is an attribute or an input, as the opset has it, or is dropped.
        """
        operands, attributes = list(inputs), {k: v for k, v in keywords.items() if v is not None}
        if not domain:
            schema = onnx.defs.get_schema(operator, self.opset)
            operands += [attributes.get(formal.name) for formal in schema.inputs[len(inputs) :]]
            attributes = {k: v for k, v in attributes.items() if k in schema.attributes}
        while operands and operands[-1] is None:
            operands.pop()
        names = [self._name("y") for _ in range(results)]
        self.add(operator, operands, names, domain=domain, **attributes)
        arrays = self._run(self._model([helper.make_empty_tensor_value_info(n) for n in names]))
        if any(array.size > _MAX_ELEMENTS for array in arrays):
            raise Misfit("the result is large")
        self._results = list(map(Operand, names, arrays))
        return self._results

    def add(
        self,
        operator: str,
        inputs: Sequence[Any],
        names: Sequence[str] = (),
        domain: str = "",
        **attributes: Any,
    ) -> str:
        """Adds a node without running it, and returns its first result's name."""
        operands = [self._operand_name(each) for each in inputs]
        node = helper.make_node(operator, operands, names or [self._name("t")], domain=domain)
        for name, value in attributes.items():
            if value is not None:
                plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
                kind = onnx.AttributeProto.INTS if plain == [] else None
                node.attribute.append(helper.make_attribute(name, plain, attr_type=kind))
        self._graph.node.append(node)
        return str(node.output[0])

    def stands_in_for(self, operator: str, *inputs: Any, **attributes: Any) -> None:
        """Records that the last node only gives the answer, and that the model has this one.

        That is for a form on which ONNX Runtime breaks the specification.
        """
        names = self._graph.node[-1].output[:]
        self.add(operator, inputs, names, **attributes)
        self._originals[names[0]] = self._graph.node.pop()

    def finish(self, *, uses_sizes: bool = True) -> GeneratedCase:
        """Returns the model. With `uses_sizes`, one more output is computed from a result's sizes.

        A result whose values are not defined always gets that output instead.
        """
        outputs = [] if self.hides_values else [*self._results]
        if uses_sizes or self.hides_values:
            outputs.append(self._use_sizes(self.pick(*self._results)))
        declares_sizes = not self._dims and self.chance(0.5)
        model = self._model(
            [
                helper.make_tensor_value_info(
                    y.name, type_code(y.dtype), y.shape if declares_sizes else [None] * y.rank
                )
                for y in outputs
            ]
        )
        expected, reference = self._run(model), copy.deepcopy(model)
        for node in model.graph.node:
            node.CopyFrom(self._originals.get(node.output[0], node))
        if self.chance(0.4):  # As many exporters do. These annotations can be false.
            model.graph.value_info.extend(onnx.shape_inference.infer_shapes(model).graph.value_info)
            if self.chance(0.3) and not self._originals:
                model = self._with_stale_sizes(model, expected)
        return GeneratedCase(model, self._feeds, self._dims, expected, self.steps, reference)

    def _with_stale_sizes(self, model: onnx.ModelProto, expected: list[Array]) -> onnx.ModelProto:
        """Returns the model with false sizes for the dynamic ones, if ONNX Runtime ignores them."""
        stale = copy.deepcopy(model)
        for value in stale.graph.value_info:
            for dim in value.type.tensor_type.shape.dim:
                if not dim.HasField("dim_value"):
                    dim.dim_value = self.integer(1, 3)
        with contextlib.suppress(Misfit):
            if all(
                a.tobytes() == b.tobytes() for a, b in zip(self._run(stale), expected, strict=True)
            ):
                return stale
        return model

    def _use_sizes(self, y: Operand) -> Operand:
        """The normalizer folds a constant exponent and a constant CumSum."""
        sizes = self.add("Shape" if y.rank and self.chance(0.8) else "Size", [y])
        base = self.input(np.array(1 - 2**-10, np.float32))
        if self.opset >= 12 and self.chance(0.3):
            return self.node("Pow", base, sizes)[0]
        if self.opset >= 11:
            flat = self.add("Reshape", [sizes, self.stored(np.array([-1]))])
            sizes = self.add("CumSum", [flat, self.stored(np.array(0))])
        return self.node("Mul", base, self.add("Cast", [sizes], to=onnx.TensorProto.FLOAT))[0]

    def _operand_name(self, operand: Any) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        return (operand if isinstance(operand, Operand) else self.parameter(operand)).name

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _dimension(self, size: int) -> int | str:
        if not self._is_dynamic or self.chance(0.4):
            return size
        equal = [name for name, other in self._dims.items() if other == size]
        name = self.pick(*equal) if equal and self.chance(0.5) else f"n{len(self._dims)}"
        self._dims[name] = size
        return name

    def _model(self, outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
        others = sorted({node.domain for node in self._graph.node} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(d, 1) for d in others)]
        version = max(helper.find_min_ir_version_for(opsets[:1]), 4)
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=version)
        model.graph.output.extend(outputs)
        return model

    def _run(self, model: onnx.ModelProto) -> list[Array]:
        try:
            return in_onnx_runtime(model.SerializeToString(), threads=1)(self._feeds)
        except ProgramError as error:
            raise Misfit(str(error)) from None


def type_code(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
