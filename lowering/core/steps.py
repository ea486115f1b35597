"""The units in which the driver walks a graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx_ir as ir

from lowering.common.graphs import label, read_by
from lowering.core.containers import Value
from lowering.core.sizes import Dim


@dataclass(frozen=True)
class Frame:
    """One graph or function body being lowered."""

    # The version of each domain.
    opsets: Mapping[str, int]
    path: str = ""
    # A subgraph shares these with the graph around it.
    values: dict[ir.Value, Value | None] = field(default_factory=dict)
    attributes: Mapping[str, ir.Attr] = field(default_factory=dict)
    # In ONNX's own body for an operator, whose nodes mean nothing to the user.
    is_expansion: bool = False
    # The function calls and the iterations that lead here, outermost first.
    callers: tuple[ir.Node, ...] = ()
    iterations: tuple[Dim, ...] = ()
    # The errors that an If around these nodes deals with. Any other refuses the model.
    caught: tuple[type[Exception], ...] = ()

    def opset(self, node: ir.Node) -> int:
        return self.opsets.get(node.domain, 0)

    def path_of(self, node: ir.Node) -> str:
        return self.path if self.is_expansion else self.path + label(node)

    def inside(self, step: str, **changes: Any) -> Frame:
        path = self.path if self.is_expansion else f"{self.path}{step} > "
        return dataclasses.replace(self, **{"path": path, **changes})


class Step(NamedTuple):
    """A node to lower. With `branch`, the node is an If, and takes that branch's results."""

    node: ir.Node
    frame: Frame
    branch: ir.Graph | None = None

    @property
    def is_if(self) -> bool:
        return self.branch is None and self.node.op_type == "If" and not self.node.domain

    def reads(self) -> Iterable[ir.Value]:
        return read_by(self.node) if self.branch is None else self.branch.outputs


def steps_of(graph: ir.Graph, frame: Frame) -> list[Step]:
    return [Step(node, frame) for node in live_nodes(graph)]


def live_nodes(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that an output depends on."""
    needed, live = set(graph.outputs), []
    for node in reversed(graph):
        if not needed.isdisjoint(node.outputs):
            live.append(node)
            needed.update(read_by(node))
    return live[::-1]


def live_results(
    steps: Sequence[Step], later: Sequence[Step], needed: Iterable[ir.Value]
) -> list[ir.Value]:
    """Returns the results of `steps` that `later` ones read, or that are needed after those."""
    read = {*needed, *(value for step in later for value in step.reads())}
    return [value for step in steps for value in step.node.outputs if value in read]
