"""The mark of a node whose known fault is made harmless by the nodes around it.

It is saved with the model, so that a second run does not guard the node again.
"""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

_KEY = "onnx_norm.guarded."


def mark_guarded(node: ir.Node, subjects: Iterable[str]) -> None:
    """`subjects` are those of a target's limits."""
    node.metadata_props.update({_KEY + subject: node.op_type for subject in subjects})


def guards_of(node: ir.Node) -> frozenset[str]:
    """A mark names its operator, since whatever replaces a node inherits its metadata."""
    keys = (key for key, op_type in node.metadata_props.items() if op_type == node.op_type)
    return frozenset(key.removeprefix(_KEY) for key in keys if key.startswith(_KEY))
