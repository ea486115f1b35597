"""Building small models, running them, and comparing results."""

import copy
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_norm
from onnx_norm.runtimes import programs

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
MODELS = sorted(path.name for path in (DATA / "models").iterdir())

bfloat16 = ml_dtypes.bfloat16
FLOATS = [np.float16, bfloat16, np.float32, np.float64]
SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
STANDARD = [np.bool_, *NUMBERS]


def onnx_type(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def name_of(dtype):
    return onnx.TensorProto.DataType.Name(onnx_type(dtype)).lower()


def pytorch_promotion(a, b):
    """NumPy's, except that no integer widens a float."""
    reals = [t for t in (a, b) if t in (np.float16, bfloat16, np.float32, np.float64)]
    if len(set(reals)) == 1:
        return reals[0]
    if reals:
        return np.float64 if np.float64 in reals else np.float32
    return None if np.promote_types(a, b) == np.float64 else np.promote_types(a, b).type


def parse(graph, opset=20, functions="", ir_version=10):
    """A model from the text of its graph, after the graph's name."""
    imports = (
        f'["" : {opset}, "local" : 1]' if functions or "local." in graph else f'["" : {opset}]'
    )
    header = f"<ir_version: {ir_version}, opset_import: {imports}>"
    return onnx.parser.parse_model(f"{header} main {graph} {functions}")


def op_types(model):
    return [node.op_type for node in getattr(model, "graph", model).node]


def quick_share(cases, every):
    """As parameters: each `every`th is in the default run, and the others are slow."""
    slow = pytest.mark.slow
    return [pytest.param(case, marks=slow) if i % every else case for i, case in enumerate(cases)]


def exit_status(main, arguments):
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


def codes(entries):
    return [str(entry.code) for entry in entries]


def run_ort(model, **feeds):
    return programs.in_onnx_runtime(model.SerializeToString(), threads=1)(feeds)


def run_reference(model, **feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def compiled(model, engine="jit", **options):
    return programs.in_engine(onnx_norm.lower(model, **options), engine)


def run_jit(model, **feeds):
    return compiled(model)(feeds)


def side_by_side(models):
    """One model of them all, since each costs a compilation. The first keeps its names."""
    first, *others = models
    joined = copy.deepcopy(first)
    for number, other in enumerate(others):
        joined.graph.MergeFrom(onnx.compose.add_prefix_graph(other.graph, f"other{number}_"))
    return joined


def feeds_in_order(model, arrays):
    return dict(zip((port.name for port in model.graph.input), arrays, strict=True))


def normalized(model, **options):
    """Normalize, and check all that holds of every run."""
    before = model.SerializeToString()
    result = onnx_norm.normalize(model, **options)
    assert model.SerializeToString() == before
    onnx.checker.check_model(result.model, full_check=True)
    if "interface" not in options.get("allow", ()) and "interface" not in options:
        assert _interface(result.model) == _interface(model)
    again = onnx_norm.normalize(result.model, **options)
    assert again.report.changes == []
    assert again.model == result.model
    assert onnx_norm.normalize(model, **options).model == result.model
    return result


def _interface(model):
    ports = [*model.graph.input, *model.graph.output]
    return [(port.name, port.type.tensor_type.elem_type) for port in ports]


def at_opset(opset, folder):
    """A target file that takes all that the schemas allow at this opset, and no other."""
    path = folder / f"{opset}.toml"
    path.write_text(f"version = 2\nreference = true\nopsets = [{opset}, {opset}]")
    return path


def refusals(model, code, **options):
    """Asserts that normalizing is refused with this code and no other, and returns the entries."""
    with pytest.raises(onnx_norm.RefusedError) as refused:
        onnx_norm.normalize(model, **options)
    assert set(codes(refused.value.report.refusals)) == {code}, refused.value
    return refused.value.report.refusals


_TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-12}


def assert_same(actual, expected, tolerance=None):
    """The same types and shapes; floats close, and all else equal."""
    assert len(actual) == len(expected) > 0
    for got, want in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.name in _TOLERANCES:
            close = _TOLERANCES[want.dtype.name] if tolerance is None else tolerance
            np.testing.assert_allclose(got.astype(float), want.astype(float), close, close)
        else:
            np.testing.assert_array_equal(got, want)


def recorded(path):
    """The inputs and the outputs, by name, in a `case_K.npz`."""
    with np.load(path) as archive:
        return [
            {key.removeprefix(side): archive[key] for key in archive if key.startswith(side)}
            for side in ("in:", "out:")
        ]


def recorded_cases(folder):
    """The inputs and the outputs of each case in a model's folder. There is at least one."""
    cases = [recorded(path) for path in sorted(folder.glob("*.npz"))]
    assert cases, f"{folder} has no recorded case"
    return cases


def described_case(folder, name):
    """The model in `NAME.onnxtxt`, and `NAME.json` with its inputs and outputs as arrays."""

    def array(dtype, shape, data):
        return np.array([float(x) if isinstance(x, str) else x for x in data], dtype).reshape(shape)

    case = json.loads((folder / f"{name}.json").read_text())
    for side in ("inputs", "outputs"):
        case[side] = {port: array(**entry) for port, entry in case.get(side, {}).items()}
    return onnx.parser.parse_model((folder / f"{name}.onnxtxt").read_text()), case


def values(dtype, *shape, seed=0):
    """Ordinary values of both signs, with ties."""
    rng = np.random.default_rng([seed, *shape])
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        return np.asarray(rng.integers(0 if dtype in UNSIGNED else -9, 10, shape)).astype(dtype)
    return np.asarray(rng.standard_normal(shape) * 2).astype(dtype)


def floats(*shape, seed=0):
    return values(np.float32, *shape, seed=seed)


def edges(dtype):
    """Twelve values that expose a careless conversion."""
    if dtype == np.bool_:
        return np.array([True, False, False] * 4)
    if dtype in FLOATS:
        special = [np.nan, np.inf, -np.inf, -0.0, 0.0, 0.5, -1.5, 2.5, 1.0, -1.0, 1000.5, 1e-3]
        return np.array(special).astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [low, high, high - 1, high // 2 + 2, 2**24 + 1, 2**53 + 1, -3, -1, 0, 1, 7, 7]
    return np.array([n % 2**64 for n in numbers], np.uint64).astype(dtype)
