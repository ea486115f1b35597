"""Patterns in the operators that only move elements."""

from __future__ import annotations

from lowering.common.dtypes import INT64, element_type
from onnx_norm.analysis.symbolic import sizes_of
from onnx_norm.targets.patterns.registry import Pattern, PatternSite, pattern

# A search that is quadratic takes about a millisecond here.
_LONG_SEARCH = 2**10


@pattern(Pattern.DEEP_SLICES, "GatherND", "of elements or rows")
def _deep_slices(site: PatternSite) -> bool:
    depth = (site.dims(1) or [None])[-1]
    return len(site.dims(0)) - site.node.attributes.get_int("batch_dims", 0) - (depth or 1) > 1


@pattern(Pattern.EMPTY_PARTS, "Concat", "on parts that are not empty")
def _empty_parts(site: PatternSite) -> bool:
    shapes = map(sizes_of(site.facts).dims, site.node.inputs)
    return any(site.size_on_axis(dims or [], 0) == 0 for dims in shapes)


@pattern(Pattern.IMPLIED_AXES, "Slice Squeeze", "with its axes stated")
def _implied_axes(site: PatternSite) -> bool:
    if site.node.op_type == "Slice":
        return site.operand(3) is None and site.operand(4) is not None
    is_stated = site.operand(1) is not None or "axes" in site.node.attributes
    return not is_stated and not all(site.dims(0))


@pattern(Pattern.INDEXED_SHAPE, "Gather", "with plain indices into a list that may be a shape")
def _indexed_shape(site: PatternSite) -> bool:
    data, indices = site.operand(0), site.constant(1)
    if data is None or indices is None or element_type(data) != INT64:
        return False
    # A size of 0 is dynamic to onnx-mlir, so a shape that has one is not constant there.
    if site.facts.is_constant(data) and ((sizes := site.constant(0)) is None or sizes.all()):
        return False
    is_list = len(dims := site.dims(0)) == 1 and dims != [None]
    return is_list and bool(indices.ndim > 1 or (indices < 0).any())


@pattern(Pattern.LONG_SEARCHES, "NonZero", f"on 1 to {_LONG_SEARCH:,} elements")
def _long_searches(site: PatternSite) -> bool:
    dims = site.dims(0)
    return len(dims) <= 1 and not 0 < ((dims and dims[0]) or 0) <= _LONG_SEARCH


@pattern(Pattern.RUN_TIME_PADS, "Pad", "with constant pads, which reflect only a static axis")
def _run_time_pads(site: PatternSite) -> bool:
    if site.operand(1) is None:
        return False
    if (pads := site.constant(1)) is None:
        return True
    amounts = zip(site.dims(0), pads, pads[len(pads) // 2 :], strict=False)
    reflects = site.node.attributes.get_string("mode", "") == "reflect"
    return reflects and any(size is None and max(ends) > 0 for size, *ends in amounts)


@pattern(Pattern.UNEVEN_SPLIT, "Split", "into equal parts")
def _uneven_split(site: PatternSite) -> bool:
    count, size = site.node.attributes.get_int("num_outputs", 1), site.size_on_axis(site.dims(0), 0)
    return count > 1 and (size is None or size % count != 0)
