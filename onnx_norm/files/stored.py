"""What the file of a stored model says. Its keys are part of the format: see `container.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowering.codegen.machine import Machine
from lowering.common.ports import Port
from lowering.engines.image import Image
from onnx_norm.errors import InputError
from onnx_norm.files import container

if TYPE_CHECKING:
    import onnx_ir as ir

    from lowering.common.dtypes import Array


@dataclass(frozen=True)
class Names:
    """Of a graph's inputs and outputs, in order. A required input has no default."""

    inputs: Sequence[str]
    required: Sequence[str]
    outputs: Sequence[str]

    @classmethod
    def of(cls, graph: ir.Graph) -> Names:
        inputs = [str(value.name) for value in graph.inputs]
        required = [name for name in inputs if name not in graph.initializers]
        return cls(inputs, required, [str(value.name) for value in graph.outputs])


# The code for each set of defaults that is overridden.
Variants = Mapping[frozenset[str], Image]


def write(path: Path, names: Names, variants: Variants) -> None:
    arrays: list[Array] = []
    description = {
        "inputs": names.inputs,
        "required": names.required,
        "outputs": names.outputs,
        "variants": [
            {"overridden": sorted(overridden), **_described(image, arrays)}
            for overridden, image in variants.items()
        ],
    }
    container.write(path, description, arrays)


def read(path: Path) -> tuple[Names, Variants]:
    try:
        model, arrays = container.read(path)
        names = Names(model["inputs"], model["required"], model["outputs"])
        return names, {frozenset(x["overridden"]): _image(x, arrays) for x in model["variants"]}
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from error


def _described(image: Image, arrays: list[Array]) -> dict[str, Any]:
    def number(array: Array) -> int:
        arrays.append(array)
        return len(arrays) - 1

    return {
        "engine": image.engine,
        "machine": [image.machine.triple, image.machine.processor, image.machine.features],
        "code": number(image.code),
        "entry": image.entry,
        "inputs": _rows(image.inputs),
        "outputs": _rows(image.outputs),
        "weights": {symbol: number(array) for symbol, array in image.weights.items()},
        "failures": image.failures,
        "iree_version": image.iree_version,
        "wide_ports": image.wide_ports and [*map(_rows, image.wide_ports)],
    }


def _image(described: Mapping[str, Any], arrays: Sequence[Array]) -> Image:
    wide = described["wide_ports"]
    return Image(
        engine=described["engine"],
        machine=Machine(*described["machine"]),
        code=arrays[described["code"]],
        entry=described["entry"],
        inputs=_ports(described["inputs"]),
        outputs=_ports(described["outputs"]),
        weights={symbol: arrays[number] for symbol, number in described["weights"].items()},
        failures=described["failures"],
        iree_version=described["iree_version"],
        wide_ports=wide and (_ports(wide[0]), _ports(wide[1])),
    )


def _rows(ports: Sequence[Port]) -> list[Any]:
    """Only a placed module's ports have more."""
    return [[x.name, x.element_type, x.shape, x.bounds, x.is_state] for x in ports]


def _ports(rows: Sequence[Any]) -> list[Port]:
    return [
        Port(name, element_type, tuple(shape), tuple(bounds), is_state)
        for name, element_type, shape, bounds, is_state in rows
    ]
