"""Our output, run on the real consumers.

`python -m tests.consumers TARGET [SUITE [REGEX]]` prints what is not right, and the totals.
With `--as-is`, the models run without us. With `--allow interface`, one that is refused gets that.
"""

import argparse
import collections
import copy
import functools
import json
import multiprocessing
import re
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import onnx_norm
from onnx_norm.options import TypeOptions
from onnx_norm.probe.values import nearly_false, plain_values, without_negative_floats
from onnx_norm.runtimes.clock import Clock
from onnx_norm.runtimes.consumers import CONSUMERS
from onnx_norm.runtimes.programs import ProgramError
from onnx_norm.runtimes.supervisor import isolated
from tests import pairs, standard
from tests.support import DATA, assert_same, described_case, recorded_cases


class Item(NamedTuple):
    model: onnx.ModelProto
    # From the result of `normalize`, or None: pairs of inputs and outputs.
    runs: Callable
    compare: Callable = assert_same


def _node_test(name):
    model, feeds, expected = standard.prepared(name, constants=True)

    def compare(actual, expected):
        if re.match(r"test_cast(like)?_FLOAT(16)?_to_U?INT[24]", name):
            # Out of range, ONNX leaves the result undefined, and ONNX Runtime wraps it.
            fits = feeds["input"] == expected[0].astype(np.float32)
            actual = [np.where(fits, actual[0], expected[0])]
        standard.compare(name, actual, expected)

    return Item(model, lambda _: [(feeds, expected)], compare)


def _pair(name, target=None):
    op, types = name.split(":")
    cell = pairs.cell_of(op, types)

    def runs(result):
        fills = [plain_values, pairs.hard_values(op, cell.binding)]
        if target == "ort" and not (result and pairs.is_rewritten(result)):
            del fills[1:]  # Its own results are the original's.
        elif op == "Cast" and types.endswith(",bool"):
            fills.append(nearly_false)
        for fill in fills:
            feeds = cell.feeds(without_negative_floats(fill) if op == "Cast" else fill)
            for port, ends in result.report.ranges.items() if result else ():
                feeds[port] = np.nan_to_num(feeds[port]).clip(*ends).astype(feeds[port].dtype)
            if (
                op == "Pow"
                and feeds["x0"].dtype.kind == "i"
                and cell.binding["T1"].is_floating_point()
            ):
                feeds["x1"] = _defined_exponents(*feeds.values())
            yield feeds, pairs.reference(cell, feeds)

    # Attributes are floats, even in an operator on doubles.
    tolerance = 2e-2 if "float16" in types else 1e-7 if types == "double" else 1e-4
    return Item(cell.model, runs, functools.partial(assert_same, tolerance=tolerance))


def _defined_exponents(base, exponent):
    """ONNX gives no integer for a power that is NaN or out of range, and processors differ."""
    with np.errstate(all="ignore"):
        is_defined = abs(base ** exponent.astype(float)) <= np.iinfo(base.dtype).max
    return np.where(is_defined, exponent, 1).astype(exponent.dtype)


def _folder(suite, name):
    folder = DATA / suite / name
    model, facts = onnx.load(folder / "model.onnx"), folder / "facts.json"

    def runs(_):
        for feeds, answers in recorded_cases(folder):
            yield feeds, [answers[output.name] for output in model.graph.output]

    def compare(actual, expected):
        if not facts.exists():
            return assert_same(actual, expected, 2e-2 if "f16" in name else 1e-4)
        step = json.loads(facts.read_text())["tolerance"]
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=step, strict=True)
        return None

    return Item(model, runs, compare)


def _described(suite, name):
    model, case = described_case(DATA / suite, name)
    expected = [case["outputs"].get(output.name) for output in model.graph.output]
    tolerance = 2e-2 if "float16" in onnx.printer.to_text(model) else 1e-4
    compare = functools.partial(assert_same, tolerance=tolerance)
    return Item(model, lambda _: [(case["inputs"], expected)], compare)


def _stored(name):
    """A pair whose operands after the first are weights, which consumers pack and fuse."""
    found = _pair(name)
    model, weights = copy.deepcopy(found.model), found.model.graph.input[1:]
    feeds, expected = [*found.runs(None)][-1]
    del model.graph.input[1:]
    for port in weights:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(feeds.pop(port.name), port.name)
        )
    return Item(model, lambda _: [(feeds, expected)], found.compare)


def names(suite):
    if suite == "stored":
        return [name for name in names("pairs") if len(_pair(name).model.graph.input) > 1]
    if suite == "nodes":
        return sorted(standard.cases())
    if suite == "pairs":
        return [":".join(pair) for pair in pairs.WORKS]
    if suite in ("models", "exports", "deployed", "zoo"):
        return sorted(path.name for path in (DATA / suite).iterdir())
    return sorted(path.stem for path in (DATA / suite).glob("*.json"))


