"""The arguments and results of `@main`, read back from a module."""

from __future__ import annotations

from collections.abc import Iterable

from lowering.common.ports import ArenaPort, Axis, Port, Signature
from lowering.mlir.bindings import Attribute, Module, Type
from lowering.mlir.module import (
    ALIGNMENT_ATTRIBUTE,
    AXES_ATTRIBUTE,
    IN_PLACE_ATTRIBUTE,
    NAME_ATTRIBUTE,
    RANGE_ATTRIBUTE,
    STATE_ROLE,
    TYPE_ATTRIBUTE,
    main_function,
    role_of,
)


def signature_of(module: Module) -> Signature:
    return Signature(*ports(module), _arenas(module))


def ports(module: Module) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs, which a placed module takes as arguments.

    A random state is among the inputs. Its next value is the last output, except in a placed
    module, which updates it in place.
    """
    attributes = main_function(module).attributes
    signature = attributes["function_type"].value

    sides: dict[str, list[Port]] = {"input": [], "output": []}
    for role, name, types in (
        ("input", "arg", signature.inputs),
        ("output", "res", signature.results),
    ):
        for entry, kind in zip(attributes[f"{name}_attrs"] if types else [], types, strict=True):
            own = role if role_of(entry) in ("", STATE_ROLE) else role_of(entry)
            if own in sides:
                sides[own].append(_port(entry, kind))
    return sides["input"], sides["output"]


def _arenas(module: Module) -> list[ArenaPort]:
    attributes = main_function(module).attributes
    types = attributes["function_type"].value.inputs
    arguments = zip(attributes["arg_attrs"] if types else [], types, strict=True)
    return [
        ArenaPort(entry[NAME_ATTRIBUTE].value, kind.shape[0], entry[ALIGNMENT_ATTRIBUTE].value)
        for entry, kind in arguments
        if ALIGNMENT_ATTRIBUTE in entry
    ]


def axes_text(axes: Iterable[Axis]) -> str:
    """Returns the attribute that describes the axes of a port, in MLIR's syntax."""

    def text(axis: Axis) -> str:
        name = "".join(f"\\{byte:02X}" for byte in axis.name.encode(errors="replace"))
        numbers = f"axis = {axis.number}, entry = {axis.entry}"
        return f'{{{numbers}, low = {axis.low}, high = {axis.high}, name = "{name}"}}'

    return f"[{', '.join(map(text, axes))}]"


def axes_of(entry: Attribute) -> tuple[Axis, ...]:
    """From an argument's attributes."""
    if AXES_ATTRIBUTE not in entry:
        return ()
    keys = "axis", "entry", "low", "high", "name"
    return tuple(Axis(*(each[key].value for key in keys)) for each in entry[AXES_ATTRIBUTE])


def _port(entry: Attribute, kind: Type) -> Port:
    varying = {axis.number for axis in axes_of(entry)}
    shape = tuple(None if dim < 0 or n in varying else dim for n, dim in enumerate(kind.shape))
    bounds = tuple(entry[RANGE_ATTRIBUTE]) if RANGE_ATTRIBUTE in entry else ()
    dtype = entry[TYPE_ATTRIBUTE].value.lower()
    is_state = role_of(entry) == STATE_ROLE
    shared = entry[IN_PLACE_ATTRIBUTE].value if IN_PLACE_ATTRIBUTE in entry else None
    return Port(entry[NAME_ATTRIBUTE].value, dtype, shape, bounds, is_state, axes_of(entry), shared)
