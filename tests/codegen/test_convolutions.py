"""Convolutions of floats and of bytes, and the pools that follow them."""

import numpy as np
import pytest

from tests.codegen.support import attributes_of, check, codes_of, convolved, sized
from tests.support import floats, name_of, quick_share, values

# The image's spatial sizes, the shape of the weights, and the attributes.
CASES = {
    "padded": ((13, 11), (37, 35, 3, 3), {"pads": [1, 2, 0, 1]}),
    "pointwise": ((9, 10), (21, 19, 1, 1), {"strides": [2, 3]}),
    "1-D": ((45,), (9, 17, 4), {"dilations": [3], "pads": [5, 0]}),
    "thin": ((17, 19), (10, 3, 5, 3), {"strides": [2, 2], "pads": [2, 1, 2, 1]}),
    "thin and dilated": ((12, 13), (5, 2, 2, 3), {"dilations": [2, 2], "pads": [1, 1, 1, 1]}),
    "3-D": ((5, 6, 7), (7, 4, 2, 3, 2), {"strides": [1, 2, 1], "pads": [1, 0, 1, 0, 1, 1]}),
    "depthwise": ((12, 9), (21, 1, 3, 3), {"group": 21, "strides": [2, 1], "pads": [1, 1, 1, 1]}),
    "wide depthwise": ((11, 12), (5, 1, 8, 7), {"group": 5, "pads": [3, 3, 3, 3]}),
    "multiplier": ((8, 7), (12, 1, 3, 2), {"group": 6, "dilations": [2, 1]}),
    "grouped": ((9, 8), (21, 5, 3, 3), {"group": 3, "pads": [1, 1, 1, 1]}),
    "one filter to a group": ((6,), (3, 4, 2), {"group": 3}),
    "one filter": ((7, 7), (1, 18, 7, 7), {}),
}


def image_of(name, dtype):
    """The input's declaration, and sizes for it."""
    spatial, (_, depth, *_), attributes = CASES[name]
    axes, larger = ["D", "H", "W"][: len(spatial)], [size + 3 for size in spatial]
    port = f"{name_of(dtype)}[N, {depth * attributes.get('group', 1)}, {', '.join(axes)}] x"
    return port, sized(" ".join(["N", *axes]), (2, *spatial), (1, *larger), (0, *spatial))


def by_filter(parameter, rank):
    return parameter.reshape(-1, *[1] * rank)


@pytest.mark.parametrize("name", quick_share(CASES, 3))
def test_floats(name):
    (spatial, shape, attributes), (port, sizes) = CASES[name], image_of(name, np.float32)
    check(
        f"({port}) => (y) {{ c = Conv{attributes_of(attributes)}(x, w, b) y = Relu(c) }}",
        lambda x, w, b: (convolved(x, w, **attributes) + by_filter(b, len(spatial))).clip(0),
        *sizes,
        w=floats(*shape),
        b=floats(shape[0]),
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("name", ["padded", "depthwise", "grouped"])
@pytest.mark.parametrize("is_stored", [True, False])
def test_other_types_and_weights_that_are_inputs(name, dtype, is_stored):
    (_, shape, attributes), (port, sizes) = CASES[name], image_of(name, dtype)
    ports = port if is_stored else f"{port}, {name_of(dtype)}{list(shape)} w"
    check(
        f"({ports}) => (y) {{ y = Conv{attributes_of(attributes)}(x, w) }}",
        lambda x, w: convolved(x, w, **attributes),
        sizes[0],
        **({"w": values(dtype, *shape)} if is_stored else {}),
    )


@pytest.mark.parametrize("name", quick_share(CASES, 3))
def test_bytes_are_exact(name):
    """The cases take turns with the signs, and with weights that are inputs."""
    turn, (_, shape, attributes) = list(CASES).index(name), CASES[name]
    left, right = (np.int8 if bit else np.uint8 for bit in divmod(turn % 4, 2))
    port, sizes = image_of(name, left)
    ports, weights = f"{port}, {name_of(left)} p", {"q": codes_of(right, shape[0])}
    if turn % 5 == 4:
        ports += f", {name_of(right)}{list(shape)} w"
    else:
        weights["w"] = codes_of(right, *shape)
    check(
        f"({ports}) => (y) {{ y = ConvInteger{attributes_of(attributes)}(x, w, p, q) }}",
        lambda x, w, p, q: convolved(x - p, w - by_filter(q, w.ndim - 1), **attributes),
        *sizes,
        **weights,
    )


@pytest.mark.parametrize("name", quick_share(["padded", "thin", "grouped", "depthwise"], 3))
def test_between_dequantizations(name):
    (_, shape, attributes), (port, sizes) = CASES[name], image_of(name, np.uint8)
    graph = f"""({port}) => (y) {{ a = DequantizeLinear(x, s, p)
        f = DequantizeLinear<axis = 0>(w, t, q) y = Conv{attributes_of(attributes)}(a, f, b) }}"""

    def reference(x, s, p, w, t, q, b):
        filters = (w - by_filter(q, 3)) * by_filter(t, 3)
        return convolved((x - p) * s, filters, **attributes) + by_filter(b, 2)

    count = shape[0]
    parameters = {"s": np.float32(0.02), "p": np.uint8(119), "t": abs(floats(count)) / 100}
    weights = {"w": codes_of(np.int8, *shape), "q": codes_of(np.int8, count), "b": floats(count)}
    check(graph, reference, *sizes[:2], **parameters, **weights)


def test_a_residual_block_and_a_pool_with_nan():
    def reference(x, w):
        a = np.maximum(convolved(x, w, pads=[1] * 4), 0)
        padded = np.pad(convolved(a, w, pads=[1] * 4) + a, [(0, 0), (0, 0), (1, 0), (1, 0)], "edge")
        return np.lib.stride_tricks.sliding_window_view(padded, (2, 2), (2, 3)).max((4, 5))

    def edit(feeds):
        feeds["x"][0, 3, 0, 0] = np.nan

    graph = """(float[1, 17, H, 9] x) => (y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w) a = Relu(c) d = Conv<pads = [1, 1, 1, 1]>(a, w)
        s = Add(d, a) y = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(s) }"""
    check(graph, reference, *sized("H", (10,), (1,)), edit=edit, w=floats(17, 17, 3, 3) / 8)
