"""Types, strings and comments in C. A name from a model stays text in each."""

from __future__ import annotations

import json
import re

from lowering.common.dtypes import BOOL, DOUBLE, FLOAT, INTEGERS, type_name
from lowering.common.ports import Port

C_TYPES = {BOOL: "bool", FLOAT: "float", DOUBLE: "double"}
C_TYPES |= {dtype: f"{type_name(dtype)}_t" for dtype in INTEGERS}


def c_type(port: Port) -> str:
    """A type that C lacks is passed as its bits."""
    return C_TYPES.get(port.dtype, f"uint{8 * port.dtype.numpy().itemsize}_t")


def literal(text: str) -> str:
    """A C string of the same bytes. An octal escape has three digits, so no digit can join it."""
    data = text.encode(errors="surrogateescape")
    return (
        '"' + re.sub(rb'[^ -~]|["\\?]', lambda found: b"\\%03o" % found[0][0], data).decode() + '"'
    )


def quoted(text: str) -> str:
    """One line of ASCII that can neither end a comment, start one, nor hold a trigraph."""
    return re.sub(r"[*?]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text))
