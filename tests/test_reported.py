"""The models in data/reported and data/edges: each is right, or is refused as listed here."""

import pytest

import onnx_norm
from tests.support import DATA, assert_same, codes, compiled, described_case, run_ort

CASES = {
    path.stem: described_case(path.parent, path.stem)
    for folder in ("reported", "edges")
    for path in sorted((DATA / folder).glob("*.json"))
    if not path.stem.startswith("ms_")  # tests/domains has these.
}
ALWAYS_REFUSED = {"branch_shadows_name_other_branch_reads": "ambiguous"}
NOT_STATIC = dict.fromkeys(
    [
        "merged_decoder_empty_cache_output",
        "nonzero_of_scalar_size",
        "reducesum_axes_of_unknown_length",
    ],
    "cannot-lower",
)
UNKNOWN_CACHE = dict.fromkeys(
    ["gqa_window_and_sink_decode", "gqa_window_zero_prompt"], "unsupported-operator"
)
REFUSED = {
    **dict.fromkeys(("ort", "linalg", "object"), ALWAYS_REFUSED),
    "stablehlo": ALWAYS_REFUSED | NOT_STATIC | UNKNOWN_CACHE,
    "tosa": ALWAYS_REFUSED | NOT_STATIC | {"untaken_branch_kernel_too_long": "int32"},
}
THINNED = [pytest.mark.slow, pytest.mark.sweep]


def results(model, feeds, consumer):
    if consumer == "ort":
        return run_ort(onnx_norm.normalize(model, "ort").model, **feeds)
    dims = {
        f"{port.name}:{axis}": feeds[port.name].shape[axis]
        for port in model.graph.input
        for axis, dim in enumerate(port.type.tensor_type.shape.dim)
        if consumer != "linalg" and (dim.dim_value < 0 or not dim.HasField("dim_value"))
    }
    return compiled(model, "xla" if consumer == "stablehlo" else "jit", to=consumer, dims=dims)(
        feeds
    )


@pytest.mark.parametrize(
    "consumer",
    [
        "ort",
        pytest.param("linalg", marks=pytest.mark.slow),
        pytest.param("tosa", marks=THINNED),
        pytest.param("object", marks=THINNED),
        pytest.param("stablehlo", marks=[pytest.mark.xla, pytest.mark.sweep]),
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_right_or_refused_as_listed(name, consumer):
    model, case = CASES[name]
    if name in REFUSED[consumer]:
        with pytest.raises(onnx_norm.RefusedError) as refusal:
            results(model, case["inputs"], consumer)
        assert codes(refusal.value.report.refusals)[0] == REFUSED[consumer][name]
    else:
        expected = [case["outputs"][output.name] for output in model.graph.output]
        assert_same(results(model, case["inputs"], consumer), expected, 1e-4)
