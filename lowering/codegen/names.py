"""Names that C and C++ take, and that clash with nothing in their libraries."""

from __future__ import annotations

import ctypes
import ctypes.util
import re
from collections.abc import Iterable

# The keywords of C23 and C++23, and the lower-case macros of their compilers and headers.
_RESERVED = frozenset(
    """alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum errno explicit
    export extern false float for friend goto i386 if imaginary inline int linux long main
    math_errhandling mutable namespace new noexcept noreturn not not_eq nullptr operator or
    or_eq private protected public register reinterpret_cast requires restrict return rsqrtf
    short signed sizeof static static_assert static_cast std stderr stdin stdout struct switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union
    unix unsigned using virtual void volatile while xor xor_eq""".split()  # noqa: SIM905
)
# Types and macros of the standard headers, and the types of our own.
_RESERVED_FORMS = re.compile(
    r"\w+_t|[A-Z0-9_]+_(MAX|MIN|C|WIDTH)|NULL|EOF|NAN|INFINITY|FILE|onnx_norm_(port|size)"
)


def is_taken(function: str) -> bool:
    """A function named `exp` would stand in for the C library's, in the whole program."""
    library = ctypes.CDLL(ctypes.util.find_library("m"))  # It also finds what libc has.
    return _is_reserved(function) or hasattr(library, function)


def function_name(text: str) -> str:
    name = _identifier(text, "model")
    return f"{name}_model" if is_taken(name) else name


def parameter_names(texts: Iterable[str]) -> list[str]:
    """All in lower case, so that they also differ as parts of macros."""
    names: dict[str, None] = {}
    for position, text in enumerate(texts):
        name = _identifier(text, "value").lower()
        while name in names or _is_reserved(name):
            name += f"_{position}"
        names[name] = None
    return list(names)


def _identifier(text: str, prefix: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    return name if name[:1].isalpha() else f"{prefix}_{name}".rstrip("_")


def _is_reserved(name: str) -> bool:
    return name in _RESERVED or bool(_RESERVED_FORMS.fullmatch(name))
