import itertools

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import assert_same, normalized, op_types, parse, run_jit, run_ort

X = np.float32([-np.inf, -7, -1, -0.5, 0, 0.5, 1, 2.5, 6, 9, np.inf, np.nan])
RELU = "relu"


def chain(clamps, opset=20, element="float"):
    """Each clamp is RELU, or Clip's bounds with None for a missing one."""
    lines, stored = [], []
    for i, clamp in enumerate(clamps):
        bounds = {} if clamp == RELU else dict(zip(("min", "max"), clamp, strict=True))
        present = {name: bound for name, bound in bounds.items() if bound is not None}
        if clamp == RELU:
            call = f"Relu(v{i})"
        elif opset < 11:
            attributes = ", ".join(f"{name} = {float(b)}" for name, b in present.items())
            call = f"Clip<{attributes}>(v{i})"
        else:
            stored += [f"{element} {name}{i} = {{{b}}}" for name, b in present.items()]
            names = [f"{name}{i}" if name in present else '""' for name in bounds]
            call = f"Clip(v{i}, {', '.join(names)})"
        lines.append(f"v{i + 1} = {call}")
    header = f"({element}[N] v0) => ({element}[N] v{len(clamps)}) <{', '.join(stored)}>"
    return parse(f"{header} {{ {' '.join(lines)} }}", opset)


@pytest.mark.parametrize(
    ("clamps", "bounds"),
    [([(0, 6), RELU], [0, 6]), ([RELU, (-1, 1)], [0, 1]), ([(0, 1), (2, 3)], [2, 2])],
)
def test_inner_bounds_pass_through_the_outer_clamp(clamps, bounds):
    result = normalized(chain(clamps)).model
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in result.graph.initializer}
    [clip] = result.graph.node
    assert [stored[name] for name in clip.input[1:]] == bounds
    assert set(stored) == set(clip.input[1:])


BOUND = st.sampled_from([None, -np.inf, -3, -1, 0, 0.5, 2, 6, np.inf])


@given(st.lists(st.just(RELU) | st.tuples(BOUND, BOUND), min_size=2, max_size=5))
def test_any_stack_becomes_one_clip(clamps):
    model = chain(clamps)
    result = normalized(model).model
    assert op_types(result) == ["Clip"]
    assert_same(run_ort(result, v0=X), run_ort(model, v0=X), tolerance=0)


@pytest.mark.parametrize("clamps", list(itertools.permutations([RELU, (-3, -1), (None, 2)], 2)))
def test_bounds_as_attributes(clamps):
    model = chain(clamps, opset=9)
    result = normalized(model).model
    assert op_types(result) == ["Clip"]
    assert_same(run_ort(result, v0=X), run_ort(model, v0=X), tolerance=0)
    assert_same(run_jit(model, v0=X), run_ort(model, v0=X), tolerance=0)


def test_integer_bounds_stay_exact():
    big = 2**60 + 1
    result = normalized(chain([(-5, big), RELU], element="int64")).model
    assert_same(run_ort(result, v0=np.int64([-9, 3, big + 5])), [np.int64([0, 3, big])])


def test_a_nan_bound_is_left_alone():
    assert normalized(chain([("nan", 6), RELU])).report.changes == []


def test_a_bound_that_the_caller_can_override_is_left_alone():
    model = parse(
        "(float[N] x, float a) => (float[N] y) <float a = {1}> { t = Clip(x, a) y = Relu(t) }"
    )
    assert normalized(model).report.changes == []


def test_another_reader_keeps_the_inner_clamp():
    model = parse(
        """(float[N] x) => (float[N] t, float[N] y) <float a = {-1}, float b = {1}> {
            t = Relu(x)
            y = Clip(t, a, b)
        }"""
    )
    assert_same(run_ort(normalized(model).model, x=X), run_ort(model, x=X), tolerance=0)
