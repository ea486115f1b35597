"""The ways in which a float tensor can be had from integers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from lowering.common.dtypes import FLOAT, INT8, INT32, Array
from lowering.common.intervals import INT32_RANGE
from lowering.core.scopes import Table
from lowering.core.tensor import Tensor
from lowering.tosa import views
from lowering.tosa.agreement import Note
from lowering.tosa.quantized import int8, ties
from lowering.tosa.views import View, array_of

# Each QuantizeLinear builds its form anew, so one that takes more steps than this is not kept.
MAX_COST = 200
# In steps of the result. With the last rounding, it is then within one step.
MAX_ERROR = 0.5
# Past this the model has an infinity, which integers would not.
_GREATEST_FLOAT = float(np.finfo(np.float32).max)


class Grid(NamedTuple):
    """Where a QuantizeLinear puts its codes."""

    step: float
    zero: int

    def codes_of(self, real: Array | float) -> Array:
        """With ONNX's roundings. NaN has the least code."""
        with np.errstate(all="ignore"):
            steps = np.rint(np.asarray(real, np.float32) / np.float32(self.step)) + self.zero
        return np.asarray(np.fmax(steps, -128).clip(max=127), np.int8)


@dataclass(frozen=True)
class Tabulated:
    """Any function of one tensor of codes. `table` has its value for each of the 256."""

    codes: Tensor
    table: Array
    cost = 1

    def on(self, grid: Grid) -> Tensor | None:
        return int8.look_up(self.codes, grid.codes_of(self.table))

    def as_scaled(self) -> Scaled | None:
        """If all values are multiples of one step, as they are after a DequantizeLinear."""
        values = np.union1d(self.table, [0]).astype(float)
        if len(values) < 2 or not np.isfinite(values).all():
            return None
        span = values[-1] - values[0]
        count = round(span / np.diff(values).min())
        steps = self.table.astype(float) * (count / span)
        if count > 255 or abs(steps - np.rint(steps)).max() > 1e-4:
            return None
        whole = np.rint(steps).astype(int)
        # The zero point that leaves the greatest code as it is, if that leaves room for the rest.
        zero = int(np.clip(127 - whole[-1], -128 - min(whole.min(), 0), 127 - max(whole.max(), 0)))
        scale = np.array(span / count, ndmin=self.codes.rank)
        magnitude = int(abs(whole).max())
        return Scaled(lambda: int8.look_up(self.codes, whole + zero), scale, magnitude, zero)


@dataclass(frozen=True)
class Scaled:
    """`(integers() - zero) * scale`. The scale has the tensor's rank, and broadcasts.

    The integers are int8, or int32 with no zero point.
    """

    integers: Callable[[], Tensor]
    scale: Array
    magnitude: int  # No integer is farther from `zero`.
    zero: int = 0
    # How far it may be from the true value, in steps of the greatest scale.
    error: float = 0
    cost: int = 1
    # The integers plus a constant, if their op can add one.
    with_bias: Callable[[Tensor], Tensor] | None = None
    # Each integer is a sum of multiples of these, which broadcast. They tell if ties are common.
    grains: tuple[Array | float, ...] = (1,)

    def centered(self) -> Tensor:
        """As int32, in the form from which a product recovers the bytes and their zero point."""
        return self.integers().cast(INT32) - self.zero

    def times(self, factor: Array | float) -> Tensor:
        """As int32, rounded."""
        if (x := self.integers()).dtype == INT32 and np.all(factor == 1):
            return x
        return int8.rescale(x, factor, less=self.zero)

    def on(self, grid: Grid) -> Tensor | None:
        factor = self.scale / grid.step
        if not int8.can_rescale(factor) or self.error * factor.max() > MAX_ERROR:
            return None
        x, zero, limit = self.integers(), self.zero, int8.greatest_operand(factor)
        if array_of(x) is None and ties.are_common([grain * factor for grain in self.grains]):
            if (codes := ties.to_even(x, factor, self.magnitude, zero, grid.zero)) is not None:
                views.emitter_of(x).note(Note.RESCALED)
                return codes
        if self.magnitude > limit:  # Only what saturates anyway is lost, unless the factors differ.
            if limit * factor.min() < 256:
                return None
            x, zero = views.relabelled(self.times(1), INT32).maximum(-limit).minimum(limit), 0
        views.emitter_of(x).note(Note.RESCALED)
        return int8.rescale(x, factor, INT8, less=zero, plus=grid.zero)

    def after(self, step: Callable[[Tensor], Tensor], scale: Array) -> Scaled:
        """With its integers moved about by `step`."""

        def integers() -> Tensor:
            return step(self.integers())

        cost = self.cost + 1
        return replace(self, integers=integers, scale=scale, cost=cost, with_bias=None, grains=(1,))


@dataclass(frozen=True)
class Deferred:
    """What can be computed only once the grid is known: most often, the same op on codes."""

    on: Callable[[Grid], Tensor | None]
    cost: int


Form: TypeAlias = Tabulated | Scaled | Deferred
_FORMS = Table[object, Form]()


def note(y: Tensor, form: Form | None) -> None:
    """Record that `y` has this form. The note lasts as long as the region that is being built."""
    overflows = isinstance(form, Scaled) and (
        form.magnitude > INT32_RANGE.high or form.magnitude * form.scale.max() > _GREATEST_FLOAT
    )
    if form is not None and form.cost <= MAX_COST and not overflows and 0 not in y.shape:
        _FORMS.of(views.emitter_of(y).scopes).once(_key(y), lambda: form)


def form_of(x: object) -> Form | None:
    return _FORMS.of(views.emitter_of(x).scopes).get(_key(x)) if isinstance(x, Tensor) else None


def scaled(x: Tensor | None) -> Scaled | None:
    return as_scaled(form_of(x))


def as_scaled(form: Form | None) -> Scaled | None:
    if isinstance(form, Tabulated):
        return form.as_scaled()
    return form if isinstance(form, Scaled) else None


def real_constant(x: Tensor) -> Array | None:
    """The elements, if they are known now. A large quantized weight's are not kept as floats."""
    if (array := array_of(x)) is not None:
        return array
    form = form_of(x)
    if (
        not isinstance(form, Scaled)
        or form.cost > 2
        or (whole := array_of(form.integers())) is None
    ):
        return None
    return np.asarray((whole.astype(float) - form.zero) * form.scale)


def quantized(x: Tensor, grid: Grid) -> Tensor | None:
    """The codes of a float tensor, if integers can give them."""
    if x.dtype == FLOAT and (array := array_of(x)) is not None:
        return views.constant(x, grid.codes_of(array))
    return None if (form := form_of(x)) is None else form.on(grid)


def on_codes(x: Tensor, step: Callable[[Tensor, Grid], Tensor]) -> Deferred | None:
    """For an op that gives the same whether it comes before the quantization or after it."""
    if (form := form_of(x)) is None:
        return None

    def on(grid: Grid) -> Tensor | None:
        return None if (codes := form.on(grid)) is None else step(codes, grid)

    return Deferred(on, form.cost + 1)


def _key(x: Tensor) -> object:
    if isinstance(x.handle, View):
        return x.handle.source, x.handle.strides, x.shape
    return x
