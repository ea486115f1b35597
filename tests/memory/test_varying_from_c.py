"""Sizes that vary, from a C program that knows only the header."""

import re

import numpy as np
import onnx
import pytest

import onnx_norm
from tests.memory.test_object import STRICT, call, run_from_c
from tests.memory.test_varying import LLAMA
from tests.support import assert_same, parse, run_ort
from tests.tools import needs

# As torchvision's detectors end: a threshold, the best of what is left, and then NMS.
DETECTOR = """(float[n, 4] corners, float[n] logits) => (float[?, 4] boxes, float[?] scores)
    <float half = {0.5}, int64[1] zero = {0}, int64[1] two = {2}, int64[1] six = {6},
     int64[2] leading = {0, 1}, int64[1] all = {9223372036854775807}, int64[1] one = {1}> {
    p = Sigmoid(logits) likely = Greater(p, half) found = NonZero(likely) rows = Transpose(found)
    b = GatherND(corners, rows) s = GatherND(p, rows)
    count = Shape(s) both = Concat<axis = 0>(count, six) k = ReduceMin(both)
    best, order = TopK(s, k) ordered = Gather(b, order)
    b3 = Unsqueeze(ordered, zero) s3 = Unsqueeze(best, leading)
    picks = NonMaxSuppression(b3, s3, all, half)
    column = Gather<axis = 1>(picks, two) kept = Squeeze(column, one)
    boxes = Gather(ordered, kept) scores = Gather(best, kept) }"""


def macros(folder):
    return dict(re.findall(r"#define M_(\w+) (\d+|{.*})", (folder / "m.h").read_text()))


def test_a_detector(tmp_path):
    model, rng = parse(DETECTOR), np.random.default_rng(0)
    onnx_norm.lower(model, "object", ranges={"n": (1, 50)}).save(tmp_path / "m.o")
    assert macros(tmp_path)["BOXES_MAX_SHAPE"] == "{6, 4}"
    counts = set()
    for n, bias in ((50, 0), (4, 0), (9, -9)):
        starts = rng.random((n, 2), np.float32) / 2
        corners, logits = np.hstack([starts, starts + 1]), rng.standard_normal(n, np.float32) + bias
        boxes, scores = run_ort(model, corners=corners, logits=logits)
        expected = [boxes, scores, np.int64([len(boxes)] * 2)]
        code, actual = run_from_c(tmp_path, [corners, logits, np.int64([n])], expected)
        assert code == 0
        assert_same(actual, expected)
        counts.add(len(boxes))
    assert 0 in counts and max(counts) > 1


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_names_that_would_give_one_macro(compiler, tmp_path):
    model = parse("""(float[n] x, float[2] x_max, float[n_max, rank] size) => (float[n] y) {
        y = Neg(x) }""")
    lowered = onnx_norm.lower(
        model, "object", ranges={"n": (1, 4), "n_max": (1, 7), "rank": (1, 3)}
    )
    for name in ("m", "onnx_norm_port"):
        lowered.save(tmp_path / f"{name}.o")
    (tmp_path / "main.c").write_text('#include "m.h"\n#include "onnx_norm_port.h"\n')
    call(needs(compiler), *STRICT, "-c", "main.c", folder=tmp_path)
    expected = {
        "SIZE_N_MAX": "4", "SIZE_N_MAX_2": "1", "SIZE_N_MAX_2_MAX": "7", "X_MAX_ELEMENTS": "4",
        "X_MAX_2_ELEMENTS": "2", "SIZE_RANK_MAX": "3", "SIZE_2_MAX_ELEMENTS": "21",
    }  # fmt: skip
    assert expected.items() <= macros(tmp_path).items()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder, ranges = tmp_path_factory.mktemp("llama"), {"batch": (1, 2), "sequence": (1, 32)}
    onnx_norm.lower(LLAMA, "object", ranges=ranges).save(folder / "m.o")
    return folder


def test_the_header_describes_the_sizes(llama):
    expected = {
        "SIZE_BATCH": "0", "SIZE_SEQUENCE": "1", "SIZE_SEQUENCE_MIN": "1", "SIZE_SEQUENCE_MAX": "32",
        "SIZES_COUNT": "2", "RESULT_SIZES_COUNT": "2", "ATTENTION_MASK_AXIS_1": "1",
        "LOGITS_MAX_SHAPE": "{2, 32, 128}", "LOGITS_MAX_ELEMENTS": "8192", "LOGITS_AXIS_1": "1",
    }  # fmt: skip
    assert expected.items() <= macros(llama).items()


@pytest.mark.parametrize("shape", [(2, 32), (2, 5), (1, 1)])
def test_a_llama(shape, llama):
    ids, mask = np.random.default_rng(0).integers(0, 128, shape), np.ones(shape, np.int64)
    expected = [*run_ort(onnx.load(LLAMA), input_ids=ids, attention_mask=mask), np.int64(shape)]
    code, actual = run_from_c(llama, [ids, mask, np.int64(shape)], expected)
    assert code == 0
    assert_same(actual, expected, 1e-4)


@pytest.mark.parametrize("length", [0, 33, -1, 2**32 + 1, -(2**63)])
def test_a_size_out_of_range_gives_its_code(length, llama):
    ids = np.zeros(1, np.int64)
    code, _ = run_from_c(llama, [ids, ids, np.int64([1, length])], [])
    assert f"{code}  \"the size 'sequence' is not within 1:32\"" in (llama / "m.h").read_text()
