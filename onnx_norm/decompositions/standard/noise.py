"""Random operators."""

from __future__ import annotations

from typing import Any

from lowering.common.dtypes import INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.decompositions.standard._faults import centring
from onnx_norm.rewriter.expr import Expr, op


@decomposition("Dropout", types=INTEGERS, uses="")
def dropout(x: Expr, ratio: Expr | None = None, /, **attributes: Any) -> Expr:
    """Without a `training_mode` operand, Dropout passes its operand on."""
    return x


@centring("Multinomial", uses="Multinomial ReduceMax Sub")
def centred_multinomial(logits: Expr, **attributes: Any) -> Expr:
    """Shifts the greatest logit to 0, since all the exponentials could otherwise vanish."""
    return op.Multinomial(logits - op.ReduceMax(logits, axes=[1]), **attributes)
