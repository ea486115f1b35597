"""ONNX's own node tests. Each passes, or is refused as `standard_refusals.toml` says."""

import tomllib

import numpy as np
import onnx
import pytest

import onnx_norm
from tests import standard
from tests.support import ROOT, floats, parse

REFUSALS = tomllib.loads((ROOT / "tests" / "standard_refusals.toml").read_text())
IN_TOSA, IN_STABLEHLO = (
    {name: words for words, names in REFUSALS[dialect].items() for name in names.split()}
    for dialect in ("tosa", "stablehlo")
)
# The cases are dealt into hands, since listing them takes seconds that every other run would pay.
HANDS = 64


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["jit", pytest.param("native", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("hand", range(HANDS))
def test_node_tests(hand, engine):
    faults = []
    for name in sorted(standard.cases())[hand::HANDS]:
        for constants in (True, False) if standard.shape_operands(name) else (True,):
            expected = (REFUSALS["always"] | ({} if constants else REFUSALS["at_run_time"])).get(
                name
            )
            try:
                standard.run(name, constants=constants, engine=engine)
                outcome = None
            except onnx_norm.RefusedError as error:
                reason = error.report.refusals[0].reason
                outcome = expected if expected and expected in reason else f"refused: {reason}"
            except (AssertionError, onnx_norm.InputError) as error:
                outcome = f"wrong: {error}"
            if outcome != expected:
                faults.append(f"{name}, {constants=}: {outcome or 'passed'}")
    assert not faults, "\n".join(faults)


def assert_right_or_as_listed(hand, to, listed, engines_for):
    faults = []
    for number, name in enumerate(sorted(standard.cases())[hand::HANDS]):
        expected = listed.get(name)
        try:
            for engine in engines_for(number, name):
                standard.run(name, constants=True, engine=engine, to=to)
            if expected:
                faults.append(f"{name}: passed, so take it off the list")
        except onnx_norm.RefusedError as error:
            reason = error.report.refusals[0].reason
            if not expected or expected not in reason:
                faults.append(f"{name}: refused: {reason}")
        except (AssertionError, onnx_norm.InputError) as error:
            faults.append(f"{name}: wrong: {error}")
    assert not faults, "\n".join(faults)


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("hand", range(HANDS))
def test_node_tests_in_tosa(hand):
    """All in Arm's reference model; the JIT is slower, and gets every eighth."""

    def engines_for(number, name):
        return ("arm", "jit") if number % 8 == 0 and "logcumsum" not in name else ("arm",)

    assert_right_or_as_listed(hand, "tosa", IN_TOSA, engines_for)


@pytest.mark.xla
@pytest.mark.sweep
@pytest.mark.parametrize("hand", range(HANDS))
def test_node_tests_in_stablehlo(hand):
    assert_right_or_as_listed(hand, "stablehlo", IN_STABLEHLO, lambda *_: ["xla"])


@pytest.mark.slow
def test_the_listed_refusals_exist():
    assert {*REFUSALS["always"], *REFUSALS["at_run_time"], *IN_TOSA, *IN_STABLEHLO} <= set(
        standard.cases()
    )


def test_the_backend_interface():
    model, x = parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), floats(2)
    backend = onnx_norm.backend
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    assert backend.is_compatible(model)
    assert not backend.is_compatible(parse("(float[2] x) => (float[2] y) { y = local.Mystery(x) }"))
    for inputs in (x, [x], {"x": x}):
        np.testing.assert_array_equal(backend.run_model(model, inputs)["y"], -x)
    node = onnx.helper.make_node("Reshape", ["x", "shape"], ["y"])
    assert backend.run_node(node, [x, np.int64([1, -1])])[0].shape == (1, 2)
    with pytest.raises(onnx_norm.InputError, match="takes 1 inputs"):
        backend.run_model(model, [x, x])
