"""Models and kernels, called from C on other processors."""

import inspect
import re

import numpy as np
import onnx
import pytest

from lowering.mlir.signature import signature_of
from tests.codegen.support import assert_close, codes_of, convolved, feeds_for, model_of, widened
from tests.codegen.test_machines import FORMATS
from tests.memory import test_in_place
from tests.memory.test_models import STATIC
from tests.processors.systems import SYSTEMS
from tests.support import DATA, assert_same, floats, recorded
from tests.test_models import path_of

pytestmark = pytest.mark.processors


def _convolutions(x, u, w, depthwise, q):
    return (
        convolved(x, w, pads=[1, 1, 1, 1], strides=[2, 1]),
        convolved(x, depthwise, pads=[1, 1, 1, 1], group=10),
        convolved(u, q, pads=[1, 0, 1, 0]),
    )


KERNELS = FORMATS | {
    "convolutions": (
        """(float[1, 10, M, 9] x, uint8[1, 10, M, 9] u) => (a, b, c) {
            a = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, w)
            b = Conv<pads = [1, 1, 1, 1], group = 10>(x, depthwise)
            c = ConvInteger<pads = [1, 0, 1, 0]>(u, q) }""",
        _convolutions,
        {
            "w": floats(21, 10, 3, 3),
            "depthwise": floats(10, 1, 3, 3),
            "q": codes_of(np.int8, 19, 10, 3, 3),
        },
    )
}


def kernel_cases():
    """Only here do NEON's tiles run. The others are also those of some x86."""
    for kernel in KERNELS:
        for name in ("aarch64", "aarch64-sdot"):
            yield pytest.param(kernel, name, marks=() if kernel == "bytes" else pytest.mark.sweep)
        yield from (
            pytest.param(kernel, n, marks=pytest.mark.sweep) for n in ("cortex-m4", "wasm32")
        )


@pytest.mark.parametrize(("kernel", "name"), [*kernel_cases()])
def test_a_kernel(kernel, name, tmp_path):
    graph, reference, keywords = KERNELS[kernel]
    weights = {key: x for key, x in keywords.items() if key != "edit"}
    model, sizes = model_of(graph, **weights), {"M": 23}
    feeds = feeds_for(model, sizes)
    if "edit" in keywords:
        keywords["edit"](feeds)
    with np.errstate(all="ignore"):
        known = feeds | weights
        expected = reference(*(widened(known[x]) for x in inspect.signature(reference).parameters))
    expected = expected if isinstance(expected, tuple) else (expected,)
    lowered = SYSTEMS[name].save(model, tmp_path, dims=sizes)
    assert ("sdot" in str(lowered)) == (
        "sdot" in name and kernel in ("bytes", "blocks", "convolutions")
    )
    ports = signature_of(lowered.module).outputs
    like = [np.empty(port.shape, port.numpy) for port in ports]
    assert_close(SYSTEMS[name].run(tmp_path, [*feeds.values()], like), expected)


def run_recorded(path, name, folder):
    """The outputs, and ONNX Runtime's."""
    graph = onnx.load(path).graph
    feeds, answers = recorded(path.with_name("case_0.npz"))
    dims = {
        dim.dim_param: size
        for port in graph.input
        for dim, size in zip(port.type.tensor_type.shape.dim, feeds[port.name].shape, strict=True)
        if dim.dim_param
    }
    SYSTEMS[name].save(path, folder, dims=dims)
    expected = [answers[port.name] for port in graph.output]
    return SYSTEMS[name].run(folder, [feeds[port.name] for port in graph.input], expected), expected


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *(
            pytest.param(m, n, marks=pytest.mark.sweep)
            for m in STATIC
            for n in ("aarch64", "x86-64-v2")
        ),
        ("llama", "riscv64"),
        ("llama", "wasm32"),
    ],
)
def test_a_model(model, name, tmp_path):
    assert_same(*run_recorded(path_of(model), name, tmp_path), 2e-2 if "f16" in model else 1e-4)


@pytest.mark.parametrize("model", ["cnn_qdq", "cnn_qoperator"])
def test_a_quantized_cnn_on_a_cortex_m4_needs_little_stack(model, tmp_path):
    path = DATA / "deployed" / model / "model.onnx"
    assert_same(*run_recorded(path, "cortex-m4", tmp_path))
    source = (tmp_path / "main.c").read_text()
    # Marks the memory below the stack, and counts how much of it the call changed.
    marking = """static unsigned marked(int is_new) {
        volatile unsigned char *end = (unsigned char *)__builtin_frame_address(0) - 64, *at = end - 32768;
        for (; at < end && (is_new || *at == 0xC3); at++) *at = 0xC3;
        return end - at;
    }
    int main(void)"""
    source = re.sub(
        r'printf\("%d", (m\(.*\))\);', r'marked(1); \1; printf("%u", marked(0));', source
    )
    used = int(SYSTEMS["cortex-m4"].printed_by(source.replace("int main(void)", marking), tmp_path))
    assert 0 < used < 2048


def test_sizes_that_vary_and_arrays_of_32_bit_pointers(tmp_path):
    system, model = SYSTEMS["cortex-m4"], test_in_place.model_of("appended")
    system.save(model, tmp_path, ranges={"N": (4, 9)}, in_place={"present": "past"})
    words = system.printed_by(test_in_place.PROGRAM, tmp_path).split()
    past, x = np.arange(105, dtype="f").reshape(3, 7, 5), -np.arange(30, dtype="f").reshape(3, 2, 5)
    assert np.array_equal(np.float32(words[7:]), np.concatenate([past, x], 1).ravel())
