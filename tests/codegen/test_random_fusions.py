"""Random graphs of products, reductions and changes of layout, against ONNX's evaluator."""

import numpy as np
import onnx
import pytest

from tests.codegen.support import assert_close, model_of, native
from tests.support import quick_share, run_reference

SIZES = {"A": 2, "B": 3, "S": 19, "T": 37}


class Graph:
    """Each step reads recent values, so that fused expressions part and meet again."""

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)
        self.nodes, self.weights, self.feeds, self._ports = [], {}, {}, []
        self._shapes = {}
        self._is_dynamic = seed % 2 == 1
        self._input([*self._pick([[], ["A"], ["A", "B"], ["A", "B"]]), "S", self._pick("ST")])
        steps = [self._product] * 3 + [self._binary] * 3 + [self._unary, self._reduction]
        steps += [self._softmax, self._softmax, self._layout, self._layout, self._window]
        for step in [self._product, *(self._pick(steps) for _ in range(7))]:
            step(self._recent())
        outputs = dict.fromkeys([self._last, *([self._recent()] if seed % 3 == 0 else [])])
        self.text = f"({', '.join(self._ports)}) => ({', '.join(outputs)}) {{\n%s }}"
        self.text %= "\n".join(self.nodes)

    def _pick(self, choices):
        return choices[self._rng.integers(len(choices))]

    def _recent(self):
        results = [name for name in self._shapes if name[0] == "v"] or ["x0"]
        return self._pick([*results[-3:], *results[-1:] * 5])

    def _array(self, shape):
        sizes = [SIZES.get(size, size) for size in shape]
        return self._rng.uniform(-0.5, 0.5, sizes).astype(np.float32)

    def _input(self, shape):
        self.feeds[name := f"x{len(self.feeds)}"] = self._array(shape)
        declared = [
            # A size with no name of its own may turn out to be broadcast.
            self._pick([size, size, "?"]) if self._is_dynamic else SIZES.get(size, size)
            for size in shape
        ]
        self._ports.append(f"float[{', '.join(map(str, declared))}] {name}")
        self._shapes[name] = list(shape)
        return name

    def _stored(self, array):
        self.weights[name := f"w{len(self.weights)}"] = array
        return name

    def _operand(self, shape):
        """An earlier result of this shape, a weight or an input."""
        known = [name for name, own in self._shapes.items() if own == shape]
        if known and self._rng.random() < 0.7:
            return self._pick(known[-3:])
        return self._stored(self._array(shape)) if self._rng.random() < 0.3 else self._input(shape)

    def _node(self, op, operands, shape):
        self._last = name = f"v{len(self.nodes)}"
        self.nodes.append(f"{name} = {op}({', '.join(operands)})")
        self._shapes[name] = list(shape)
        return name

    def _product(self, x):
        *batch, rows, depth = self._shapes[x]
        size, own = self._pick("ST"), self._pick([batch, batch, [], [1] * len(batch)])
        if self._rng.random() < 0.8:
            self._node("MatMul", [x, self._operand([*own, depth, size])], [*batch, rows, size])
        else:
            self._node("MatMul", [self._operand([*own, size, rows]), x], [*batch, size, depth])

    def _binary(self, x):
        shape = self._shapes[x]
        other = self._pick([shape, shape, [self._pick([size, 1]) for size in shape], shape[-1:]])
        self._node(self._pick(["Add", "Sub", "Mul", "Max"]), [x, self._operand(other)], shape)

    def _unary(self, x):
        self._node(self._pick(["Tanh", "Neg", "Relu", "Sigmoid"]), [x], self._shapes[x])

    def _softmax(self, x):
        self._node(f"Softmax<axis = {self._pick([-1, -1, -2])}>", [x], self._shapes[x])

    def _reduction(self, x):
        shape, axis = self._shapes[x], self._pick([-1, -1, -2, 0])
        kept = [*shape]
        kept[axis] = 1
        op = self._pick(["ReduceSum", "ReduceMax", "ReduceMean", "ReduceMin"])
        self._node("Sub", [x, self._node(op, [x, self._stored([axis])], kept)], shape)

    def _layout(self, x):
        shape, kind = self._shapes[x], self._pick(["transpose", "reshape", "gather", "concat"])
        sizes, axis = [SIZES.get(size, size) for size in shape], self._pick(range(len(shape)))
        if kind == "transpose":
            order = self._rng.permutation(len(shape)).tolist()
            self._node(f"Transpose<perm = {order}>", [x], [shape[i] for i in order])
        elif kind == "reshape" and len(shape) > 2:
            axis = min(axis, len(shape) - 2)
            merged = [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]]
            swapped = [*sizes[:axis], sizes[axis + 1], sizes[axis], *sizes[axis + 2 :]]
            new = self._pick([merged, swapped])
            self._node("Reshape", [x, self._stored([*new[:axis], -1, *new[axis + 1 :]])], new)
        elif kind == "concat":
            joined = [*shape[:axis], 2 * sizes[axis], *shape[axis + 1 :]]
            self._node(f"Concat<axis = {axis}>", [x, self._operand(shape)], joined)
        else:
            indices = self._stored(self._rng.permutation(sizes[axis]))
            self._node(f"Gather<axis = {axis}>", [x, indices], shape)

    def _window(self, x):
        if len(shape := self._shapes[x]) < 3:
            return
        rank, channels = len(shape) - 2, SIZES.get(shape[1], shape[1])
        pads, group = f"pads = {[1] * 2 * rank}", self._pick([1, channels, None])
        if group is None:
            pool = f"AveragePool<{pads}, kernel_shape = {[3] * rank}, count_include_pad = 1>"
            self._node(pool, [x], shape)
        else:
            weights = self._stored(self._array([channels, channels // group, *[3] * rank]))
            self._node(f"Conv<{pads}, group = {group}>", [x, weights], shape)


def in_double(model):
    wide = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in wide.graph.initializer:
        if (array := onnx.numpy_helper.to_array(tensor)).dtype == np.float32:
            tensor.CopyFrom(onnx.numpy_helper.from_array(array.astype(float), tensor.name))
    return wide


@pytest.mark.sweep
@pytest.mark.parametrize("seed", quick_share(range(60), 29))
def test_a_random_graph(seed):
    graph = Graph(seed)
    print(graph.text)  # Shown on a failure.
    model, feeds = model_of(graph.text, **graph.weights), graph.feeds
    expected = run_reference(in_double(model), **{n: x.astype(float) for n, x in feeds.items()})
    assert_close(native(model)(feeds), expected, 1e-4)
