"""Random graphs of mixed types and edge values, with their results by PyTorch's rules in NumPy.

Consumers round differently, so each value is computed several times over, with other roundings.
A node is kept only if ONNX defines its result on the graph's inputs, and the roundings leave it
settled: integers the same in all, and floats close.
"""

import dataclasses
import functools

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

from tests.support import (
    FLOATS,
    INTEGERS,
    STANDARD,
    UNSIGNED,
    edges,
    name_of,
    onnx_type,
    pytorch_promotion,
)

# The plain ones add no error, so that what may come out equal sometimes does.
ROUNDINGS, PLAIN_ROUNDINGS, SIZE = 32, 8, 4
FLOATS_16 = FLOATS[:2]


class Ambiguous(Exception):
    """The node has no one meaning, and must be refused."""


class Unsettled(Exception):
    """Consumers may differ on the node's result."""


def require(condition):
    if not np.all(condition):
        raise Unsettled


@dataclasses.dataclass(frozen=True)
class Value:
    """`runs` has the elements once for each rounding: floats as doubles, others as Python's ints."""

    dtype: type
    runs: np.ndarray

    @classmethod
    def of(cls, array):
        held = array.astype(float) if array.dtype.type in FLOATS else array.astype(object) + 0
        held = np.asarray(held, float if array.dtype.type in FLOATS else object)
        shape = (ROUNDINGS, *[1] * (3 - array.ndim), *array.shape)
        return cls(array.dtype.type, np.broadcast_to(held, shape))

    @property
    def is_float(self):
        return self.dtype in FLOATS

    @property
    def shape(self):
        return self.runs.shape[1:]

    def assert_matches(self, actual):
        assert (actual.dtype, actual.shape) == (np.dtype(self.dtype), self.shape), actual
        if not self.is_float:
            np.testing.assert_array_equal(actual, self.runs[0].astype(self.dtype))
            return
        got, is_finite = actual.astype(float), np.isfinite(self.runs[0])
        np.testing.assert_array_equal(got[~is_finite], self.runs[0][~is_finite])
        got, runs = got[is_finite], self.runs[:, is_finite]
        middle, limits = np.median(runs, 0), ml_dtypes.finfo(self.dtype)
        slack = 2 * np.ptp(runs, 0) + 2 * float(limits.eps) * abs(middle) + float(limits.tiny)
        is_off = ~(abs(got - middle) <= slack)
        assert not is_off.any(), f"{got[is_off]} is not {middle[is_off]}"


def is_short(x):
    """Of so few bits that every float type holds it, and no consumer has to round."""
    return np.frexp(x)[0] * 256 % 1 == 0


def fits(x, dtype):
    return (np.iinfo(dtype).min <= x) & (x <= np.iinfo(dtype).max)


def truncated_quotient(a, b):
    return abs(a) // abs(b) * np.where((a < 0) == (b < 0), 1, -1).astype(object)


def each(function, *arrays):
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


