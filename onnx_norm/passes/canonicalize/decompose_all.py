"""Decomposing every node that can be. No pipeline does this; it is for lit tests."""

from __future__ import annotations

from onnx_norm.decompositions.search import decompose
from onnx_norm.report import Code
from onnx_norm.rewriter.context import Context
from onnx_norm.rewriter.decisions import apply


def decompose_all(context: Context) -> None:
    """The nodes that a decomposition inserts stay as they are."""
    for node in context.nodes():
        if node not in context.editor.inserted:
            if found := decompose(node, context, Code.TARGET_FORM, "it was asked for"):
                apply(found, node, context)
