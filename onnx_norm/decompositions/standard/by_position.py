"""Move each element's position in its place, and then look the elements up."""

from __future__ import annotations

from typing import Any

from lowering.common.dtypes import INT32, STANDARD
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, op

_TYPES = [dtype for dtype in STANDARD if dtype != INT32]
_USES = "Gather Range Reshape Shape Size"


def _only_moves(*, mode: str, coordinate_transformation_mode: str = "") -> bool:
    return mode == "nearest" and coordinate_transformation_mode != "tf_crop_and_resize"


@decomposition("Resize", types=_TYPES, uses=f"Resize {_USES}", when=_only_moves)
@decomposition("Upsample", types=_TYPES, uses=f"Upsample {_USES}", when=_only_moves)
def by_position(x: Expr, *parameters: Expr | None, op_type: str, **attributes: Any) -> Expr:
    positions = op.Range(0, op.Size(x).cast(INT32), 1).reshape_like(x)
    moved = op[op_type](positions, *parameters, **attributes)
    return op.Gather(op.Reshape(x, shape=[-1]), moved)
