"""Masks that ONNX Runtime reads or draws against the specification."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import onnx_ir as ir

from lowering.common.dtypes import FLOATS, Array, element_type
from lowering.common.traits import Trait, has_trait
from onnx_norm.analysis.facts import stored_tensor
from onnx_norm.passes.repair.disputes.suspect import Suspect
from onnx_norm.report import Grade
from onnx_norm.rewriter.builder import Build
from onnx_norm.rewriter.decisions import Decision
from onnx_norm.rewriter.expr import Expr, building, op, results


def inverted_draw(s: Suspect) -> Decision | None:
    """ONNX's function body has the same fault, so every consumer that expands it needs this."""
    return s.as_specified("gives 1 with probability 1 - p", bernoulli_as_specified(s.node))


def bernoulli_as_specified(node: ir.Node) -> Build:
    """Returns a form of a Bernoulli node that gives 1 with probability p in every consumer."""

    def drawn(p: Expr) -> Expr:
        uniform = op.RandomUniformLike(wide := p.widened(), seed=node.attributes.get("seed"))
        return (uniform < wide).cast(element_type(node.outputs[0]) or p.dtype)

    return building(drawn, *node.inputs)


def blank_mask(s: Suspect) -> Decision | None:
    masks = [y for y in s.node.outputs[1:] if y.uses() or y.is_graph_output()]
    if s.context.opset >= 12 or not masks:
        return None

    def kept(x: Expr) -> list[Expr]:
        ones = op.Expand(x.constant(1), op.Shape(x))
        return [op.Identity(x), ones.cast(element_type(masks[0]) or x.dtype)]

    fault = "gives a mask of zeros before opset 12, though nothing is dropped"
    return s.as_specified(fault, s.by(kept))


def lone_query(s: Suspect) -> Decision | None:
    """With the query twice, ONNX Runtime masks the first as it should."""
    if not s.attributes.get("is_causal") or s.operand(4) is None:
        return None
    queries, keys = ((s.dims(index) or [])[-2:-1] for index in (0, 1))
    if queries != [1] or not keys or (keys[0] or 0) < 2:
        return None

    def twice(q: Expr, k: Expr, v: Expr, mask: Expr | None, *others: Expr | None) -> list[Expr]:
        mask = None if mask is None else op.Expand(mask, mask.vector(2, 1))
        operands = op.Concat(q, q, axis=-2), k, v, mask, *others
        found = results("Attention", len(s.node.outputs), *operands, **s.node.attributes)
        return [y if index in (1, 2) else y.slice(-2, 0, 1) for index, y in enumerate(found)]

    return s.as_specified("lets a single query after a past see every new key", s.by(twice))


def lowest_mask(s: Suspect) -> Decision | None:
    """The next float up is as low for every purpose, and ONNX Runtime adds it like any other."""
    mask = s.operand(3)
    if mask is None or (dtype := element_type(mask)) is None or dtype not in FLOATS:
        return None
    lowest = np.asarray(ml_dtypes.finfo(dtype.numpy()).min)
    if not _may_hold(mask, lowest):
        return None

    def raised(q: Expr, k: Expr, v: Expr, mask: Expr, *others: Expr | None) -> list[Expr]:
        above = mask.constant(np.nextafter(lowest, np.zeros_like(lowest)))
        mask = op.Where(op.Equal(mask, mask.constant(lowest)), above, mask)
        return results(
            "Attention", len(s.node.outputs), q, k, v, mask, *others, **s.node.attributes
        )

    fault = "gives zeros for a row that is masked throughout with the lowest float"
    return s.as_specified(fault, s.by(raised), Grade.ROUNDING)


def _may_hold(mask: ir.Value, number: Array) -> bool:
    """Returns False only if each element is picked from constants that are not the number."""
    pending, seen = [mask], {mask}
    while pending:
        if (tensor := stored_tensor(value := pending.pop())) is not None:
            with np.errstate(over="ignore"):
                if (tensor.numpy().astype(number.dtype) == number).any():
                    return True
            continue
        if (node := value.producer()) is None or node.domain:
            return True
        if node.op_type == "Where":
            sources = node.inputs[1:2] if _replaces(node, number) else node.inputs[1:]
        elif node.op_type == "Cast" or has_trait(node, Trait.LAYOUT):
            sources = node.inputs[:1]
        else:
            return True
        pending += (new := [x for x in sources if x is not None and x not in seen])
        seen.update(new)
    return False


def _replaces(where: ir.Node, number: Array) -> bool:
    """Whether this is `Where(Equal(x, number), other, x)`, with any casts on the way."""
    condition, _, x = map(_uncast, where.inputs)
    test = None if condition is None else condition.producer()
    if test is None or test.op_type != "Equal":
        return False
    compared, constant = map(_uncast, test.inputs)
    tensor = None if constant is None else stored_tensor(constant)
    return compared is x and tensor is not None and np.array_equal(tensor.numpy(), number)


def _uncast(value: ir.Value | None) -> ir.Value | None:
    while value is not None and (node := value.producer()) and node.op_type == "Cast":
        value = node.inputs[0]
    return value
