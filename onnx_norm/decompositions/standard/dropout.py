"""Without a `training_mode` operand, Dropout passes its operand on."""

from __future__ import annotations

from typing import Any

from lowering.common.dtypes import INTEGERS
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr


@decomposition("Dropout", types=INTEGERS, uses="")
def dropout(x: Expr, ratio: Expr | None = None, /, **attributes: Any) -> Expr:
    return x
