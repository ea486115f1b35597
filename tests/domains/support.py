"""One node of another domain, and ONNX Runtime's answer for it."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.support import assert_same, onnx_type, run_ort

RNG = np.random.default_rng(0)


class Stored:
    """An operand that is an initializer."""

    def __init__(self, array, dtype=None):
        self.array = np.asarray(array, dtype)


def real(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def codes(dtype, *shape, within=None):
    low, high = within or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return RNG.integers(low, high + 1, shape).astype(dtype)


def weight(*shape, dtype=np.float32):
    return Stored(real(*shape) / np.sqrt(shape[0]), dtype)


def scale(x):
    return Stored(x, np.float32)


@dataclasses.dataclass
class Case:
    op_type: str
    operands: tuple
    attributes: dict
    domain: str = "com.microsoft"
    # A number, or a string with a character for each result and a dash for an absent one.
    results: int | str = 1
    opset: int = 17
    version: int = 1
    tolerance: float | None = 2e-5
    # How many steps quantized results may differ by, at a few elements.
    steps: int = 0
    # For a node that ONNX Runtime does not run.
    answers: list | None = None
    in_tosa: bool = True
    first_compared: int = 0
    # For results whose type ONNX Runtime does not infer.
    result_type: type | None = None
    # The results that ONNX Runtime gives only in an operand's own buffer, with those operands.
    in_place: dict | None = None

    @property
    def feeds(self):
        return {f"x{i}": x for i, x in enumerate(self.operands) if isinstance(x, np.ndarray)}

    def expected(self):
        if self.in_place:
            return self._run_in_place()
        return self.answers or run_ort(self._untyped(), **self.feeds)

    def model(self, *, dynamic=False):
        """With `dynamic`, the inputs' first two dimensions are named after their sizes."""
        model = self._untyped()
        for output, y in zip(model.graph.output, self.expected(), strict=True):
            shape = [None] * y.ndim if dynamic else y.shape
            output.type.CopyFrom(helper.make_tensor_type_proto(onnx_type(y.dtype), shape))
        for value in model.graph.input if dynamic else ():
            dims = value.type.tensor_type.shape.dim
            for dim in dims[: min(2, max(len(dims) - 1, 1))]:
                if dim.dim_value != 1:
                    dim.dim_param = f"n{dim.dim_value}"
        return model

    def assert_right(self, actual):
        actual, expected = actual[self.first_compared :], self.expected()[self.first_compared :]
        if not self.steps:
            return assert_same(actual, expected, self.tolerance)
        for ours, theirs in zip(actual, expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            errors = np.abs(ours.astype(int) - theirs)
            assert errors.max() <= self.steps and errors.mean() < 0.05
        return None

    def _run_in_place(self):
        session = onnxruntime.InferenceSession(self._untyped().SerializeToString())
        binding = session.io_binding()
        values = {
            n: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy()) for n, x in self.feeds.items()
        }
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        for index in range(self.results):
            if index in self.in_place:
                binding.bind_ortvalue_output(f"y{index}", values[f"x{self.in_place[index]}"])
            else:
                binding.bind_output(f"y{index}")
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    def _result(self, name):
        if self.result_type is None:
            return onnx.ValueInfoProto(name=name)
        return helper.make_tensor_value_info(name, onnx_type(np.dtype(self.result_type)), None)

    def _untyped(self):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.operands)]
        marks = self.results if isinstance(self.results, str) else "y" * self.results
        results = ["" if mark == "-" else f"y{i}" for i, mark in enumerate(marks)]
        graph = helper.make_graph(
            [helper.make_node(self.op_type, names, results, domain=self.domain, **self.attributes)],
            "main",
            [
                helper.make_tensor_value_info(n, onnx_type(x.dtype), x.shape)
                for n, x in self.feeds.items()
            ],
            [self._result(name) for name in results if name],
            [
                numpy_helper.from_array(x.array, n)
                for n, x in zip(names, self.operands, strict=True)
                if isinstance(x, Stored)
            ],
        )
        imports = {"": self.opset} | ({self.domain: self.version} if self.domain else {})
        opsets = [helper.make_opsetid(*each) for each in imports.items()]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=10 if self.opset < 24 else 12
        )


def case(op_type, *operands, **keywords):
    own = {field.name for field in dataclasses.fields(Case)}
    attributes = {name: x for name, x in keywords.items() if name not in own}
    return Case(op_type, operands, attributes, **{n: x for n, x in keywords.items() if n in own})