def item(suite, name, target=None):
    if suite == "pairs":
        return _pair(name, target)
    if made := {"nodes": _node_test, "stored": _stored}.get(suite):
        return made(name)
    return (_folder if (DATA / suite / name).is_dir() else _described)(suite, name)


def run_on(consumer, model, all_feeds):
    """In a process of its own, if it may crash: a fork costs more than a small run."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        if consumer == "ort":
            return list(map(CONSUMERS[consumer].load(path), all_feeds))
        with isolated(lambda: CONSUMERS[consumer].load(path), consumer, Clock(None, 0)) as program:
            return [program(feeds) for feeds in all_feeds]


def named_ranges(report):
    """The `--range` flags of the refusals' remedies, as a shell and the command would read them."""
    flags = (re.search("pass (--range .*), or a narrower", each.remedy) for each in report.refusals)
    words = [word for found in flags if found for word in shlex.split(found[1])]
    TypeOptions.add_flags((parser := argparse.ArgumentParser()).add_argument)
    return dict(parser.parse_args(words).ranges or ())


def outcome(target, suite, name, *, as_is=False, allow=()):
    """'right', 'ranged', 'allowed', 'refused', 'fails' or 'wrong', and why.

    'ranged' is refused, and right once it is given the `--range` that the refusal names.
    'allowed' is refused, and right once it is given `allow`.
    """
    found, options, why = item(suite, name, target), {}, ""
    while True:
        try:
            result = None if as_is else onnx_norm.normalize(found.model, target, **options)
            break
        except onnx_norm.RefusedError as error:
            refusals = error.report.refusals
            why = refusals[0].reason
            if "ranges" not in options and all("--range" in each.remedy for each in refusals):
                options["ranges"] = named_ranges(error.report)
            elif allow and "allow" not in options:
                options["allow"] = allow
            else:
                return "refused", why
    runs = [run for run in found.runs(result) if _keeps_to(options.get("ranges", {}), run[0])]
    if not runs:
        return "refused", why
    model = result.model if result else found.model
    if "allow" in options:
        runs = [(_in_types_of(model, feeds), expected) for feeds, expected in runs]
    try:
        results = run_on(target, model, [feeds for feeds, _ in runs])
        for actual, (_, expected) in zip(results, runs, strict=True):
            found.compare(_narrowed(actual, expected) if "allow" in options else actual, expected)
    except ProgramError as error:
        return "fails", str(error)
    except AssertionError as error:
        return "wrong", str(error)
    return "allowed" if "allow" in options else "ranged" if options else "right", why


def _in_types_of(model, feeds):
    types = {port.name: port.type.tensor_type.elem_type for port in model.graph.input}
    return {
        name: x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[name])) if name in types else x
        for name, x in feeds.items()
    }


def _narrowed(actual, expected):
    """Results in their first types. Those of 8 bits or fewer must have been rounded already."""
    narrowed = [x.astype(y.dtype) for x, y in zip(actual, expected, strict=True)]
    for wide, narrow in zip(actual, narrowed, strict=True):
        if narrow.dtype.itemsize == 1:
            np.testing.assert_array_equal(narrow.astype(wide.dtype), wide)
    return narrowed


def _keeps_to(ranges, feeds):
    stated = ((feeds[name], *ends) for name, ends in ranges.items() if name in feeds)
    return all(low <= x <= high for array, low, high in stated for x in array.ravel().tolist())


def _printed(given, suite, name):
    try:
        verdict, why = outcome(given.target, suite, name, as_is=given.as_is, allow=given.allow)
    except Exception as error:
        verdict, why = "error", repr(error)
    if verdict not in ("right", "ranged", "allowed"):
        print(f"{verdict} {name}: {' '.join(why.split())[:240]}", flush=True)
    return verdict


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("target", choices=CONSUMERS)
    parser.add_argument("suites", nargs="?", default="nodes,pairs,models")
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--as-is", action="store_true")
    parser.add_argument("--allow", action="append", default=[], choices=["interface"])
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    if given.target != "webgpu":  # Imported once, and not in each process.
        CONSUMERS[given.target].describe()
    for suite in given.suites.split(","):
        chosen = [name for name in names(suite) if re.search(given.pattern, name)]
        with multiprocessing.get_context("fork").Pool(given.jobs) as pool:
            one = functools.partial(_printed, given, suite)
            totals = collections.Counter(pool.imap(one, chosen))
        print(f"{given.target}, {suite}: of {len(chosen)}, {dict(totals)}", flush=True)


if __name__ == "__main__":
    main()
