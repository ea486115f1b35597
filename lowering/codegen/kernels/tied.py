"""An embedding table that is also the weights of a product. It is stored once, packed for that."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from lowering.codegen.kernels.packing import Packing
from lowering.codegen.kernels.values import KernelValues
from lowering.codegen.machine import Simd
from lowering.codegen.tiles.plain import Plain
from lowering.common.dtypes import FLOAT
from lowering.core.tensor import Tensor
from lowering.linalg.body import Body, Scalar
from lowering.linalg.primitives import strided


def tied_table(node: ir.Node) -> ir.TensorProtocol | None:
    """Returns the table of a Gather of rows, if a product reads those rows as its columns."""
    if node.op_type != "Gather" or not node.inputs[0] or node.attributes.get_int("axis"):
        return None
    table = node.inputs[0].const_value
    if table is None or table.dtype != FLOAT or len(table.shape) != 2:
        return None
    return table if any(_multiplies(*use) for use in node.inputs[0].uses()) else None


def _multiplies(reader: ir.Node, operand: int) -> bool:
    if reader.op_type == "Transpose":
        return any((node.op_type, n) == ("MatMul", 1) for node, n in reader.outputs[0].uses())
    return (reader.op_type, operand) == ("Gemm", 1) and reader.attributes.get_int("transB") == 1


def from_panels(table: Tensor, simd: Simd, packing: Packing, values: KernelValues) -> Tensor:
    """Returns the same matrix, read from the panels of its transpose."""
    rows, depth = table.shape
    assert isinstance(depth, int)
    format = Plain(simd=simd, stored=FLOAT).for_columns(rows)
    [panels] = packing.matrices(format, table.transpose([1, 0]).unsqueeze([0]))()

    def element(body: Body, at: Sequence[Scalar]) -> Scalar:
        panel, column = (
            body.op(name, "index", at[0], body.index(format.width))
            for name in ("arith.divui", "arith.remui")
        )
        step = strided(body, panel, depth, at[1], 1)
        return values.read(body, panels, [strided(body, step, format.width, column, 1)])

    return Tensor(table.builder, FLOAT, table.shape, values.fuse(element, []))
