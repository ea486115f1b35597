"""ONNX's own node tests, run through `onnx_norm.backend`.

`python -m tests.standard [REGEX [ENGINE [DIALECT]]]` runs those whose names match, and prints what does not pass.
The engine is jit, native, iree, xla for StableHLO, or arm for TOSA.
"""

import collections
import functools
import os
import pickle
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import onnx_norm
from onnx_norm.probe import node_tests
from onnx_norm.probe.node_tests import collected
from tests.tosa.arm import run_in_arm


@functools.cache
def cases():
    """By name: the model, its inputs and its outputs. Making them is slow, so they are kept on disk."""
    cache = Path(
        tempfile.gettempdir(), f"onnx_norm-{os.getuid()}", f"examples-{onnx.__version__}.pickle"
    )
    cache.parent.mkdir(mode=0o700, exist_ok=True)
    if cache.exists() and cache.parent.stat().st_uid == os.getuid():
        return pickle.loads(cache.read_bytes())
    found = collected()
    (partial := cache.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(found))
    partial.replace(cache)
    return found


def shape_operands(name):
    """The inputs that decide a shape. An expanded case has those of the case that it expands."""
    plain = cases().get(re.sub(r"_expanded(_ver\d+)?$", "", name)) or cases()[name]
    return node_tests.shape_operands(plain.model) & cases()[name].feeds.keys()


def prepared(name, *, constants):
    """The model, its feeds and its outputs. With `constants`, the shape operands are stored."""
    return node_tests.with_constants(cases()[name], shape_operands(name) if constants else ())


def run(name, *, constants, engine="jit", to="linalg"):
    """Raises RefusedError for a refusal, and AssertionError for a wrong result."""
    model, feeds, expected = prepared(name, constants=constants)
    if engine == "arm":
        actual = run_in_arm(onnx_norm.lower(model, to), feeds)
    else:
        actual = onnx_norm.backend.prepare(model, engine=engine, to=to).run(feeds)
    compare(name, actual, expected)


def compare(name, actual, expected):
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (
            got.dtype,
            got.shape,
            want.dtype,
            want.shape,
        )
        if "float" not in want.dtype.name or want.dtype.itemsize == 1:
            np.testing.assert_array_equal(
                *(x.astype(float) if "float" in x.dtype.name else x for x in (got, want))
            )
            continue
        relative, absolute = {"float16": (1e-2, 1e-3), "bfloat16": (4e-2, 1e-2)}.get(
            want.dtype.name, (1e-3, 1e-5)
        )
        if re.search("dft|stft", name):
            absolute *= max(abs(want).max(), 1)
        np.testing.assert_allclose(got.astype(float), want.astype(float), relative, absolute)


def main(pattern="", engine="jit", to="linalg"):
    names, totals = [name for name in cases() if re.search(pattern, name)], {}
    for constants in (True, False) if to == "linalg" else (True,):
        mode = "constant" if constants else "run-time"
        totals[mode] = {} if constants else dict(totals["constant"])
        for name in names if constants else filter(shape_operands, names):
            try:
                run(name, constants=constants, engine=engine, to=to)
                totals[mode][name] = "passed"
            except Exception as error:
                is_refused = isinstance(error, onnx_norm.RefusedError)
                why = (
                    error.report.refusals[0].reason
                    if is_refused
                    else f"{type(error).__name__} {error}"
                )
                is_error = isinstance(error, onnx_norm.InputError)
                verdict = "refused" if is_refused else "FAILED" if is_error else "WRONG"
                totals[mode][name] = verdict
                print(f"{verdict} {mode} {name}: {' '.join(why.split())[:200]}", flush=True)
    for mode, verdicts in totals.items():
        print(
            f"Shape operands {mode}: of {len(names)}, {dict(collections.Counter(verdicts.values()))}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
