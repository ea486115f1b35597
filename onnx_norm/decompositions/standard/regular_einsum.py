"""An Einsum with a letter for each axis, whose operands neither broadcast nor repeat a label."""

from __future__ import annotations

import string
from collections.abc import Iterable

from lowering.common.einsum import parse_equation
from onnx_norm.decompositions.registry import decomposition
from onnx_norm.rewriter.expr import Expr, Size, op


@decomposition(
    "Einsum",
    uses="Concat Einsum Expand Gather Shape Unsqueeze",
    lifts="irregular-einsum",
)
def regular_einsum(*operands: Expr, equation: str) -> Expr:
    terms, result = parse_equation(equation, [x.rank for x in operands])
    unnamed = sorted({label for term in terms for label in term if not label.isalpha()})
    letters = dict(
        zip(unnamed, (c for c in string.ascii_letters if c not in equation), strict=False)
    )

    def spelled(labels: Iterable[str]) -> str:
        return "".join(letters.get(label, label) for label in labels)

    def repeats(label: str, own: Expr) -> Size:
        """As many as another operand has on this axis."""
        pairs = zip(operands, terms, strict=True)
        sizes = [x.size(term.index(label)) for x, term in pairs if label in term and x is not own]
        return next((size for size in sizes if size != 1), 1) if label in letters else 1

    regular = []
    for x, term in zip(operands, terms, strict=True):
        shape = [repeats(label, x) for label in term]
        y = op.Expand(x, x.vector(*shape)) if any(size != 1 for size in shape) else x
        if len(distinct := dict.fromkeys(term)) < len(term):
            y = op.Einsum(y, equation=f"{spelled(term)}->{spelled(distinct)}")
        regular.append(y)
    inputs = ",".join(spelled(dict.fromkeys(term)) for term in terms)
    return op.Einsum(*regular, equation=f"{inputs}->{spelled(result)}")
