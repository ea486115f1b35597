"""Random operators. A module has no state, so each node gives the same numbers on every run."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence

from onnx_ir import DataType

from lowering import sizes
from lowering.common.dtypes import DOUBLE, FLOAT
from lowering.registry import Site, rule
from lowering.sizes import Dim
from lowering.tensor import Tensor

# The step and the mixing rounds of SplitMix64.
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
_DIGITS = {DOUBLE: 53, FLOAT: 24}


def _unit(site: Site, shape: Sequence[Dim], dtype: int, stream: object) -> Tensor:
    """Uniform in [0, 1): a hash of each element's position."""
    start = int.from_bytes(hashlib.blake2b(repr(stream).encode(), digest_size=8).digest())
    bits = site.builder.arange(sizes.product(shape)).cast(DataType.UINT64) * _STEP + start
    for shift, factor in _ROUNDS:
        bits = (bits ^ (bits >> shift)) * factor
    real = DOUBLE if dtype == DOUBLE else FLOAT
    return ((bits >> (64 - _DIGITS[real])).cast(real) * 2.0 ** -_DIGITS[real]).reshape(shape)


@rule("RandomUniform")
def random_uniform(
    *,
    site: Site,
    shape: Sequence[Dim],
    dtype: int,
    low: float,
    high: float,
    seed: float | None = None,
) -> Tensor:
    unit = _unit(site, shape, dtype, site.path if seed is None else seed)
    return (low + (high - low) * unit).cast(DataType(dtype))


@rule("RandomNormal")
def random_normal(
    *,
    site: Site,
    shape: Sequence[Dim],
    dtype: int,
    mean: float,
    scale: float,
    seed: float | None = None,
) -> Tensor:
    """By Box and Muller."""
    u, v = (
        _unit(site, shape, dtype, (site.path if seed is None else seed, part)) for part in range(2)
    )
    normal = (-2 * (1 - u).log()).sqrt() * (2 * math.pi * v).apply("cos")
    return (mean + scale * normal).cast(DataType(dtype))


@rule("RandomUniformLike")
def random_uniform_like(
    x: Tensor,
    *,
    site: Site,
    low: float,
    high: float,
    dtype: int | None = None,
    seed: float | None = None,
) -> Tensor:
    return random_uniform(
        site=site, shape=x.shape, dtype=dtype or x.dtype, low=low, high=high, seed=seed
    )


@rule("RandomNormalLike")
def random_normal_like(
    x: Tensor,
    *,
    site: Site,
    mean: float,
    scale: float,
    dtype: int | None = None,
    seed: float | None = None,
) -> Tensor:
    return random_normal(
        site=site, shape=x.shape, dtype=dtype or x.dtype, mean=mean, scale=scale, seed=seed
    )


@rule("Bernoulli")
def bernoulli(
    p: Tensor, *, site: Site, dtype: int | None = None, seed: float | None = None
) -> Tensor:
    """1 with probability `p`, as the operator's text says. ONNX's function body gives 1 - p."""
    unit = _unit(site, p.shape, p.dtype, site.path if seed is None else seed)
    return (unit < p.widened()).cast(DataType(dtype or p.dtype))
