"""The rewrites of detection, sampling, pools and convolutions, against ONNX Runtime's kernels."""

import itertools
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import onnx_norm
from lowering.common.formulas.resampling import TRANSFORMATIONS
from tests.consumers import run_on
from tests.normalize.test_decompositions import DECOMPOSITIONS, decomposed
from tests.support import (
    assert_same,
    floats,
    normalized,
    onnx_type,
    op_types,
    parse,
    quick_share,
    refusals,
    run_jit,
    run_ort,
    values,
)
from tests.tools import needs_consumer


class Case(NamedTuple):
    rule: str
    op_type: str
    # An array is an input, and a list is stored.
    operands: tuple
    attributes: dict
    results: int

    def model(self, is_dynamic):
        """Returns the model and its inputs. Lists of sizes and scales keep their length."""
        names = [f"x{n}" * (x is not None) for n, x in enumerate(self.operands)]
        named = [*zip(names, self.operands, strict=True)]
        feeds = {name: x for name, x in named if isinstance(x, np.ndarray)}
        stored = {name: np.array(x) for name, x in named if isinstance(x, list)}
        outputs = [f"y{n}" for n in range(self.results)]
        graph = onnx.helper.make_graph(
            [onnx.helper.make_node(self.op_type, names, outputs, **self.attributes)],
            "main",
            [_port(name, x, is_dynamic and x.ndim > 1) for name, x in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [
                onnx.numpy_helper.from_array(x.astype(np.float32) if x.dtype == float else x, name)
                for name, x in stored.items()
            ],
        )
        imports = [onnx.helper.make_opsetid("", 21)]
        model = onnx.helper.make_model(graph, opset_imports=imports, ir_version=10)
        expected = run_ort(model, **feeds)
        del model.graph.output[:]
        model.graph.output.extend(map(_port, outputs, expected, itertools.repeat(True)))
        return model, feeds, expected


def _port(name, x, is_dynamic):
    shape = [f"{name}_{axis}" for axis in range(x.ndim)] if is_dynamic else x.shape
    return onnx.helper.make_tensor_value_info(name, onnx_type(x.dtype), shape)


def case(rule, op_type, *operands, results=1, **attributes):
    return Case(rule, op_type, operands, attributes, results)


def real(*numbers):
    return np.float32(numbers)


def suppressions():
    def nms(*operands, **attributes):
        return case("greedy_suppression", "NonMaxSuppression", *operands, **attributes)

    # Whole numbers give flipped and empty boxes, tied scores, and overlaps of just the threshold.
    boxes = (values(np.int32, 2, 60, 4) // 3).astype(np.float32)
    scores = values(np.int32, 2, 3, 60).astype(np.float32)
    yield nms(boxes, scores, [2**63 - 1], [0.5])
    yield nms(boxes, scores, np.int64([4]), real(0.25), real(3), center_point_box=1)
    odd_boxes, odd_scores = boxes.copy(), scores.copy()
    odd_boxes[:, ::7, 1], odd_boxes[:, 3::11, 2] = np.nan, np.inf
    odd_scores[scores < -2], odd_scores[scores == 9] = -np.inf, np.inf
    yield nms(odd_boxes, odd_scores, [50])
    yield nms(boxes * np.float32(2**-20), scores, [9], [1 / 3], [-20.0])
    yield nms(boxes, scores, [9], [0.5], [8.5])
    yield nms(boxes, scores, [9], [0.5], [9.0])
    yield nms(boxes, scores, np.int64([-1]), [0.5])
    yield nms(boxes[:, :0], scores[..., :0], [9], [0.5])


def grids():
    x, grid = floats(2, 3, 4, 5), floats(2, 3, 7, 2)
    grid[0, 0, :, 0] = [np.nan, np.inf, -1e30, -1, 1, 0.2, -0.25]
    modes = itertools.product(("nearest", "linear", "cubic"), ("zeros", "border", "reflection"))
    for (mode, padding), aligns in itertools.product(modes, (0, 1)):
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
        yield case("grid_sample_by_taps", "GridSample", x, grid, **attributes)
    yield case("grid_sample_by_taps", "GridSample", floats(2, 2, 3, 1, 4), floats(2, 2, 3, 2, 3))
    yield case("affine_grid", "AffineGrid", floats(2, 2, 3), np.int64([2, 1, 3, 4]))
    yield case("affine_grid", "AffineGrid", floats(2, 3, 4), [2, 1, 3, 1, 4], align_corners=1)


def regions():
    x, images = floats(2, 3, 9, 12), np.int64([1, 0, 1, 0, 1])
    rois = real([0, 0, 23, 17], [-7, -5, 6.2, 3], [9, 9, 9, 9], [14, 3, 40, 4.4], [8, 8, 3, 15])
    for mode, ratio in itertools.product(("avg", "max"), (0, 2, 5)):
        attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
        attributes["coordinate_transformation_mode"] = "output_" * (ratio == 2) + "half_pixel"
        yield case("roi_align", "RoiAlign", x, rois, images, sampling_ratio=ratio, **attributes)
    yield case("roi_align", "RoiAlign", x, rois[:0], images[:0])
    numbered = np.column_stack([images, rois]).astype(np.float32)
    yield case("max_roi_pool", "MaxRoiPool", x, numbered, pooled_shape=[2, 3], spatial_scale=0.5)


def convolutions():
    x, w, bias = floats(2, 4, 5, 6), floats(6, 2, 2, 3), floats(6)
    window = {"group": 2, "strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 2, 1]}
    yield case("conv_by_columns", "Conv", x, w, bias, **window)
    yield case("conv_by_columns", "Conv", x, w, group=2, strides=[2, 1], auto_pad="SAME_LOWER")
    codes = values(np.uint8, *x.shape), values(np.uint8, *w.shape)
    zeros = np.array(200, np.uint8), np.array(3, np.uint8)
    yield case("conv_integer_by_columns", "ConvInteger", *codes, *zeros, **window)
    offset, mask = floats(2, 24, 3, 2), floats(2, 12, 3, 2)
    yield case("deform_conv", "DeformConv", x, w, offset, bias, mask, offset_group=2, **window)
    for attributes in (
        window | {"output_padding": [1, 2]},
        {"group": 2, "strides": [2, 2], "output_shape": [9, 14]},
        {"group": 2, "strides": [3, 2], "auto_pad": "SAME_UPPER"},
    ):
        weights = floats(4, 3, 2, 3)
        yield case("conv_transpose_by_columns", "ConvTranspose", x, weights, bias, **attributes)
    yield case("conv_transpose_by_columns", "ConvTranspose", floats(1, 2, 2, 3, 2), floats(2, 1, 2, 1, 3))  # fmt: skip
    del window["group"]
    yield case("col2im", "Col2Im", floats(2, 12, 6), np.int64([5, 6]), np.int64([2, 3]), **window)
    yield case("col2im", "Col2Im", floats(1, 6, 3), [7], [3], strides=[2])


def pools():
    x = values(np.int32, 2, 2, 7, 8).astype(np.float32) // 4
    x[0, 0, :3] = -np.inf
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [2, 1, 1, 1], "ceil_mode": 1}
    for attributes in (window, window | {"dilations": [2, 1], "storage_order": 1}):
        yield case("max_pool_with_indices", "MaxPool", x, results=2, **attributes)
    yield case("max_pool_with_indices", "MaxPool", values(np.uint8, 1, 2, 3, 4, 5) // 6, results=2, kernel_shape=[2, 2, 3], pads=[1] * 6, storage_order=1)  # fmt: skip
    x = floats(2, 2, 7, 8)
    yield case("pool", "MaxPool", x, **window)
    yield case("pool", "AveragePool", x, count_include_pad=1, **window)
    yield case("pool", "LpPool", x, kernel_shape=[2, 3], strides=[2, 3], auto_pad="SAME_LOWER")
    halving = {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}
    yield case("pool", "AveragePool", x, auto_pad="VALID", **halving)
    yield case("pool_with_more_padding", "MaxPool", x, **halving)
    indices, halving = np.int64([[[1, 2], [7, 4]]]), {"kernel_shape": [2], "strides": [2]}
    yield case("max_unpool", "MaxUnpool", floats(1, 2, 2), indices, **halving)
    yield case("max_unpool", "MaxUnpool", floats(1, 2, 2), indices, np.int64([1, 2, 5]), **halving)
    yield case("local_response_norm", "LRN", floats(2, 6, 2, 3), size=5, alpha=0.7, bias=2.0)


def resizes():
    def resize(*operands, **attributes):
        return case(
            "resize_by_computed_taps", "Resize", floats(2, 2, 7, 40), *operands, **attributes
        )

    roi, scales = real(0, 0, -0.1, 0.3, 1, 1, 0.8, 1.1), real(1, 1, 1.7, 0.5)
    modes = itertools.cycle(("nearest", "linear", "cubic"))
    for name, mode in zip(TRANSFORMATIONS * 3, modes, strict=False):
        region = roi if name == "tf_crop_and_resize" else None
        yield resize(region, scales, mode=mode, coordinate_transformation_mode=name)
    yield resize(roi, scales, mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0)  # fmt: skip
    yield resize(None, [1, 1, 1.1, 0.7], mode="linear")
    yield resize(None, real(1, 1, 1.1, 0.3), mode="linear", antialias=1)
    yield resize(None, None, np.int64([2, 2, 3, 50]), mode="cubic", antialias=1, exclude_outside=1)
    yield resize(None, None, [2, 2, 1, 30], nearest_mode="round_prefer_ceil")
    for policy in ("not_larger", "not_smaller"):
        yield resize(None, None, np.int64([30, 4]), axes=[3, 2], keep_aspect_ratio_policy=policy)


FAMILIES = (suppressions, grids, regions, convolutions, pools, resizes)
CASES = {f"{f.__name__}{n}": each for f in FAMILIES for n, each in enumerate(f())}
FORMS = [f"{name}-{shapes}" for name in CASES for shapes in ("static", "dynamic")]


def prepared(form):
    name, shapes = form.split("-")
    return CASES[name], *CASES[name].model(shapes == "dynamic")


@pytest.mark.parametrize("form", quick_share(FORMS, 3))
def test_a_rewrite_gives_the_kernels_results(form):
    found, model, feeds, expected = prepared(form)
    [rule] = (d for d in DECOMPOSITIONS if (d.name, d.op_type) == (found.rule, found.op_type))
    assert_same(run_ort(decomposed(rule, model), **feeds), expected, 3e-5)


@pytest.mark.consumers
@pytest.mark.sweep
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", ["onnx-mlir", "openvino"])
def test_a_consumer_gives_them_too(target, form):
    needs_consumer(target)
    _, model, feeds, expected = prepared(form)
    ranges = {name: (-9, 99) for name, x in feeds.items() if x.dtype == np.int64}
    result = onnx_norm.normalize(model, target, ranges=ranges)
    assert_same(run_on(target, result.model, [feeds])[0], expected, 1e-4)


@pytest.mark.parametrize("form", ["grids3-static", "grids8-dynamic", "suppressions2-static"])
def test_lowering_agrees_on_values_that_are_not_finite(form):
    _, model, feeds, expected = prepared(form)
    assert_same(run_jit(model, **feeds), expected)


def test_axes_whose_sizes_are_copied_are_not_resized():
    """This is how PyTorch exports an interpolation to a size."""
    model = parse(
        """(float[n, c, h, w] x, int64[2] size) => (float[n, c, p, q] y)
        <int64[1] zero = {0}, int64[1] two = {2}> {
        shape = Shape(x)
        outer = Slice(shape, zero, two)
        sizes = Concat<axis = 0>(outer, size)
        y = Resize<mode = "linear">(x, "", "", sizes) }"""
    )
    result = onnx_norm.normalize(model, "onnx-mlir").model
    feeds = {"x": floats(2, 3, 4, 5), "size": np.int64([7, 3])}
    assert op_types(result).count("ReduceSum") == 2
    assert_same(run_ort(result, **feeds), run_ort(model, **feeds))


def test_the_nodes_of_a_suppression_do_not_grow_with_its_boxes():
    def nodes(count):
        model = parse(
            f"""(float[1, {count}, 4] b, float[1, 80, {count}] s) => (int64[n, 3] y)
            <int64[1] most = {{300}}> {{ y = NonMaxSuppression(b, s, most) }}"""
        )
        return op_types(onnx_norm.normalize(model, "onnx-mlir").model)

    assert len(nodes(10**5)) == len(nodes(100))


@pytest.mark.parametrize("size", [7, 8])
def test_a_dilated_average_is_refused_only_if_a_window_passes_the_padding(size):
    model = parse(
        f"""(float[1, 1, {size}] x) => (float[1, 1, n] y) {{ y = AveragePool<kernel_shape = [2],
        dilations = [2], strides = [2], ceil_mode = 1, count_include_pad = 1>(x) }}"""
    )
    if size == 8:
        [refusal] = refusals(model, "target-form", target="onnx-mlir")
        assert "ceil_mode" in refusal.reason
    else:
        x = floats(1, 1, size)
        assert_same(run_ort(normalized(model, target="onnx-mlir").model, x=x), run_ort(model, x=x))


def test_an_image_past_int32_is_refused():
    model = parse(
        """(float[1, 1, 50000, 50000] x, float[1, 2, 2, 2] grid) => (float[1, 1, 2, 2] y) {
        y = GridSample(x, grid) }"""
    )
    [refusal] = refusals(model, "target-type", target="onnx-mlir")
    assert refusal.op_type == "GridSample"


@pytest.mark.parametrize(
    ("found", "is_guarded"), [("NonZero(mask)", False), ("Range(low, high, step)", True)]
)
def test_positions_that_a_search_found_are_not_negative(found, is_guarded):
    """A detector has such a gather for each class."""
    model = parse(
        f"""(float[5] x, bool[5] mask, int64 high) => (float[n] y)
        <int64 low = {{-2}}, int64 step = {{1}}, int64[2] column = {{-1, 1}}> {{
        found = {found}
        places = Reshape(found, column)
        y = GatherND(x, places) }}"""
    )
    result = onnx_norm.normalize(model, "onnx-mlir")
    assert any("positive_indices" in each.reason for each in result.report.changes) == is_guarded


def test_a_resize_that_may_meet_ties_needs_no_range_for_its_sizes():
    model = parse(
        '(float[1, 1, h, w] x, int64[4] s) => (float[?, ?, ?, ?] y) { y = Resize(x, "", "", s) }'
    )
    result = onnx_norm.normalize(model, "openvino").model
    feeds = {"x": floats(1, 1, 14, 26), "s": np.int64([1, 1, 19, 37])}
    assert "Resize" not in op_types(result)
    assert_same(run_ort(result, **feeds), run_ort(model, **feeds))
