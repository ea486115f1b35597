"""A plan as SVG: for each space, time against offset."""

from __future__ import annotations

import zlib
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lowering.memory.plan import Arena, Plan

WIDTH, HEIGHT, LEFT, MARGIN = 900, 260, 90, 40
_COLOURS = ("#8dd3c7", "#fdb462", "#bebada", "#fb8072", "#80b1d3", "#b3de69", "#fccde5", "#ffed6f")


def as_svg(plan: Plan) -> str:
    width, height = LEFT + WIDTH + MARGIN, len(plan.arenas) * (HEIGHT + 2 * MARGIN)
    svg = _add(None, "svg", xmlns="http://www.w3.org/2000/svg", width=width, height=height)
    svg.set("style", "font: 12px sans-serif")
    _add(svg, "rect", width=width, height=height, fill="white")
    for number, arena in enumerate(plan.arenas):
        top = MARGIN + number * (HEIGHT + 2 * MARGIN)
        _draw(_add(svg, "g", transform=f"translate({LEFT} {top})"), arena, max(len(plan.steps), 1))
    indent(svg)
    return tostring(svg, "unicode") + "\n"


def _draw(panel: Element, arena: Arena, steps: int) -> None:
    peak, bound, capacity = arena.peak, arena.lower_bound, arena.space.capacity
    across, up = WIDTH / steps, HEIGHT / max(peak, 1)
    title = f"{arena.space.name}: peak {peak:,} bytes, lower bound {bound:,} (dashed)"
    _add(panel, "text", title + ("" if capacity is None else f", capacity {capacity:,}"), y=-10)
    for b, offset in zip(arena.buffers, arena.offsets, strict=True):
        box = _add(
            panel,
            "rect",
            x=b.first * across,
            y=HEIGHT - (offset + b.size) * up,
            width=(b.last - b.first + 1) * across,
            height=b.size * up,
            fill=_COLOURS[zlib.crc32(b.name.encode()) % len(_COLOURS)],
            style="stroke: #444; stroke-width: 0.4",
        )
        _add(box, "title", f"{b.name}: {b.size:,} bytes at {offset:,}, steps {b.first} to {b.last}")
    _add(panel, "rect", width=WIDTH, height=HEIGHT, fill="none", stroke="black")
    level = HEIGHT - bound * up
    _add(panel, "line", x2=WIDTH, y1=level, y2=level, style="stroke: red; stroke-dasharray: 6 4")
    for share in (0, 0.5, 1):
        place, step = f"{round(peak * share):,}", f"step {round(steps * share)}"
        _add(panel, "text", place, x=-6, y=HEIGHT * (1 - share) + 4, style="text-anchor: end")
        _add(panel, "text", step, x=WIDTH * share, y=HEIGHT + 16, style="text-anchor: middle")


def _add(parent: Element | None, tag: str, text: str = "", **given: float | str) -> Element:
    attributes = {k: f"{v:.2f}" if isinstance(v, float) else str(v) for k, v in given.items()}
    element = Element(tag, attributes) if parent is None else SubElement(parent, tag, attributes)
    # XML has no way to write most control characters.
    element.text = "".join(c if c.isprintable() else "?" for c in text)
    return element