class Reference:
    """One method for each kind of operator."""

    def __init__(self, rng):
        self.rng = rng

    def result(self, dtype, x, error=0):
        """Wrap integers. Round floats, after an error of a few units in the last place of `error`."""
        if dtype not in FLOATS:
            require(x == x[0])
            if dtype == np.bool_:
                return Value(dtype, (x != 0).astype(int).astype(object))
            return Value(
                dtype, (x.astype(object) % 2**64).astype("u8").astype(dtype).astype(object)
            )
        wide = np.float32 if dtype in FLOATS_16 else dtype
        noise = self.rng.uniform(-4, 4, x.shape) * float(np.finfo(wide).eps) * error
        noise[:PLAIN_ROUNDINGS] = 0
        x = np.where(np.isfinite(x), x + noise, x).astype(wide)
        # A consumer may keep a 16-bit float in float, and give a zero either sign.
        rounds = self.rng.random(x.shape) < 0.5
        rounds[0], rounds[1] = True, False
        x = np.where(rounds, x.astype(dtype).astype(wide), x).astype(float)
        x = np.where((x == 0) & (self.rng.random(x.shape) < 0.5), -x, x)
        is_close = np.ptp(x, 0) <= 0.1 * np.maximum(abs(x).min(0), 1)
        require(np.isnan(x).all(0) | (x == x[0]).all(0) | (np.isfinite(x).all(0) & is_close))
        require(~((abs(x) > 0) & (abs(x) < float(ml_dtypes.finfo(dtype).tiny))))  # May be flushed.
        return Value(dtype, x)

    def rounded(self, dtype, x):
        return self.result(dtype, x, np.where(is_short(x), 0, abs(x)))

    def cast(self, a, to):
        if a.dtype == to:
            return a
        if to in FLOATS:
            return self.result(to, a.runs.astype(float))
        if a.is_float and to != np.bool_:
            require(np.isfinite(a.runs) & ((a.runs >= 0) | (to not in UNSIGNED)))
            require(fits(whole := each(int, a.runs), to))
            return self.result(to, whole)
        return self.result(to, a.runs != 0 if to == np.bool_ else a.runs)

    def promoted(self, a, b):
        if (common := pytorch_promotion(a.dtype, b.dtype)) is None:
            raise Ambiguous
        return self.cast(a, common), self.cast(b, common)

    def arithmetic(self, function, a, b):
        a, b = self.promoted(a, b)
        if a.dtype == np.bool_ and function is np.subtract:
            raise Ambiguous
        return self.result(a.dtype, function(a.runs, b.runs))

    def compare(self, function, a, b):
        a, b = self.promoted(a, b)
        return self.result(np.bool_, function(a.runs, b.runs))

    def where(self, condition, a, b):
        a, b = self.promoted(a, b)
        return self.result(a.dtype, np.where(self.cast(condition, np.bool_).runs, a.runs, b.runs))

    def divide(self, a, b):
        a, b = self.promoted(a, b)
        if a.dtype in INTEGERS:
            require(b.runs != 0)
            require(fits(quotient := truncated_quotient(a.runs, b.runs), a.dtype))
            return self.result(a.dtype, quotient)
        dtype = a.dtype if a.is_float else np.float32
        return self.rounded(dtype, a.runs.astype(float) / b.runs.astype(float))

    def remainder(self, a, b, fmod):
        a, b = self.promoted(a, b)
        if a.dtype == np.bool_:
            raise Ambiguous
        if a.is_float:
            return self.result(a.dtype, (np.fmod if fmod else np.mod)(a.runs, b.runs))
        self.divide(a, b)
        truncated = a.runs - b.runs * truncated_quotient(a.runs, b.runs)
        return self.result(a.dtype, truncated if fmod else a.runs % b.runs)

    def power(self, a, b):
        require(np.bool_ not in (a.dtype, b.dtype))
        real = np.power(a.runs.astype(float), b.runs.astype(float))
        if a.is_float:
            require(b.is_float or abs(b.runs) <= 2**53)
            return self.rounded(a.dtype, real)
        require(a.dtype in (np.int32, np.int64) or not b.is_float)  # Others are promoted.
        require(a.dtype in (np.int32, np.int64) or a.dtype == b.dtype)
        require(abs(real) <= 2**53)  # ONNX Runtime goes through double, and saturates.
        require(b.is_float or abs(b.runs) <= 2**53)
        return self.cast(Value(np.float64, real), a.dtype)

    def exact(self, function, a):
        if a.dtype == np.bool_ and function is np.negative:
            raise Ambiguous
        return self.result(a.dtype, function(a.runs))

    def step(self, function, a):
        return self.result(a.dtype, function(a.runs)) if a.is_float else a

    def sign(self, a):
        require(a.runs == a.runs)
        return self.result(a.dtype, np.sign(a.runs))

    def real(self, function, a):
        a = a if a.is_float else self.cast(a, np.float32)
        return self.rounded(a.dtype, function(a.runs))

    def total(self, function, *operands):
        """A sum in any order, which is exact only if its terms are small and round."""
        dtype, arrays = operands[0].dtype, [operand.runs for operand in operands]
        dtype = np.int64 if dtype == np.bool_ else dtype
        x, reach = function(*arrays), function(*map(abs, arrays))
        if dtype not in FLOATS:
            return self.result(dtype, x)
        require(~(np.isfinite(reach) & (reach > float(ml_dtypes.finfo(dtype).max))))
        is_exact = all((array * 2 % 1 == 0).all() for array in arrays) and (reach <= 64).all()
        coarseness = (
            ml_dtypes.finfo(dtype).eps / np.finfo("f4").eps / 4 if dtype in FLOATS_16 else 1
        )
        return self.result(dtype, x, 0 if is_exact else reach * float(coarseness))

    def reduce_sum(self, a, axis):
        if a.dtype in (np.int32, np.int64):  # ONNX Runtime goes through double, and saturates.
            require(abs(a.runs).sum(axis) <= min(2**53, np.iinfo(a.dtype).max))
        return self.total(lambda x: x.sum(axis, keepdims=True), a)

    def reduce_mean(self, a, axis):
        a = self.cast(a, np.float32) if a.dtype == np.bool_ else a
        require(a.dtype != np.uint64)  # Only with consent, in `ort` and onnx-mlir.
        require(a.is_float or fits(abs(a.runs).sum(axis), a.dtype))
        return self.divide(self.reduce_sum(a, axis), Value.of(np.array(a.shape[axis], a.dtype)))

    def matmul(self, a, b):
        require(a.shape[-1] == b.shape[-2])
        a, b = self.promoted(a, b)
        if a.dtype == np.bool_:
            raise Ambiguous
        return self.total(np.matmul, a, b)

    def choose(self, function, a, axis, dtype=None):
        require(a.runs == a.runs)  # ONNX does not say what a NaN does here.
        return self.result(dtype or a.dtype, function(a.runs, axis, keepdims=True))

    def max_pool(self, a):
        require(a.is_float and a.shape[-1] == SIZE)
        require(a.runs.max(-1) > -np.inf)  # ONNX Runtime would give the least finite value.
        return self.choose(np.max, a, -1)

    def operators(self):
        bind = functools.partial
        return {
            "Abs": bind(self.exact, np.abs),
            "Add": bind(self.arithmetic, np.add),
            "ArgMax": lambda a, axis: self.choose(np.argmax, a, axis - 3, np.int64),
            "Cast": self.cast,
            "Ceil": bind(self.step, np.ceil),
            "Clip": lambda a, low, high: self.result(a.dtype, a.runs.clip(low.runs, high.runs)),
            "CumSum": lambda a, axis: self.total(lambda x: x.cumsum(axis - 3), a),
            "Div": self.divide,
            "Equal": bind(self.compare, np.equal),
            "Exp": bind(self.real, np.exp),
            "Floor": bind(self.step, np.floor),
            "Less": bind(self.compare, np.less),
            "Log": bind(self.real, np.log),
            "MatMul": self.matmul,
            "Max": bind(self.arithmetic, np.maximum),
            "MaxPool": self.max_pool,
            "Min": bind(self.arithmetic, np.minimum),
            "Mod": self.remainder,
            "Mul": bind(self.arithmetic, np.multiply),
            "Neg": bind(self.exact, np.negative),
            "Pow": self.power,
            "Reciprocal": bind(self.real, np.reciprocal),
            "ReduceMax": lambda a, axis: self.choose(np.max, a, axis - 3),
            "ReduceMean": lambda a, axis: self.reduce_mean(a, axis - 3),
            "ReduceMin": lambda a, axis: self.choose(np.min, a, axis - 3),
            "ReduceSum": lambda a, axis: self.reduce_sum(a, axis - 3),
            "Relu": bind(self.exact, lambda x: np.maximum(x, 0)),
            "Round": bind(self.step, np.round),
            "Sign": self.sign,
            "Sqrt": bind(self.real, np.sqrt),
            "Sub": bind(self.arithmetic, np.subtract),
            "Transpose": bind(self.exact, lambda x: x.swapaxes(-1, -2)),
            "Where": self.where,
        }


