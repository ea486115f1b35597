"""The C header of a compiled module."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from lowering.codegen import header_tables
from lowering.codegen.c_syntax import C_TYPES, c_type, literal, quoted
from lowering.codegen.executable import Executable
from lowering.codegen.machine import Machine
from lowering.codegen.names import parameter_names
from lowering.common.dtypes import type_name
from lowering.common.ports import ArenaPort, Axis, Port, Signature

BANNER = "/* Written by onnx_norm. Link with the object file of the same name, and with -lm. */"
# The arguments for the sizes that vary, of the inputs and of the outputs.
_SIZES = "sizes", "result_sizes"


def text(
    executable: Executable, machine: Machine, strings: Mapping[str, Sequence[str]] | None = None
) -> str:
    """`strings` has, for some ports, the names that their indices or columns stand for."""
    function, failures = executable.entry, executable.failures
    inputs, outputs, arenas = signature = executable.signature
    prefix = function.upper()
    # These choose first, so that their macros always have the same names.
    fixed = ["arena", *(f"{arena.space}_arena" for arena in arenas[1:])]
    fixed += [*_SIZES] if signature.sizes or signature.result_sizes else []
    names = parameter_names([*fixed, *(port.name for port in (*inputs, *outputs))])
    arena_names, port_names = names[: len(arenas)], iter(names[len(fixed) :])
    lines = [BANNER, f"#ifndef ONNX_NORM_{function}_H", f"#define ONNX_NORM_{function}_H", ""]
    lines += ["#include <stdbool.h>", "#include <stdint.h>", "", *_machine_lines(machine, prefix)]
    defined = set[str]()
    lines += _size_lines(signature, prefix, defined)
    parameters = []
    for role, ports, listed in zip(("Input", "Output"), (inputs, outputs), _SIZES, strict=True):
        const = "const " if role == "Input" else ""
        for port, name in zip(ports, port_names, strict=False):
            describe = functools.partial(_port_lines, role, port, (strings or {}).get(port.name))
            if port.is_state:
                describe = functools.partial(_state_lines, port)
            lines += _distinct(describe, f"{prefix}_{name.upper()}", defined)
            parameters.append(f"{'' if port.is_state else const}{c_type(port)} *{name}")
        if any(port.axes for port in ports):
            parameters.append(f"{const}int64_t *{listed}")
    for arena, name in zip(arenas, arena_names, strict=True):
        describe = functools.partial(_arena_lines, arena)
        lines += _distinct(describe, f"{prefix}_{name.upper()}", defined)
        parameters.append(f"void *{name}")
    lines += [
        "#ifdef __cplusplus",
        'extern "C" {',
        "#endif",
        "",
        *_contract_lines(outputs, failures),
    ]
    lines += [f"int {function}(", ",\n".join(f"    {each}" for each in parameters) + ");", ""]
    lines += ["#ifdef __cplusplus", "}", "#endif", ""]
    lines += [*header_tables.lines(function, signature), "#endif", ""]
    return "\n".join(lines)


def _distinct(describe: Callable[[str], Iterator[str]], macro: str, defined: set[str]) -> list[str]:
    """Two names can give one macro, as `n` and `n_max` do. The later then gets a suffix."""
    lines = [*describe(macro)]
    own = {line.split()[1] for line in lines if line.startswith("#define")}
    if own & defined:
        return _distinct(describe, f"{macro}_2", defined)
    defined |= own
    return lines


def _machine_lines(machine: Machine, prefix: str) -> Iterator[str]:
    yield "/* What the code was compiled for, and the features that a processor needs to run it. */"
    yield f"#define {prefix}_TRIPLE {literal(machine.triple)}"
    yield f"#define {prefix}_CPU {literal(machine.processor)}"
    yield f"#define {prefix}_CPU_FEATURES {literal(' '.join(machine.needs))}"
    yield ""


def _size_lines(signature: Signature, prefix: str, defined: set[str]) -> Iterator[str]:
    names = parameter_names([axis.name for axis in signature.sizes])
    for axis, name in zip(signature.sizes, names, strict=True):
        describe = functools.partial(_range_lines, axis)
        yield from _distinct(describe, f"{prefix}_SIZE_{name.upper()}", defined)
    for listed, axes in zip(_SIZES, (signature.sizes, signature.result_sizes), strict=True):
        if axes:
            yield from (f"#define {prefix}_{listed.upper()}_COUNT {len(axes)}", "")


def _range_lines(axis: Axis, macro: str) -> Iterator[str]:
    yield f"/* The entry of `sizes` for the dimension {quoted(axis.name)}, and its range. */"
    yield f"#define {macro} {axis.entry}"
    yield from (f"#define {macro}_MIN {axis.low}", f"#define {macro}_MAX {axis.high}", "")


def _port_lines(role: str, port: Port, strings: Sequence[str] | None, macro: str) -> Iterator[str]:
    shape, most = port.greatest_shape, "_MAX" if port.axes else ""
    bits = "" if port.dtype in C_TYPES else ", as its bits"
    yield f"/* {role} {quoted(port.name)}: {type_name(port.dtype)}{bits}. */"
    if port.in_place_of is not None:
        yield f"/* It may be in the place of {quoted(port.in_place_of)}. */"
    yield f"#define {macro}_RANK {len(shape)}"
    if shape:
        yield f"#define {macro}{most}_SHAPE {{{', '.join(map(str, shape))}}}"
    yield f"#define {macro}{most}_ELEMENTS {math.prod(shape)}"
    for axis in port.axes:
        listed = _SIZES[role == "Output"]
        yield f"#define {macro}_AXIS_{axis.number} {axis.entry} /* Its entry of `{listed}`. */"
    yield ""
    if strings is not None:
        yield from _name_lines(strings, macro)


def _name_lines(strings: Sequence[str], macro: str) -> Iterator[str]:
    yield "/* The names of its indices, or of its columns if it has floats, in UTF-8. */"
    yield f"#define {macro}_NAME_COUNT {len(strings)}"
    if strings:  # C has no empty array.
        yield f"#define {macro}_NAMES {{ \\"
        yield from (f"    {literal(string)}, \\" for string in strings)
        yield "}"
    yield ""


def _state_lines(port: Port, macro: str) -> Iterator[str]:
    yield "/* The random state, which each call updates. Before the first call, set words 0 and 1"
    yield " * to a seed, and words 2 and 3 to zero. Give each thread its own, seeded apart. */"
    yield f"#define {macro}_ELEMENTS {port.shape[0]}"
    yield ""


def _arena_lines(arena: ArenaPort, macro: str) -> Iterator[str]:
    yield f"/* Scratch memory in space {quoted(arena.space)}. Its contents do not matter. */"
    yield f"#define {macro}_BYTES {max(arena.size, 1)}"  # C has no empty array.
    yield f"#define {macro}_ALIGNMENT {arena.alignment}"
    yield ""


def _contract_lines(outputs: Sequence[Port], failures: Sequence[str]) -> Iterator[str]:
    yield "/* Tensors are dense and row-major. No two arguments may overlap."
    if any(port.in_place_of is not None for port in outputs):
        yield " * But an output that is in place may be the very buffer of its input."
    if not failures:
        yield " * Returns 0: this model has no check that can fail."
    else:
        yield " * Returns 0 or, leaving the outputs undefined, the check that failed:"
        yield from (f" *   {code}  {quoted(text)}" for code, text in enumerate(failures, 1))
    yield " */"
