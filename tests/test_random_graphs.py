"""Random graphs are right or refused, through every target and dialect, and verify when right.

ONNX_NORM_RANDOM_GRAPHS sets how many the slow run takes.
"""

import functools
import itertools
import os

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes import programs
from tests.pairs import assert_onnx_mlir_runs, run_anywhere
from tests.random_graphs import RandomGraph
from tests.support import codes, normalized, run_ort

COUNT = int(os.environ.get("ONNX_NORM_RANDOM_GRAPHS", "200"))
DIALECTS = ["linalg", "tosa", "memref", "object", "native"]
# Why each may refuse a graph that has one meaning.
LIMITS = {
    "portable": set(),
    "ort": set(),
    "onnx-mlir": {"interface"},
    "int32": {"int32"},
    "linalg": set(),
    "tosa": {"int32", "target-type"},
    "memref": set(),
    "object": set(),
    "native": set(),
}
# What becomes of the first graphs is listed, so that refusing them all would not pass.
LISTED = 12
AMBIGUOUS = {6}
REFUSED = {"onnx-mlir": {3}, "int32": {7}, "tosa": {4, 8}}

random_graph = functools.lru_cache(1)(RandomGraph)


def unexplained(error, consumer):
    """The codes of the refusals that are none of this consumer's limits."""
    return set(codes(error.report.refusals)) - LIMITS[consumer]


def seeds(quick, count=COUNT):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, count))]


def processed(graph, consumer):
    """Those that lack int64, or its mean, are told the true ranges of the inputs."""
    wide = {name: x for name, x in graph.feeds.items() if x.dtype in (np.int64, np.uint64)}
    ranges = {name: (int(x.min()), int(x.max())) for name, x in wide.items()}
    options = {"ranges": ranges} if consumer in ("int32", "onnx-mlir", "tosa") else {}
    if consumer in ("tosa", "memref", "object"):
        options["dims"] = graph.dims
    if consumer in DIALECTS:
        return onnx_norm.lower(graph.model, consumer, **options)
    return normalized(graph.model, target=consumer, **options)


def run(result, consumer, feeds):
    if consumer in DIALECTS:
        return programs.in_engine(result, "native" if consumer == "native" else "jit")(feeds)
    if consumer == "onnx-mlir":
        assert_onnx_mlir_runs(result.model)
    return (
        run_ort(result.model, **feeds) if consumer == "ort" else run_anywhere(result.model, feeds)
    )


def is_within(bounds, feeds):
    return all(
        low <= x <= high for n, (low, high) in bounds.items() for x in feeds[n].ravel().tolist()
    )


@pytest.mark.sweep
@pytest.mark.parametrize("consumer", LIMITS)
@pytest.mark.parametrize("seed", seeds(quick=LISTED))
def test_right_or_refused(seed, consumer):
    graph = random_graph(seed)
    print(onnx.printer.to_text(graph.model), graph.feeds)  # Shown on a failure.
    is_listed = seed in AMBIGUOUS | REFUSED.get(consumer, set())
    try:
        result = processed(graph, consumer)
    except onnx_norm.RefusedError as error:
        assert unexplained(error, consumer) == ({"ambiguous"} if graph.expected is None else set())
        assert is_listed or seed >= LISTED
        return
    assert graph.expected is not None and not is_listed
    if consumer == "tosa" and not is_within(programs.input_bounds(result.module), graph.feeds):
        with pytest.raises(programs.ProgramError, match="must be within"):
            run(result, consumer, graph.feeds)
        assert seed >= LISTED
        return
    for actual, expected in zip(run(result, consumer, graph.feeds), graph.expected, strict=True):
        expected.assert_matches(actual)


@pytest.mark.xla
@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(COUNT))
def test_right_in_xla(seed):
    graph = random_graph(seed)
    print(onnx.printer.to_text(graph.model), graph.feeds)  # Shown on a failure.
    if graph.expected is None:
        with pytest.raises(onnx_norm.RefusedError, match="ambiguous"):
            onnx_norm.lower(graph.model, "stablehlo", dims=graph.dims)
        return
    lowered = onnx_norm.lower(graph.model, "stablehlo", dims=graph.dims)
    results = programs.in_engine(lowered, "xla")(graph.feeds)
    for actual, expected in zip(results, graph.expected, strict=True):
        expected.assert_matches(actual)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", seeds(quick=3, count=COUNT // 2))
def test_verify_passes(seed):
    """It takes seconds, so the consumers take turns. The next steps in for one that refuses."""
    graph = next(g for n in itertools.count(seed, COUNT) if (g := random_graph(n)).expected)
    print(onnx.printer.to_text(graph.model))
    for consumer in np.roll(list(LIMITS), -seed).tolist():
        try:
            result = processed(graph, consumer)
            break
        except onnx_norm.RefusedError as error:
            assert not unexplained(error, consumer)
    # No runtime loads an invalid graph, so its repair is the baseline.
    baseline = onnx_norm.normalize(graph.model).model if graph.may_be_invalid else graph.model
    outcome = onnx_norm.verify(baseline, result)
    if "a wrong result would not show" in outcome.obstacle:
        # That is true of a division by a constant 0, for one.
        assert any(
            value.is_float and not np.isfinite(value.runs).all() for value in graph.expected
        ), outcome
    else:
        assert outcome, f"{consumer}: {outcome}"
