"""TOSA's branches and loops as scf's. Upstream's `tosa-to-scf` fails on one inside another."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.mlir.bindings import Block, Operation, Type, Value, mlir


def to_scf(block: Block) -> None:
    """Needs a current context."""
    for op in [view.operation for view in block.operations]:
        if op.name in ("tosa.cond_if", "tosa.while_loop"):
            for region in op.regions:
                to_scf(region.blocks[0])
            with op.location:
                new = _branch(op) if op.name == "tosa.cond_if" else _loop(op)
            for old, result in zip(op.results, new.results, strict=True):
                old.replace_all_uses_with(result)
            op.erase()


def _branch(op: Operation) -> Operation:
    condition, *captured = op.operands
    new = _create("scf.if", op, [_scalar(condition, op)], [r.type for r in op.results], regions=2)
    for source, target in zip(op.regions, new.regions, strict=True):
        block = source.blocks[0]
        for argument, value in zip(block.arguments, captured, strict=True):
            argument.replace_all_uses_with(value)
        for _ in captured:
            block.erase_argument(0)
        _end_with(block, "scf.yield", _last(block).operands)
        block.append_to(target)
    return new


def _loop(op: Operation) -> Operation:
    new = _create("scf.while", op, op.operands, [r.type for r in op.results], regions=2)
    test, step = (region.blocks[0] for region in op.regions)
    goes_on = _scalar(_last(test).operands[0], _last(test))
    _end_with(test, "scf.condition", [goes_on, *test.arguments])
    _end_with(step, "scf.yield", _last(step).operands)
    test.append_to(new.regions[0])
    step.append_to(new.regions[1])
    return new


def _scalar(condition: Value, before: Operation) -> Value:
    """Our conditions have rank 0."""
    return _create("tensor.extract", before, [condition], [condition.type.element_type]).result


def _last(block: Block) -> Operation:
    return [*block.operations][-1].operation


def _end_with(block: Block, name: str, operands: Sequence[Value]) -> None:
    _create(name, end := _last(block), operands)
    end.erase()


def _create(
    name: str,
    before: Operation,
    operands: Sequence[Value],
    results: Sequence[Type] = (),
    regions: int = 0,
) -> Operation:
    point = mlir.InsertionPoint(before)
    return mlir.Operation.create(name, results, [*operands], regions=regions, ip=point).operation
