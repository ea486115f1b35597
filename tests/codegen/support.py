"""Small models through the native engine, against NumPy in 64 bits."""

import inspect

import numpy as np
import onnx

import onnx_norm
from tests.support import FLOATS, parse, values

# More than one, and no divisor of most counts of tiles.
THREADS = 3
_TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-13}


def model_of(graph, **weights):
    model = parse(graph, opset=25, ir_version=13)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def native(model, **options):
    return onnx_norm.backend.prepare(model, engine="native", threads=THREADS, **options).run


def codes_of(dtype, *shape, seed=0):
    """Bytes, of which most are at the ends of the range, where an instruction would saturate."""
    info, rng = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    anywhere = rng.integers(info.min, info.max, shape, endpoint=True)
    return np.choose(rng.integers(0, 3, shape), [info.min, info.max, anywhere]).astype(dtype)


def feeds_for(model, sizes):
    feeds = {}
    for seed, port in enumerate(model.graph.input):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type).type
        shape = [sizes.get(d.dim_param, d.dim_value) for d in port.type.tensor_type.shape.dim]
        make = codes_of if dtype in (np.int8, np.uint8) else values
        feeds[port.name] = make(dtype, *shape, seed=100 + seed)
    return feeds


def widened(x):
    return x if x.dtype == bool else x.astype(float if x.dtype.type in FLOATS else np.int64)


def assert_close(actual, expected, tolerance=None):
    """Integers are equal. A sum that cancels keeps its terms' error, so floats go by the largest."""
    for got, want in zip(actual, expected, strict=True):
        assert got.shape == want.shape
        if got.dtype.type not in FLOATS:
            np.testing.assert_array_equal(got, want.astype(got.dtype))
            continue
        close = tolerance or _TOLERANCES[got.dtype.name]
        scale = abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got.astype(float), want, close, close * scale)


def check(graph, reference, *sizes, tolerance=None, edit=None, **weights):
    """Runs the first `sizes` as static ones. If there are more, one dynamic module runs them all.

    `reference` takes inputs and weights by name. `edit` may change the inputs beforehand.
    """
    model, (first, *others) = model_of(graph, **weights), sizes or [{}]
    ways = [(native(model, dims=first), [first]), *([(native(model), sizes)] if others else [])]
    for run, cases in ways:
        for case in cases:
            feeds = feeds_for(model, case)
            if edit:
                edit(feeds)
            known = feeds | weights
            with np.errstate(all="ignore"):
                names = inspect.signature(reference).parameters
                expected = reference(*(widened(np.asarray(known[name])) for name in names))
            expected = expected if isinstance(expected, tuple) else (expected,)
            assert_close(run(feeds), expected, tolerance)


def sized(names, *rows):
    """`sized("M K", (1, 2), (3, 4))` gives a mapping for each row."""
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


def convolved(x, w, *, pads=None, strides=None, dilations=None, group=1):
    rank = x.ndim - 2
    pads, strides, dilations = (
        pads or [0] * 2 * rank,
        strides or [1] * rank,
        dilations or [1] * rank,
    )
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    spans = [(n - 1) * d + 1 for n, d in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    axes = [1, *range(2 + rank, 2 + 2 * rank)], range(1, w.ndim)
    groups = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(a, b, axes) for a, b in groups], -1), -1, 1)


def attributes_of(attributes):
    listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    return f"<{listed}>" if listed else ""
