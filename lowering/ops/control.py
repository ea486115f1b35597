"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

from lowering import sizes
from lowering.builder import Iteration
from lowering.common.dtypes import BOOL, INT64
from lowering.errors import Unsupported
from lowering.ops.recurrent import require_lengths
from lowering.registry import Site, Subgraph, rule
from lowering.sizes import Dim
from lowering.tensor import Tensor


@rule("If")
def conditional(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    if isinstance(taken := condition.item(), int):
        return then_branch() if taken else else_branch()
    return condition.builder.branch(taken, then_branch, else_branch)


@rule("Loop")
def loop(
    count: Tensor | None = None,
    loop_condition: Tensor | None = None,
    *initial: Tensor,
    body: Subgraph,
    site: Site,
) -> list[Tensor]:
    builder = site.builder
    true = builder.constant(True, BOOL)

    def step(iteration: Dim, carried: Sequence[Tensor]) -> Iteration:
        again, *results = body(builder.constant(iteration, INT64), true, *carried)
        return Iteration(results[: len(initial)], results[len(initial) :], again.reshape([]))

    iterations = sizes.INT64_MAX if count is None else sizes.maximum(count.item(), 0)
    # With no condition operand the spec ignores the body's, but ONNX Runtime obeys it.
    return builder.loop(
        iterations, initial, step, true if loop_condition is None else loop_condition.reshape([])
    )


@rule("Scan", since=9)
def scan(
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    if not 0 < num_scan_inputs <= len(operands):
        raise Unsupported("num_scan_inputs does not suit the operands")
    builder, states = operands[0].builder, len(operands) - num_scan_inputs
    rows = [x.moveaxis(_nth(scan_input_axes, i), 0) for i, x in enumerate(operands[states:])]
    count = rows[0].shape[0]
    for x in rows:
        builder.require(sizes.equal(x.shape[0], count), "the scanned axes differ in length")
        builder.commit(x)

    def step(iteration: Dim, carried: Sequence[Tensor]) -> Iteration:
        places = [
            count - 1 - iteration if _nth(scan_input_directions, i) else iteration
            for i in range(len(rows))
        ]
        results = body(*carried, *(x.at(0, place) for x, place in zip(rows, places, strict=True)))
        return Iteration(results[:states], results[states:])

    results = builder.loop(count, operands[:states], step)
    return results[:states] + [
        (x.flip(0) if _nth(scan_output_directions, i) else x).moveaxis(0, _nth(scan_output_axes, i))
        for i, x in enumerate(results[states:])
    ]


@rule("Scan", since=8)
def scan_of_batches(
    lengths: Tensor | None,
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Tensor]:
    """One scan for each index of the first axis. Short sequences' results end in zeros."""
    states = len(operands) - num_scan_inputs
    if not 0 <= states < len(operands) or any(x.rank < 2 for x in operands[states:]):
        raise Unsupported("num_scan_inputs does not suit the operands")
    builder, (batch, steps, *_) = operands[0].builder, operands[-1].shape
    for index, x in enumerate(operands):
        builder.require(sizes.equal(x.shape[x.axis(0)], batch), "the batches differ in size")
        if index >= states:
            builder.require(sizes.equal(x.shape[1], steps), "the scanned axes differ in length")
    if lengths is not None:
        require_lengths(lengths, batch, steps)

    def one_sequence(iteration: Dim, _: Sequence[Tensor]) -> Iteration:
        count = steps if lengths is None else sizes.maximum(lengths.at(0, iteration).item(), 0)
        own = [x.at(0, iteration) for x in operands]
        own[states:] = [x.slice(0, 0, count) for x in own[states:]]
        results = scan(
            *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        results[states:] = [
            x.pad([0] * x.rank, [steps - count, *[0] * (x.rank - 1)]) for x in results[states:]
        ]
        return Iteration([], results)

    return builder.loop(batch, [], one_sequence)


def _nth(numbers: Sequence[int], index: int) -> int:
    return numbers[index] if index < len(numbers) else 0
