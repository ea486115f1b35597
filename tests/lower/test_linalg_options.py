"""The linalg builder with either order of channels, with and without marks."""

import pytest

import onnx_norm
from lowering.linalg.builder import LinalgBuilder
from onnx_norm.runtimes.programs import in_engine
from tests.lower.test_channels_last import with_weights
from tests.support import assert_same, codes, floats, parse, run_ort

PINS = """version = 1
spaces = [{name = "main"}, {name = "fast"}]
pins = {%s}
"""


@pytest.fixture
def lower(monkeypatch):
    """`onnx_norm.lower`, with this order of channels in place of the back end's own."""
    construct = LinalgBuilder.__init__

    def lower_with(model, to, *, channels_last, **keywords):
        def changed(self, weights, marks=None, **_):
            construct(self, weights, marks, channels_last=channels_last)

        monkeypatch.setattr(LinalgBuilder, "__init__", changed)
        return onnx_norm.lower(model, to, **keywords)

    return lower_with


def assert_right(lowered, model):
    x = floats(2, 3, 21, 24)
    assert_same(in_engine(lowered)({"x": x}), run_ort(model, x=x), 1e-4)


def network():
    nodes = """a = Conv<pads = [2, 2, 2, 2]>(x, w) r = Relu(a) s = Sigmoid(r) c = Conv<strides = [3, 3]>(s, v)
        p = MaxPool<kernel_shape = [2, 2]>(c) f = Flatten(p) y = Gemm<transB = 1>(f, g)"""
    shapes = {"w": (16, 3, 5, 5), "v": (8, 16, 3, 3), "g": (30, 336)}
    return with_weights(f"(float[2, 3, 21, 24] x) => (float y) {{ {nodes} }}", shapes)


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize("to", ["linalg", "memref"])
def test_either_order(to, channels_last, lower):
    lowered = lower(model := network(), to, channels_last=channels_last)
    assert ("2x21x24x16xf32" in str(lowered)) == channels_last
    assert_right(lowered, model)


@pytest.mark.parametrize(
    "pins", ['values = {r = "fast", v = "fast", g = "fast"}', 'operators = {Relu = "fast"}']
)
def test_pins_hold_with_the_channels_last(pins, lower, tmp_path):
    (file := tmp_path / "memory.toml").write_text(PINS % pins)
    lowered = lower(model := network(), "memref", channels_last=True, memory=file)
    assert "memory" not in codes(lowered.report.warnings)
    assert "memref<2x21x24x16xf32, 1>" in str(lowered)
    assert_right(lowered, model)


def test_an_object_has_kernels_unless_its_memory_forbids(tmp_path):
    """A kernel needs room to pack the factors."""
    model = parse("(float[9, 9] x) => (float[9, 9] y) { r = Relu(x) y = MatMul(r, x) }")
    plain, fast = (onnx_norm.lower(model, to) for to in ("memref", "object"))
    least, x, file = plain.report.memory[0].peak, floats(9, 9), tmp_path / "memory.toml"
    assert "@multiply" in str(fast) and fast.report.memory[0].peak > least
    file.write_text(f'version = 1\nspaces = [{{name = "main", capacity = {least}}}]')
    tight = onnx_norm.lower(model, "object", memory=file)
    assert tight.report.memory[0].peak == least
    for lowered in (fast, tight):
        assert_same(in_engine(lowered)({"x": x}), [x.clip(0) @ x], 1e-4)
    file.write_text(PINS % 'values = {r = "fast"}')
    assert "memref<9x9xf32, 1>" in str(onnx_norm.lower(model, "object", memory=file))
