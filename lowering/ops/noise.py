"""Random operators. Each number is a hash of the module's state and of where it is drawn.

The state is four uint32: a key, and a 64-bit count of calls. All arithmetic has 32 bits, since TOSA
has no more.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import TypeAlias

from onnx_ir import DataType

from lowering.common.dtypes import BOOL, DOUBLE, FLOAT, INT32, INT64, UINT32, finite_range
from lowering.common.errors import Invalid
from lowering.core import sizes
from lowering.core.builder import Iteration
from lowering.core.registry import Site, rule
from lowering.core.sizes import Dim
from lowering.core.tensor import Tensor, stack
from lowering.ops.reductions import arg_max

# The low and the high half of 64 bits.
_Words: TypeAlias = tuple[Tensor, Tensor]

# Each draws from streams of its own, so that one seed does not tie them together.
_UNIFORM, _RADIUS, _ANGLE, _CLASSES = range(4)
# A Multinomial needs a number for each sample and class, so it draws the samples in blocks: of
# about this many numbers, or of this many samples if the logits' shape is dynamic.
_BLOCK_NUMBERS, _BLOCK_SAMPLES = 2**20, 64


def next_state(state: Tensor) -> Tensor:
    """Returns the state with one more call counted."""
    first, second, low, high = (state.at(0, index) for index in range(4))
    return stack([first, second, low + 1, high + low.eq(2**32 - 1).cast(UINT32)], 0)


def _mix(x: Tensor) -> Tensor:
    """Scrambles a word with MurmurHash3's finalizer."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


def _fold_in(key: _Words, low: Tensor | int, high: Tensor | int) -> _Words:
    """Returns a new key. For a given `key`, no two numbers give the same one."""
    first = _mix(key[0] ^ low)
    second = _mix(key[1] ^ high ^ first)
    return _mix(first ^ second), second


def _halves(number: Tensor) -> _Words:
    """Splits 64 bits by way of int32: IREE cannot compile a scalar's cast from int64 to uint32."""
    return number.cast(INT32).bitcast(UINT32), (number >> 32).cast(INT32).bitcast(UINT32)


def _key(site: Site, seed: float | None, part: int, counts: Sequence[Dim]) -> _Words:
    """As in ONNX Runtime, nodes with one seed and size agree, and yet change from call to call."""
    builder, stream = site.builder, site.stream()
    first, second, *calls = (stream.state.at(0, index) for index in range(4))
    name = repr((stream.node if seed is None else float(seed), part))
    high, low = divmod(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]), 2**32)
    key = builder.constant(low, UINT32), builder.constant(high, UINT32)
    if seed is None:
        key = _fold_in(key, first, second)
    for number in (*counts, *stream.iterations):
        key = _fold_in(key, *_halves(builder.constant(number, INT64)))
    key = _fold_in(key, *calls)
    for word in key:
        builder.commit(word)
    return key


def _unit(
    site: Site,
    shape: Sequence[Dim],
    dtype: int,
    seed: float | None,
    part: int = _UNIFORM,
    block: Sequence[Dim] = (),
) -> Tensor:
    """Draws uniformly from [0, 1), as double if `dtype` is that, and otherwise as float."""
    count = sizes.product(shape)
    low, high = _fold_in(
        _key(site, seed, part, [count, *block]), *_halves(site.builder.arange(count))
    )
    if dtype == DOUBLE:
        unit = low.cast(DOUBLE) * 2.0**-32 + (high >> 11).cast(DOUBLE) * 2.0**-53
    else:
        unit = (low >> 8).cast(FLOAT) * 2.0**-24
    return unit.reshape(shape)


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
    return (low + (high - low) * _unit(site, shape, dtype, seed)).cast(DataType(dtype))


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
    """Draws by the method of Box and Muller."""
    u, v = (_unit(site, shape, dtype, seed, part) for part in (_RADIUS, _ANGLE))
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
    """Gives 1 with probability `p`, as the operator's text says. Its function body has 1 - p."""
    return (_unit(site, p.shape, p.dtype, seed) < p.widened()).cast(DataType(dtype or p.dtype))


@rule("Multinomial")
def multinomial(
    logits: Tensor, *, site: Site, dtype: int, sample_size: int, seed: float | None = None
) -> Tensor:
    """Draws by the Gumbel-max trick. As in ONNX Runtime, only finite logits have a chance."""
    if logits.rank != 2 or sample_size < 1:
        raise Invalid("it needs a matrix of logits, and at least one sample")
    (batch, classes), x = logits.shape, logits.widened()
    x = (x.abs() < math.inf).where(x, -math.inf)
    x = (x - x.max(1, keepdims=True).maximum(finite_range(x.dtype)[0])).cast(FLOAT)
    site.builder.commit(x)
    fitting = _BLOCK_NUMBERS // (x.size + 1) + 1 if isinstance(x.size, int) else _BLOCK_SAMPLES
    count = min(sample_size, fitting)

    def draw(block: Dim, _: Sequence[Tensor] = ()) -> Iteration:
        unit = _unit(site, [count, batch, classes], FLOAT, seed, _CLASSES, [block])
        scores = x - (-(-unit.maximum(2.0**-25)).apply("log1p")).log()
        site.builder.commit(scores)
        return Iteration([], [arg_max(scores, axis=2, keepdims=0).cast(DataType(dtype))])

    blocks = math.ceil(sample_size / count)
    [samples] = draw(0).scan_outputs if blocks == 1 else site.builder.loop(blocks, [], draw)
    return samples.reshape([blocks * count, batch]).slice(0, 0, sample_size).transpose([1, 0])


@rule("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    site: Site,
    seed: int | None = None,
) -> list[Tensor]:
    builder = site.builder
    if training_mode is None or _is_zero(training_mode) or _is_zero(ratio):
        return [x, builder.constant(True, BOOL).broadcast(x.shape)]
    share = builder.constant(0.5, FLOAT) if ratio is None else ratio.cast(FLOAT).reshape([])
    share = training_mode.reshape([]).where(share, 0)
    ((share >= 0) & (share < 1)).require("the ratio is outside [0, 1)")
    mask = _unit(site, x.shape, FLOAT, seed) >= share
    real = DOUBLE if x.dtype == DOUBLE else FLOAT
    return [(x.cast(real) * mask.cast(real) / (1 - share).cast(real)).cast(x.dtype), mask]


def _is_zero(x: Tensor | None) -> bool:
    return x is not None and x.constant is not None and not x.constant.any()
