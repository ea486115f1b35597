"""The outputs and inputs that `--in-place` names."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from lowering.common.dtypes import type_name
from onnx_norm.errors import InputError


def pairs(graph: ir.Graph, stated: Mapping[str, str]) -> dict[str, str]:
    """Returns the input of each output. A stated name that is no output's is the start of some."""
    inputs = {str(x.name): x for x in graph.inputs if not x.is_initializer()}
    outputs, found = {str(y.name): y for y in graph.outputs}, dict[str, str]()
    for start, other in stated.items():
        names = [start] if start in outputs else [n for n in outputs if n.startswith(start)]
        if not names:
            raise InputError(f"--in-place: no output's name starts with {start!r}")
        for name in names:
            if (own := other + name.removeprefix(start)) not in inputs:
                raise InputError(f"--in-place: there is no input {own!r} for the output {name!r}")
            if inputs[own].dtype != outputs[name].dtype:
                types = " and ".join(type_name(x.dtype) for x in (outputs[name], inputs[own]))
                raise InputError(f"--in-place: {name!r} and {own!r} are {types}")
            if found.setdefault(name, own) != own:
                raise InputError(f"--in-place gives the output {name!r} two inputs")
    owners: dict[str, str] = {}
    for name, own in found.items():
        if owners.setdefault(own, name) != name:
            raise InputError(f"--in-place gives the input {own!r} two outputs")
    return found
