"""Half spectra whose bins do not suit the length of their transform."""

from __future__ import annotations

import numpy as np

from onnx_norm.passes.repair.disputes.suspect import Suspect
from onnx_norm.rewriter.decisions import Decision
from onnx_norm.rewriter.expr import Expr, op


def misfit_spectrum(s: Suspect) -> Decision | None:
    if not (s.attributes.get("inverse") and s.attributes.get("onesided")):
        return None
    stated = (
        s.constant(2)
        if s.operand(2)
        else s.attributes.get("axis", 1 if s.context.opset < 20 else -2)
    )
    if stated is None or (length := s.constant(1)) is None or not (dims := s.dims(0)):
        return None
    if np.size(stated) != 1 or length.size != 1:
        return None
    axis, wanted = np.asarray(stated).item() % len(dims), length.item() // 2 + 1
    if (bins := dims[axis]) is None or bins == wanted:
        return None

    def fitted(x: Expr, *others: Expr | None) -> Expr:
        after = [wanted - bins if each == axis else 0 for each in range(x.rank)]
        x = op.Pad(x, pads=[0] * x.rank + after) if bins < wanted else x.slice(axis, 0, wanted)
        return op.DFT(x, *others, **s.node.attributes)

    return s.as_specified("can misread a half spectrum of another length", s.by(fitted))
