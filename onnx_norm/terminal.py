"""Printing text and tables."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

PLAIN_WIDTH = 120


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a model cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(message: str | RenderableType) -> None:
    """Print to standard error. A string stays on one line and is never read as markup."""
    console = Console(stderr=True, highlight=False)
    if isinstance(message, str):
        console.print(Text(printable(message)), soft_wrap=True)
    elif console.is_terminal:
        console.print(message, crop=False)
    else:
        console.print(Text(as_text(message)), soft_wrap=True)


def as_text(renderable: RenderableType) -> str:
    """Render without colour, at a fixed width."""
    buffer = io.StringIO()
    Console(file=buffer, width=PLAIN_WIDTH, color_system=None).print(renderable, crop=False)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A table whose cells are plain text."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(cell)) for cell in row))
    return result


def diagnostic(label: str, style: str, message: str, remedy: str) -> Iterator[Text]:
    """The remedy is not wrapped, so that its flags can be pasted."""
    yield Text.assemble((f"{label}: ", style), printable(message))
    if remedy:
        yield Text("  " + printable(remedy), no_wrap=True, overflow="ignore")
