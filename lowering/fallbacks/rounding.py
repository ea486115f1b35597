"""Where a float's last bit matters, and what it takes to get that bit right.

It matters where a discontinuity follows, as in floor(21 / 7), with nothing between that is only
approximate anyway. There TOSA corrects its quotients and roots, and no product is fused.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import ml_dtypes
import onnx_ir as ir

from lowering.common.dtypes import BFLOAT16, DOUBLE, FLOAT, FLOATS
from lowering.common.traits import Trait, has_trait
from lowering.core.tensor import Tensor

# XLA and IREE take less for zero. float16 is computed in float, where all its values are normal.
LEAST_NORMAL = {t: float(ml_dtypes.finfo(t.numpy()).tiny) for t in (BFLOAT16, FLOAT, DOUBLE)}


class LastBit:
    """Follows a builder from node to node."""

    def __init__(self) -> None:
        self.matters = True
        self._approximate: set[ir.Node] | None = None
        self._is_in_formula = False

    def enter(self, node: ir.Node) -> None:
        if self._approximate is None:  # The first node is the main graph's.
            assert node.graph is not None
            self._approximate = _approximate_nodes(node.graph)
        self.matters = node not in self._approximate

    @contextlib.contextmanager
    def formula(self) -> Iterator[None]:
        """Encloses a dialect's own steps for one primitive, which fusing does not harm."""
        outer, self._is_in_formula = self._is_in_formula, True
        try:
            yield
        finally:
            self._is_in_formula = outer

    def forbids_fusing(self, name: str, dtype: ir.DataType) -> bool:
        """Returns whether this primitive's result must be `unfused`."""
        return name == "mul" and dtype in FLOATS and self.matters and not self._is_in_formula


def unfused(product: Tensor) -> Tensor:
    """Makes a product round by itself. LLVM, in IREE and XLA, would add to it first."""
    return product.eq(product).where(product, math.nan)


def _approximate_nodes(graph: ir.Graph) -> set[ir.Node]:
    """Returns the nodes of the main graph whose last bit does not matter."""
    approximate: set[ir.Node] = set()
    for node in reversed(graph):
        readers = [reader for value in node.outputs for reader, _ in value.uses()]
        is_passed_on = (
            not node.domain and not _is_discontinuous(node) and approximate.issuperset(readers)
        )
        if is_passed_on or has_trait(node, Trait.IGNORES_LAST_BIT):
            approximate.add(node)
    return approximate


def _is_discontinuous(node: ir.Node) -> bool:
    if node.op_type == "Pow":  # Only in its exponent, which is whole or not.
        return not node.inputs[1] or not node.inputs[1].is_initializer()
    return has_trait(node, Trait.DISCONTINUOUS | Trait.DISCONTINUOUS_PARAMETER) or (
        node.op_type == "Cast" and node.outputs[0].dtype not in FLOATS
    )
