"""Generated models through targets, dialects and engines, against ONNX Runtime.

    python -m tests.generated ort,linalg --count 20000
    python -m tests.generated openvino --operators 'Pool|Resize' --count 300 --show refused,fails
    python -m tests.generated onnx-mlir --nodes 1 --count 300
    python -m tests.generated tosa --seed 1234 --count 1 --verbose
    python -m tests.generated ort --mutations . --show refused,fails,wrong,error

It prints each model that is wrong or meets an internal error, and then the totals. A seed gives
the same model only with the same `--operators` and `--nodes`.
"""

import argparse
import collections
import concurrent.futures
import itertools
import multiprocessing
import re
import sys
import traceback

import numpy as np
import onnx
import onnxruntime

import onnx_norm
from onnx_norm.generator import families, generate
from onnx_norm.runtimes import programs
from onnx_norm.runtimes.clock import Clock, TimeLimitError
from onnx_norm.runtimes.consumers import CONSUMERS
from onnx_norm.runtimes.programs import LoadedProgram, ProgramError
from onnx_norm.runtimes.supervisor import isolated
from tests.consumers import run_on
from tests.inferred import false_facts
from tests.mutations import mutant

# The keywords of `normalize`, and the consumer that runs the result.
TARGETS = {
    **{name: ({"target": name}, name) for name in CONSUMERS},
    "portable": ({"target": "portable"}, "ort"),
    "int32": ({"target": "int32"}, "ort"),
    "expanded": ({"target": "ort", "expand_domains": True}, "ort"),
}
# The back end and its engine.
DIALECTS = {
    **{name: (name, "jit") for name in ("linalg", "tosa", "memref", "object")},
    **{f"ranged-{name}": (name, "jit") for name in ("memref", "object")},
    "native": ("native", "native"),
    "stablehlo": ("stablehlo", "xla"),
    "iree": ("linalg", "iree"),
    "tosa-iree": ("tosa", "iree"),
    "stablehlo-iree": ("stablehlo", "iree"),
    "dynamic-xla": ("stablehlo", "xla"),
    "dynamic-iree": ("stablehlo", "iree"),
}
# These get a range for each dimension, and for each integer input.
RANGED = ("ranged-memref", "ranged-object")
# The others' dimensions are pinned.
DYNAMIC = ("linalg", "native", "iree", "dynamic-xla", "dynamic-iree", *RANGED)
# "facts" runs nothing of ours: it checks the sizes and constants that we infer.
ALL = [*TARGETS, *DIALECTS, "facts"]
# These are told the true ranges of the wide integer inputs.
NARROW = ("int32", "openvino", "tosa", "tosa-iree")
# 'fails' is a consumer's or a module's own error: loud, but not our refusal.
FAULTS = ("wrong", "error")


def ranges_around(case):
    """In turn, a dimension is at the top of its range, inside it, and at the bottom."""
    spare = itertools.cycle([(2, 0), (9, 5), (0, 3)])
    pairs = zip(case.dims.items(), spare, strict=False)
    sizes = {name: (max(n - below, 0), n + above) for (name, n), (below, above) in pairs}
    integers = {
        n: x for n, x in case.feeds.items() if x.dtype.name in ("int32", "int64") and x.size
    }
    return sizes | {name: (int(x.min()), int(x.max())) for name, x in integers.items()}


def results(case, consumer):
    options = {"ranges": ranges_around(case)} if consumer in RANGED else {}
    if consumer in NARROW:
        wide = {n: x for n, x in case.feeds.items() if x.dtype.name in ("int64", "uint32")}
        options["ranges"] = {n: (int(x.min()), int(x.max())) for n, x in wide.items() if x.size}
    if consumer in TARGETS:
        keywords, runtime = TARGETS[consumer]
        normalized = onnx_norm.normalize(case.model, **keywords, **options)
        return run_on(runtime, normalized.model, [case.feeds])[0]
    dialect, engine = DIALECTS[consumer]
    lowered = onnx_norm.lower(
        case.model, dialect, dims=None if consumer in DYNAMIC else case.dims, **options
    )
    return programs.in_engine(lowered, engine)(case.feeds)


