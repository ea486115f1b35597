"""Which nodes need correctly rounded quotients and roots, which cost TOSA twenty ops and not two.

The last bit matters where a discontinuity follows, as in floor(21 / 7), with nothing between that
is only approximate anyway.
"""

from __future__ import annotations

import onnx_ir as ir

from lowering.common.dtypes import FLOATS
from lowering.common.traits import Trait, has_trait


def approximate_nodes(graph: ir.Graph) -> set[ir.Node]:
    """The nodes of the main graph whose last bit does not matter."""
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
