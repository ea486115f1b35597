"""Each decomposition of another domain, against ONNX Runtime's kernel."""

import importlib
import pkgutil

import numpy as np
import pytest

import onnx_norm
from onnx_norm.decompositions.registry import RUNTIME_ONLY, all_decompositions
from tests import domains
from tests.support import compiled, run_ort
from tests.tosa import support as tosa

# Each module here that is no test may have FAMILIES, which are functions that yield cases.
MODULES = [
    importlib.import_module(f"{domains.__name__}.{module.name}")
    for module in pkgutil.iter_modules(domains.__path__)
    if not module.name.startswith("test_")
]
CASES = {
    f"{each.op_type}-{family.__name__}-{number}": each
    for module in MODULES
    for family in getattr(module, "FAMILIES", ())
    for number, each in enumerate(family())
}


def test_every_decomposition_has_a_case():
    tested = {(each.domain or RUNTIME_ONLY, each.op_type) for each in CASES.values()}
    assert tested == {(d.domain, d.op_type) for d in all_decompositions() if d.domain}


@pytest.mark.parametrize("name", CASES)
def test_in_standard_operators(name):
    each = CASES[name]
    result = onnx_norm.normalize(each.model(dynamic=True), "ort", expand_domains=True).model
    assert [imported.domain for imported in result.opset_import] == [""]
    each.assert_right(run_ort(result, **each.feeds))


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name, each in CASES.items() if not each.in_place])
def test_it_runs_as_ort_leaves_it(name):
    each = CASES[name]
    result = onnx_norm.normalize(each.model(), "ort")
    each.assert_right(run_ort(result.model, **each.feeds))
    if each.domain and not each.answers:
        assert not result.report.changes


@pytest.mark.sweep
@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_in_linalg(name):
    each = CASES[name]
    each.assert_right(compiled(each.model(dynamic=True))(each.feeds))


@pytest.mark.sweep
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, each in CASES.items() if each.in_tosa])
def test_in_tosa(name):
    each = CASES[name]
    ranges = {n: (-99, 99) for n, x in each.feeds.items() if x.dtype == np.int64}
    for actual in tosa.results(onnx_norm.lower(each.model(), "tosa", ranges=ranges), each.feeds):
        each.assert_right(actual)