BINARY = ["Add", "Div", "Equal", "Less", "MatMul", "Max", "Min", "Mod", "Mul", "Sub"]
# The opset from which each takes its axes as an operand.
REDUCTIONS = {"ReduceMax": 18, "ReduceMean": 18, "ReduceMin": 18, "ReduceSum": 13}
# Runs of operators that mislead a comparison of results: each link is one choice.
CHAINS = [
    ["Log Sqrt", "ReduceMax MaxPool ArgMax"],
    ["Div Mul Pow Sqrt ReduceMean", "Floor Ceil Round Less Equal Cast"],
    ["Sub", "ReduceSum CumSum MatMul"],
    ["Add Sub Mul", "Div Mod Pow"],
    ["Cast"],
]


class RandomGraph:
    """`model`, its `feeds`, and its `expected` values, which are None if it must be refused."""

    def __init__(self, seed):
        self._rng = rng = np.random.default_rng(seed)
        self._operators = Reference(rng).operators()
        self._opset = self._pick([11, 13, 14, 18, 21, 23])
        types = [dtype for dtype in STANDARD if self._opset >= 13 or dtype != ml_dtypes.bfloat16]
        self._types = [np.float32, *(self._pick(types) for _ in range(2))]
        self.may_be_invalid, self._may_be_ambiguous = rng.random(2) < [0.5, 0.7]
        self._nodes, self._stored, self._is_ambiguous = [], [], False
        self.feeds = {f"x{i}": self._array(t, (1, SIZE, SIZE)) for i, t in enumerate(self._types)}
        self._values = {name: Value.of(array) for name, array in self.feeds.items()}
        self._constants = {}
        with np.errstate(all="ignore"):
            self._grow(rng.integers(4, 16))
        self.dims = {"M": SIZE} if rng.random() < 0.5 else {}
        read = {name for node in self._nodes for name in node.input}
        outputs = [node.output[0] for node in self._nodes if node.output[0] not in read]
        self.expected = None if self._is_ambiguous else [self._values[name] for name in outputs]
        graph = helper.make_graph(
            self._nodes,
            f"seed_{seed}",
            [self._port(name) for name in self.feeds],
            [self._port(name) for name in outputs],
            self._stored,
        )
        opsets = [helper.make_opsetid("", self._opset)]
        self.model = helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def _pick(self, choices):
        return choices[self._rng.integers(len(choices))]

    def _array(self, dtype, shape):
        """Small numbers, of one sign or both, and in some arrays edge values among them."""
        rng, kind = self._rng, self._pick(["positive", "small", "edges"])
        if dtype == np.bool_:
            return np.asarray(rng.random(shape) < 0.5)
        is_signed = kind != "positive" and dtype not in UNSIGNED
        numbers = rng.integers(-9 if is_signed else int(kind == "positive"), 22, shape)
        if dtype in FLOATS:
            numbers = numbers / self._pick([1, 2, 7, 10])
        array = np.array(numbers).astype(dtype)
        if kind == "edges":
            return np.where(rng.random(shape) < 0.4, rng.choice(edges(dtype), shape), array)
        return array

    def _constant(self, array):
        name = f"c{len(self._constants)}"
        self._constants[name] = array
        return name

    def _value(self, name):
        return self._values[name] if name in self._values else Value.of(self._constants[name])

    def _partner(self, dtype):
        """Another operand. A scalar has the same type, since one of another would be weak."""
        if self._rng.random() < 0.2:
            return self._constant(self._array(dtype, ()))
        if self._rng.random() < 0.15:
            dtype = self._pick(self._types) if self.may_be_invalid else dtype
            return self._constant(self._array(dtype, (SIZE,)))
        return self._pick(
            [n for n, v in self._values.items() if self.may_be_invalid or v.dtype == dtype]
        )

    def _grow(self, count):
        while len(self._nodes) < count and not self._is_ambiguous:
            anything = [" ".join(self._operators)]
            chain = self._pick(CHAINS) if self._rng.random() < 0.4 else anything
            names = list(self._values)
            operand = self._pick(names[-2:] if self._rng.random() < 0.5 else names)
            try:
                for link in chain[: count - len(self._nodes)]:
                    require(not self._is_ambiguous)
                    operand = self._add(self._pick(link.split()), operand)
            except Unsettled:
                continue

    def _add(self, op, first):
        operands, arguments = [first], {}
        dtype, axis = self._values[first].dtype, self._pick([1, 2])
        if op == "Pow":  # Its operands may differ in a valid graph too.
            operands.append(self._partner(self._pick(self._types)))
        elif op in BINARY:
            operands.append(self._partner(dtype))
            require(op != "MatMul" or self._constants.get(operands[1]) is None)
        elif op == "Where":
            conditions = [
                n for n, v in self._values.items() if self.may_be_invalid or v.dtype == np.bool_
            ]
            require(bool(conditions))
            operands = [self._pick(conditions), first, self._partner(dtype)]
        elif op == "Clip":
            bounds = np.sort(self._array(dtype, (2,)))
            require(bounds == bounds)
            operands += [self._constant(np.array(bound)) for bound in bounds]
        if op in ("ArgMax", "CumSum", *REDUCTIONS):
            arguments = {"axis": axis}
        elif op == "Cast":
            arguments = {"to": self._pick([*self._types, np.int32, np.bool_])}
        elif op == "Mod":
            arguments = {"fmod": self._pick([0, 1])}
        name = f"v{len(self._nodes)}"
        try:
            value = self._operators[op](*map(self._value, operands), **arguments)
        except Ambiguous:
            require(self.may_be_invalid and self._may_be_ambiguous and len(self._nodes) >= 3)
            # A wider declared type would say what is meant.
            value, self._is_ambiguous = Value(np.bool_, self._values[first].runs), True
        node = self._node(op, operands, name, arguments)
        require(self.may_be_invalid or self._is_valid(node))
        self._values[name] = value
        self._nodes.append(node)
        stored = [operand for operand in node.input if operand in self._constants]
        self._stored += [onnx.numpy_helper.from_array(self._constants[n], n) for n in stored]
        return name

    def _is_valid(self, node):
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        types = [self._value(name).dtype for name in node.input]
        if node.op_type == "Mod" and types[0] in FLOATS and not node.attribute[0].i:
            return False
        if node.op_type == "Pow" and self._opset < 12 and types[0] != types[1]:
            return False
        return all(
            f"tensor({name_of(dtype)})" in formal.types
            for dtype, formal in zip(types, schema.inputs, strict=False)
        )

    def _node(self, op, operands, name, attributes):
        if op == "CumSum":
            operands.append(self._constant(np.array(attributes.pop("axis"), np.int64)))
        elif op in REDUCTIONS and self._opset >= REDUCTIONS[op]:
            operands.append(self._constant(np.array([attributes.pop("axis")], np.int64)))
        elif op in REDUCTIONS:
            attributes = {"axes": [attributes["axis"]]}
        elif op == "Cast":
            attributes = {"to": onnx_type(attributes["to"])}
        elif op == "MaxPool":
            attributes = {"kernel_shape": [SIZE], "strides": [SIZE]}
        elif op == "Transpose":
            attributes = {"perm": [0, 2, 1]}
        return helper.make_node(op, operands, [name], **attributes)

    def _port(self, name):
        value = self._values[name]
        shape = ["M" if self.dims and size == SIZE else size for size in value.shape]
        if name not in self.feeds and (self.dims or self._is_ambiguous):
            shape = [None] * len(shape)
        return helper.make_tensor_value_info(name, onnx_type(value.dtype), shape)
