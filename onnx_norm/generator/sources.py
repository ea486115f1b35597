"""Operators that make a tensor from sizes and attributes."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import numpy_helper

from onnx_norm.generator.draft import ANY, FLOAT, Draft, type_code
from onnx_norm.generator.registry import family


@family("Constant", weight=1, exact=True)
def constant(d: Draft, op: str) -> None:
    array = d.values(d.integers(d.integer(0, 2), 0, 3), d.pick(*ANY), "all")
    forms: list[dict[str, Any]] = [{"value": numpy_helper.from_array(array)}]
    if d.opset >= 12:
        forms += [{"value_int": 3}, {"value_ints": [2, -1]}, {"value_floats": [0.5]}]
    d.node(op, **d.pick(*forms))


@family("ConstantOfShape", weight=2, exact=True)
def constant_of_shape(d: Draft, op: str) -> None:
    value = numpy_helper.from_array(d.values([1], d.pick(*ANY), "all"))
    d.node(op, d.integers(d.integer(0, 3), 0, 4), value=d.maybe(value))


@family("EyeLike", weight=2, exact=True)
def eye_like(d: Draft, op: str) -> None:
    dtype = d.maybe(type_code(d.pick(np.float32, np.int32, np.int64)))
    d.node(op, d.data([2], [*FLOAT, np.int32]), dtype=dtype, k=d.maybe(d.integer(-6, 6)))


@family("Range", weight=5)
def range_(d: Draft, op: str) -> None:
    """Decimal fractions put the count next to a whole number, where its rounding shows."""
    dtype = np.dtype(d.pick(np.int64, np.int32, np.float32, np.float32, np.float64))
    unit = d.pick(0.1, 0.1, 0.3, 0.25) if dtype.kind == "f" else 1
    numbers = d.integer(-9, 9), d.integer(-9, 9), d.pick(1, 1, 2, 3, -1, -2)
    d.node(op, *(d.parameter(round(n * unit, 3), dtype) for n in numbers))


@family("BlackmanWindow HammingWindow HannWindow", weight=1)
def window(d: Draft, op: str) -> None:
    size = d.parameter(d.integer(2, 9), d.pick(np.int64, np.int32))
    d.node(op, size, periodic=d.flag(), output_datatype=d.maybe(type_code(np.float64)))


@family("MelWeightMatrix", weight=1)
def mel_weights(d: Draft, op: str) -> None:
    edges = d.pick(0.0, 125.0), d.pick(3000.0, 3800.0)
    d.node(op, d.integer(1, 6), d.pick(15, 16, 32, 64), d.pick(8192, 16000), *edges)


@family("RandomNormal RandomUniform", weight=1)
def noise(d: Draft, op: str) -> None:
    d.node(op, shape=d.integers(d.integer(1, 3), 1, 4), seed=d.maybe(1.0))
    d.hides_values = True


@family("Bernoulli Multinomial RandomNormalLike RandomUniformLike", weight=1)
def noise_like(d: Draft, op: str) -> None:
    x = d.input(d.between(d.integers(2, 1, 4), 0, 1, np.float32))
    d.node(op, x, sample_size=d.maybe(3), seed=d.maybe(1.0))
    d.hides_values = True