def assert_matches(actual, case):
    """A sum that cancels keeps its terms' error, so floats are judged by the largest result."""
    assert len(actual) == len(case.expected)
    is_half = any(x.dtype == np.float16 for x in (*case.feeds.values(), *case.expected))
    tolerance = 1e-2 if is_half else 1e-4
    for got, want in zip(actual, case.expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (
            f"{got.dtype}{list(got.shape)} for {want.dtype}{list(want.shape)}"
        )
        if want.dtype.kind == "f":
            scale = np.clip(abs(want[np.isfinite(want)]).max(initial=0), 1, 30)
            np.testing.assert_allclose(got.astype(float), want, tolerance, tolerance * scale / 4)
        elif case.steps:
            np.testing.assert_allclose(got.astype(int), want.astype(int), 0, case.steps)
        else:
            np.testing.assert_array_equal(got, want)


def outcome(case, consumer):
    """'right', 'refused', 'fails', 'wrong' or 'error', and why."""
    if consumer == "facts":
        false = false_facts(case)
        return ("wrong", false[0]) if false else ("right", "")
    try:
        actual = results(case, consumer)
    except onnx_norm.RefusedError as error:
        [first, *_] = error.report.refusals
        return "refused", f"{first.code}: {first.reason}"
    except onnx_norm.InputError as error:
        return "refused", f"unreadable: {error}"
    except ProgramError as error:
        return "fails", str(error)
    except Exception:
        return "error", "".join(traceback.format_exc().splitlines(keepends=True)[-4:])
    try:
        assert_matches(actual, case)
    except AssertionError as error:
        return "wrong", str(error)
    return "right", ""


def described(case):
    with np.printoptions(threshold=60):
        return f"{onnx.printer.to_text(case.model)}\n{case.feeds}\n{case.expected}"


def _sweep(seeds, operators, given):
    """In a child process, which is replaced if it crashes or hangs."""
    totals, pending = collections.Counter(), collections.deque(seeds)
    worker = LoadedProgram("a worker", lambda call: call[0](*call[1:]))
    while pending:
        with isolated(lambda: worker, "a model", Clock(120, 0)) as call:
            for _ in range(min(len(pending), 200)):  # Compiled code is never freed.
                verdicts = _verdicts(call, seed := pending.popleft(), operators, given)
                for consumer, case, verdict, why in verdicts:
                    totals[consumer, verdict] += 1
                    if verdict in given.show or given.verbose:
                        _print(seed, consumer, case, verdict, why, given.verbose)
                    if verdict == "hangs":
                        break
                else:
                    continue
                break
    return totals


def _verdicts(call, seed, operators, given):
    try:
        if given.mutations:
            case = call((mutant, seed, operators, given.mutations))
        else:
            case = call((generate, seed, operators, given.nodes))
    except (ProgramError, TimeLimitError) as error:  # ONNX Runtime itself can crash.
        yield (
            "generator",
            None,
            "hangs" if isinstance(error, TimeLimitError) else "fails",
            str(error),
        )
        return
    for consumer in given.consumers if case else ():
        try:
            yield consumer, case, *call((outcome, case, consumer))
        except ProgramError as error:
            yield consumer, case, "error", str(error)
        except TimeLimitError as error:
            yield consumer, case, "hangs", str(error)


def _print(seed, consumer, case, verdict, why, verbose):
    if verbose:
        print(f"{described(case) if case else ''}\n{seed} {consumer} {verdict}: {why}", flush=True)
        return
    nodes = [node.op_type for node in case.model.graph.node] if case else []
    sizes = max((i for i, op in enumerate(nodes) if op in ("Shape", "Size")), default=0)
    chain = "+".join(op for op in nodes[: sizes or None] if op != "Constant")
    chain += f" ({case.model.graph.doc_string})" if case and case.model.graph.doc_string else ""
    print(f"{seed} {consumer} {verdict} {chain}: {' '.join(why.split())[:200]}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("consumers", help=", ".join([*ALL, "or all"]))
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--operators", default="", help="a regular expression for the first node")
    parser.add_argument("--nodes", type=int, help="the length of each chain; 1 for single nodes")
    parser.add_argument("--mutations", help="a regular expression for a fault to give each model")
    parser.add_argument("--show", default="wrong,error,hangs", help="the verdicts to print")
    parser.add_argument("--verbose", action="store_true", help="print each model and its values")
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    given.consumers = ALL if given.consumers == "all" else given.consumers.split(",")
    operators = [name for name in families() if re.search(given.operators, name)]
    if not operators or not set(given.consumers) <= {*ALL}:
        parser.error("no such operator or consumer")
    if "openvino" in given.consumers:  # Imported once, and not in each process.
        CONSUMERS["openvino"].describe()
    onnxruntime.set_default_logger_severity(4)
    seeds = range(given.seed, given.seed + given.count)
    context = multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(given.jobs, context) as pool:
        shares = [
            pool.submit(_sweep, seeds[i :: given.jobs], operators, given) for i in range(given.jobs)
        ]
        totals = sum((share.result() for share in shares), collections.Counter())
    for consumer in dict.fromkeys(name for name, _ in totals):
        counts = ", ".join(
            f"{n} {verdict}" for (name, verdict), n in totals.items() if name == consumer
        )
        print(f"{consumer}: {counts}")
    return any(verdict in (*FAULTS, "hangs") for _, verdict in totals)


if __name__ == "__main__":
    sys.exit(main())
