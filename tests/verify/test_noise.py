"""Results whose random numbers are wrong, and which fixed stand-ins alone would let pass."""

import dataclasses

import numpy as np
import pytest

import onnx_norm
from lowering.engines.seeded import Seeded
from lowering.ops import noise
from onnx_norm.emit.lowered import backend_of
from onnx_norm.runtimes import programs
from onnx_norm.verification import sampling
from tests.support import ROOT, floats, parse

ONE = "(float[16] x) => (float[16] y) { n = RandomNormalLike(x) y = Add(x, n) }"
TWO = "(float[16] x) => (float[16] y, float[16] z) { y = RandomNormalLike(x) z = RandomNormalLike(x) }"
ROWS = """(float[3, 8] x) => (float[3, 8] y) { y = Scan(x) <num_scan_inputs = 1,
  body = step (float[8] r) => (float[8] s) { n = RandomUniformLike(r) s = Add(r, n) }> }"""
WALK = ROOT / "tests/data/edges/random_walk_in_a_loop.onnxtxt"


@pytest.fixture(autouse=True)
def _few_samples(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLES", 128)


def verified(model):
    model = parse(model) if isinstance(model, str) else model
    lowered = onnx_norm.lower(model)
    [port] = backend_of(lowered).model.graph.inputs
    return onnx_norm.verify(model, lowered, inputs={port.name: floats(*port.shape)})


def forget(monkeypatch, **fields):
    """Make the lowering take every draw to have these fields of its stream."""
    key = noise._key

    def forgetful(site, *others):
        stream = site.stream()._replace(**fields)
        return key(dataclasses.replace(site, stream=lambda: stream), *others)

    monkeypatch.setattr(noise, "_key", forgetful)


@pytest.mark.parametrize(
    "model",
    [
        WALK,
        "(float[32] x) => (float[32] y) { p = Sigmoid(x) y = Bernoulli<seed = 1.0>(p) }",
        "(float[32] x) => (float[32] y) <float r = {0.3}, bool t = {1}> { y = Dropout(x, r, t) }",
    ],
    ids=["walk", "bernoulli", "dropout"],
)
def test_right_noise_passes(model):
    found = verified(model)
    assert found and "compared by distribution" in str(found), str(found)


@pytest.mark.parametrize("samples", [2, 64])
def test_noise_that_repeats_between_calls(monkeypatch, samples):
    state = {"random_state": np.zeros(4, np.uint32)}
    monkeypatch.setattr(Seeded, "__call__", lambda self, feeds: self.inner(feeds | state)[:1])
    monkeypatch.setattr(sampling, "MAX_SAMPLES", samples)
    found = verified(ONE)
    assert "DIFFERENT" in str(found)
    assert "change between calls averages 0," in next(iter(found.differences.values())).problem


@pytest.mark.parametrize("model", [ROWS, WALK], ids=["rows", "walk"])
def test_noise_that_repeats_between_iterations(monkeypatch, model):
    forget(monkeypatch, iterations=())
    assert "DIFFERENT" in str(verified(model))


def test_two_nodes_that_draw_alike(monkeypatch):
    forget(monkeypatch, node=0)
    assert "DIFFERENT" in str(verified(TWO))


def test_another_distribution():
    wider = parse(ONE.replace("Like(", "Like<scale = 2.0>("))
    assert "DIFFERENT" in str(
        onnx_norm.verify(parse(ONE), onnx_norm.normalize(wider), inputs={"x": floats(16)})
    )


def test_the_first_element_of_a_dropout_varies_in_the_baseline():
    model = parse(
        "(float[4] x) => (float[4] y) <float r = {0.5}, bool t = {1}> { y = Dropout(x, r, t) }"
    )
    program = programs.reseeding(programs.in_onnx_runtime(model.SerializeToString()))
    kept = [bool(program({"x": np.ones(4, "f4")})[0][0]) for _ in range(100)]
    assert 30 < sum(kept) < 70
