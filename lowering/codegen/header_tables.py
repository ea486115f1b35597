"""The part of a C header for a model with many ports: tables of them, and a call with arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from lowering.codegen.c_syntax import c_type, literal
from lowering.common.ports import Port, Signature

_TYPES = """\
#ifndef ONNX_NORM_TABLES_1
#define ONNX_NORM_TABLES_1
typedef struct {
    const char *name; /* In UTF-8. */
    const char *type; /* As ONNX names it, such as "float" or "int64". */
    int rank;
    const int64_t *max_shape;
    /* For each axis: -1, or the entry of `sizes` or of `result_sizes` that has its size. */
    const int64_t *entries;
    int64_t max_bytes;
    /* For an output: -1, or the input whose buffer it may have. */
    int in_place_of;
} onnx_norm_port;

typedef struct {
    const char *name;
    int64_t min, max;
} onnx_norm_size;
#endif
"""


def lines(function: str, signature: Signature) -> Iterator[str]:
    """All of it is static, so the object still defines one symbol."""
    inputs, outputs, arenas = signature
    yield _TYPES
    yield "/* The ports and the sizes, in the order of the arguments. A null name ends each. */"
    counts = {"inputs": len(inputs), "outputs": len(outputs), "sizes": len(signature.sizes)}
    counts |= {"result_sizes": len(signature.result_sizes), "arenas": len(arenas)}
    listed = ", ".join(f"{function}_count_of_{name} = {n}" for name, n in counts.items())
    yield f"enum {{ {listed} }};"
    axes = [[*port.greatest_shape, *_entries(port)] for port in (*inputs, *outputs)]
    yield f"static const int64_t {function}_axes[] = {{"
    yield from (f"    {', '.join(map(str, each))}," for each in axes if each)
    yield "    0};"
    starts = itertools.accumulate(map(len, axes), initial=0)
    numbers = {port.name: number for number, port in enumerate(inputs)}
    for name, ports in (("inputs", inputs), ("outputs", outputs)):
        yield f"static const onnx_norm_port {function}_{name}[] = {{"
        for port, start in zip(ports, starts, strict=False):
            shared = -1 if port.in_place_of is None else numbers[port.in_place_of]
            yield f"    {{{_fields(port, f'{function}_axes', start)}, {shared}}},"
        yield "    {0, 0, 0, 0, 0, 0, -1}};"
    yield f"static const onnx_norm_size {function}_sizes[] = {{"
    yield from (f"    {{{literal(a.name)}, {a.low}, {a.high}}}," for a in signature.sizes)
    yield from ("    {0, 0, 0}};", "")
    yield from _call_lines(function, signature)


def _entries(port: Port) -> list[int]:
    entries = {axis.number: axis.entry for axis in port.axes}
    return [entries.get(number, -1) for number in range(len(port.shape))]


def _fields(port: Port, axes: str, start: int) -> str:
    rank, size = len(port.shape), math.prod(port.greatest_shape) * port.numpy.itemsize
    texts = literal(port.name), literal(port.element_type)
    return f"{', '.join(texts)}, {rank}, {axes} + {start}, {axes} + {start + rank}, {size}"


def _call_lines(function: str, signature: Signature) -> Iterator[str]:
    inputs, outputs, arenas = signature
    names = "inputs", "sizes", "outputs", "result_sizes", "arenas"
    # No parameter may hide the function.
    given, sizes, results, result_sizes, scratch = used = [n + "_" * (n == function) for n in names]
    arguments = [*_pointers(given, inputs), *([sizes] if signature.sizes else [])]
    arguments += [*_pointers(results, outputs), *([result_sizes] if signature.result_sizes else [])]
    arguments += [f"{scratch}[{number}]" for number in range(len(arenas))]
    yield "/* The same call, with arrays of pointers. One that has no entries may be null. */"
    yield f"static inline int {function}_run(void *const *{given}, const int64_t *{sizes},"
    yield f"    void *const *{results}, int64_t *{result_sizes}, void *const *{scratch}) {{"
    yield f"    {', '.join(f'(void){name}' for name in used)};"
    yield f"    return {function}("
    yield ",\n".join(f"        {each}" for each in arguments) + ");"
    yield from ("}", "")


def _pointers(array: str, ports: Sequence[Port]) -> list[str]:
    return [f"({c_type(port)} *){array}[{number}]" for number, port in enumerate(ports)]
