"""A model's stored floats, and how large they are."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import FLOATS, element_type, finite_range
from onnx_norm import progress
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.files.converted import pieces
from onnx_norm.files.serialize import is_weight
from onnx_norm.rewriter.context import Context


def held_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """That of a constant, of an input's default, or of what a ConstantOfShape repeats."""
    node = value.producer()
    if node is not None and node.op_type == "ConstantOfShape" and not node.domain:
        return node.attributes.get_tensor("value")
    return value.const_value if node is None else stored_tensor(value)


def stored_floats(context: Context) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    initializers = [value for graph in context.graphs for value in graph.initializers.values()]
    results = [node.outputs[0] for node in context.nodes("Constant", "ConstantOfShape")]
    for value in (*initializers, *results):
        if element_type(value) in FLOATS and (tensor := held_tensor(value)) is not None:
            yield value, tensor


def stored_peaks(context: Context, goal: DataType) -> dict[ir.Value, float]:
    """The greatest finite magnitude of each stored tensor whose type goes further than `goal`."""
    most = finite_range(goal)[1]
    wider = {v: t for v, t in stored_floats(context) if finite_range(t.dtype)[1] > most}
    peaks = dict.fromkeys(wider, 0.0)
    total = sum(tensor.nbytes for tensor in wider.values() if is_weight(tensor))
    with progress.step("checking weights", total) as advance:
        for value, tensor in wider.items():
            for piece in pieces(tensor):
                sizes = np.abs(piece)
                if not np.isfinite(peak := sizes.max()):
                    peak = sizes[np.isfinite(sizes)].max(initial=0)
                peaks[value] = max(peaks[value], float(peak))
                advance(piece.nbytes if is_weight(tensor) else 0)
    return peaks
