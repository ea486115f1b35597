"""How reports look in a terminal."""

from __future__ import annotations

import contextlib
import functools
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from onnx_norm.report import Change, Entry, Grade, Report

PLAIN_WIDTH = 120
NODES_SHOWN = 2


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a model cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(message: str | RenderableType) -> None:
    """Print to standard error. A string stays on one line and is never read as markup."""
    console = Console(stderr=True, highlight=False)
    if isinstance(message, str):
        console.print(Text(printable(message)), soft_wrap=True)
    elif console.is_terminal:
        console.print(message)
    else:
        console.print(Text(as_text(message)), soft_wrap=True)


@contextlib.contextmanager
def progress(description: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
    """A bar, if standard error is a terminal. Call what this gives with the bytes just done."""
    from rich.progress import DownloadColumn, Progress  # Slow to import, and seldom needed.

    console, columns = Console(stderr=True), (*Progress.get_default_columns(), DownloadColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        yield functools.partial(bar.advance, bar.add_task(description, total=total_bytes))


def as_text(renderable: RenderableType) -> str:
    """Render without colour, at a fixed width."""
    buffer = io.StringIO()
    Console(file=buffer, width=PLAIN_WIDTH, color_system=None).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A table whose cells are plain text."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(cell)) for cell in row))
    return result


def report_table(report: Report) -> RenderableType:
    """Changes as a table, then warnings and refusals as lines. Repeats are grouped."""
    parts: list[RenderableType] = []
    if report.changes:
        rows = (
            (_what(group), _why(group[0]), _where(group), group[0].code)
            for group in _grouped(report.changes)
        )
        parts.append(table(("Changed", "Why", "Where", "Code"), rows))
    elif not report.refusals:
        parts.append(Text("Nothing to change."))
    if report.memory:
        sizes = (
            (
                use.space,
                *("" if n is None else f"{n:,}" for n in (use.peak, use.lower_bound, use.capacity)),
            )
            for use in report.memory
        )
        parts.append(table(("Space", "Peak bytes", "Lower bound", "Capacity"), sizes))
    parts += [_line("warning", "yellow", group) for group in _grouped(report.warnings)]
    parts += [_line("refused", "red", group) for group in _grouped(report.refusals)]
    return Group(*parts)


def _grouped(entries: Iterable[Entry]) -> list[list[Entry]]:
    groups: dict[object, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.code, entry.op_type, entry.types, entry.reason].append(entry)
    return list(groups.values())


def _line(label: str, style: str, group: list[Entry]) -> Text:
    first = group[0]
    what = f"{_what(group)} " if first.op_type else ""
    subject = f"{what}at {_where(group)}: " if first.node else ""
    line = Text.assemble((f"{label}[{first.code}]: ", style), printable(subject + first.reason))
    if first.remedy:
        line.append("\n  " + printable(first.remedy))
    return line


def _what(group: list[Entry]) -> str:
    count = f"{len(group)} \N{MULTIPLICATION SIGN} " if len(group) > 1 else ""
    return f"{count}{group[0].op_type or 'model'} {', '.join(group[0].types)}".rstrip()


def _why(entry: Entry) -> str:
    if isinstance(entry, Change) and entry.grade != Grade.EXACT:
        return f"{entry.reason} ({entry.grade})"
    return entry.reason


def _where(group: list[Entry]) -> str:
    places = [f"{e.node} ({e.source})" if e.source else e.node for e in group[:NODES_SHOWN]]
    return ", ".join(places) + (", ..." if len(group) > NODES_SHOWN else "")
