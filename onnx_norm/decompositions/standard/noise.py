"""Random operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowering.common.dtypes import BOOL, FLOATS, INTEGERS
from onnx_norm.decompositions.registry import Site, decomposition
from onnx_norm.decompositions.standard._faults import centring
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Dropout", types=INTEGERS, uses="")
def dropout(x: Expr, ratio: Expr | None = None, /, **attributes: Any) -> Expr:
    """Without a `training_mode` operand, Dropout passes its operand on."""
    return x


def _drops_nothing(x: Expr, ratio: Expr | None = None, training: Expr | None = None) -> bool:
    switches = (each.elements for each in (ratio, training) if each is not None)
    return training is None or any(each is not None and not each.any() for each in switches)


@decomposition("Dropout", since=12, types=FLOATS, uses="Expand Shape", when=_drops_nothing)
def idle_dropout(
    x: Expr, *switches: Expr | None, site: Site, seed: int = 0
) -> Sequence[Expr | None]:
    """Outside training, or with a ratio of 0, Dropout keeps every element."""
    return x, op.Expand(x.constant(True, BOOL), op.Shape(x)) if site.needs(1) else None


@centring("Multinomial", uses="Multinomial ReduceMax Sub")
def centred_multinomial(logits: Expr, **attributes: Any) -> Expr:
    """Shifts the greatest logit to 0, since all the exponentials could otherwise vanish."""
    return op.Multinomial(logits - op.ReduceMax(logits, axes=[1]), **attributes)
