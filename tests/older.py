"""ONNX's own node tests, moved to other opsets and run there.

`python -m tests.older [REGEX [OPSET ...]]` prints the counts, and each case that is not right.
"""

import collections
import re
import sys
import tempfile
from pathlib import Path

import onnx_norm
from tests import standard
from tests.support import at_opset, run_ort, run_reference

OPSETS = (7, 10, 12, 17, 22)
NEWEST_THAT_RUNS = 28
RIGHT, ONE_WAY, REFUSED = "right", "right, but refused on the way back", "refused"
UNJUDGED, WRONG = "NOT RUN", "WRONG"


def names(opset):
    """The cases that have to go down to reach the opset. Expanded ones repeat the others' work."""
    return [
        name
        for name, (model, *_) in sorted(standard.cases().items())
        if model.opset_import[0].version > opset and "_expanded" not in name
    ]


def verdict(name, opset, folder):
    """A verdict and its reason. What is right at the opset must not go wrong on its way back up."""
    model, feeds, expected = standard.prepared(name, constants=True)
    try:
        moved = onnx_norm.normalize(model, at_opset(opset, folder)).model
    except onnx_norm.RefusedError as error:
        return REFUSED, error.report.refusals[0].reason
    outcome, why = _judged(name, model, moved, feeds, expected)
    if outcome != RIGHT:
        return outcome, why
    try:
        back = onnx_norm.normalize(moved, at_opset(NEWEST_THAT_RUNS, folder)).model
    except onnx_norm.RefusedError as error:
        return ONE_WAY, error.report.refusals[0].reason
    outcome, why = _judged(name, model, back, feeds, expected)
    return outcome, f"on the way back: {why}"


def _judged(name, model, moved, feeds, expected):
    """The reference evaluator judges what ONNX Runtime cannot."""
    outcome, why = _judge(name, run_ort, moved, feeds, expected)
    if outcome == RIGHT:
        return RIGHT, ""
    # ONNX Runtime has no say on a case that it gets wrong as it stands.
    if outcome == UNJUDGED or _judge(name, run_ort, model, feeds, expected)[0] == WRONG:
        return _judge(name, run_reference, moved, feeds, expected)
    return outcome, why


def _judge(name, run, model, feeds, expected):
    try:
        actual = run(model, **feeds)
    except Exception as error:
        return UNJUDGED, repr(error)
    try:
        standard.compare(name, actual, expected)
    except AssertionError as error:
        return WRONG, str(error)
    return RIGHT, ""


def main(pattern="", *opsets):
    with tempfile.TemporaryDirectory() as folder:
        for opset in map(int, opsets or OPSETS):
            counts = collections.Counter()
            for name in filter(re.compile(pattern).search, names(opset)):
                outcome, why = verdict(name, opset, Path(folder))
                counts[outcome] += 1
                if outcome != RIGHT:
                    print(f"{outcome} {opset} {name}: {' '.join(why.split())[:200]}", flush=True)
            print(f"Opset {opset}: of {counts.total()}, {dict(counts)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
