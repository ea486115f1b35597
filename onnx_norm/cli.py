"""The command line: arguments and exit codes."""

from __future__ import annotations

import argparse
import functools
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from lowering.common.backends import BACKENDS, ENGINES, FLAG_OWNERS
from onnx_norm.choices import (
    BAD_INPUT,
    FLOAT_TYPES,
    INTERFACES,
    INTERRUPTED,
    OPT_INS,
    POW_MODES,
    TOSA_FEATURES,
    WEIGHT_MODES,
)
from onnx_norm.errors import OnnxNormError, root_cause


def entry_point() -> NoReturn:
    """`main` as a process of its own."""
    # A graph is one web of cycles that lives to the end. Collecting takes a third of the time.
    gc.disable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that scratch files are removed.
    status = main()
    sys.stderr.flush()  # The command flushes standard output itself, and reports a failure.
    os._exit(status)  # The interpreter would take it all apart on its way out.


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.inputs and not given.verify and given.floats != "float16":
        parser.error("--inputs needs --verify or --floats float16")
    for flag in ("seed", "rtol", "atol", "timeout"):
        if getattr(given, flag) is not None and not given.verify:
            parser.error(f"--{flag} needs --verify")
    if (given.generic or given.weights != "embedded") and given.emit == "onnx":
        parser.error("--generic and --weights need --emit with an MLIR dialect")
    if given.engine and not (given.verify and given.emit != "onnx"):
        parser.error("--engine needs --verify, and --emit with an MLIR dialect")
    if given.entry is not None and given.emit == "onnx":
        parser.error("--entry needs --emit with an MLIR dialect, or --emit object")
    for flag, owners in FLAG_OWNERS.items():
        if getattr(given, flag) and given.emit not in owners:
            parser.error(f"--{flag} needs --emit {' or '.join(owners)}")
    if given.flatbuffer or (given.emit != "onnx" and BACKENDS[given.emit].binary_suffix):
        if given.generic or given.output == "-":
            parser.error("the output is not text, so it goes with neither --generic nor -o -")
    if given.generic and (given.output or "").lower().endswith(".mlirbc"):
        parser.error("bytecode is not text, so it does not go with --generic")
    for flag in ("dim", "range", "shape"):
        last = dict(getattr(given, flag))
        if twice := [name for name, stated in getattr(given, flag) if stated != last[name]]:
            parser.error(f"--{flag} states '{twice[0]}' twice, differently")
    if given.plot and given.plot.suffix.lower() != ".svg":
        parser.error("--plot draws SVG, so its name must end in .svg")
    if given.engine and given.engine not in (engines := BACKENDS[given.emit].engines):
        parser.error(f"--emit {given.emit} runs only in --engine {' or '.join(engines)}")
    if given.check and (given.verify or given.output or given.plot):
        parser.error("--check writes no model, so it goes with neither -o, --plot nor --verify")
    try:
        from onnx_norm import command, terminal  # Not before: --help should answer at once.

        try:
            return command.run(given)
        except OnnxNormError as error:
            terminal.say(f"error: {error}")
            return BAD_INPUT
        except BrokenPipeError:
            raise
        except Exception as error:
            if os.environ.get("ONNX_NORM_DEBUG"):
                raise
            terminal.say(f"internal error: {type(error).__name__}: {root_cause(error)}")
            terminal.say("This is a bug in onnx_norm. ONNX_NORM_DEBUG=1 shows where.")
            return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python would otherwise complain again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _at_least_zero(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (found := kind(text)) >= 0:
            raise argparse.ArgumentTypeError(f"expected 0 or more; got {text!r}")
        return found

    return number


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=N, such as batch=1; got {text!r}")
    return name, int(size)


def _shape(text: str) -> tuple[str, list[int | str]]:
    name, _, listed = text.rpartition("=")
    dims = [dim.strip() for dim in listed.strip("[] ").split(",")] if listed.strip("[] ") else []
    if not name or not all(dim.isdecimal() or dim.isidentifier() for dim in dims):
        raise argparse.ArgumentTypeError(f"expected INPUT=D1,D2, such as x=batch,3; got {text!r}")
    return name, [int(dim) if dim.isdecimal() else dim for dim in dims]


def _range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    try:
        low, high = (
            int(end) if end.strip("+-").isdecimal() else float(end) for end in ends.split(":")
        )
    except ValueError:
        name = ""
    if not name:
        raise argparse.ArgumentTypeError(f"expected INPUT=LO:HI, such as mask=0:1; got {text!r}")
    return name, (low, high)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onnx-norm",
        description="Resolve the element types of an ONNX model, or lower it to upstream MLIR.",
        epilog="Exit status: 0 done; 1 refused, --check found work, or --verify found a "
        "difference; 2 bad usage or unreadable input.",
    )
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="default: MODEL.norm.onnx or MODEL.linalg.mlir; '-' prints text; .mlirbc is bytecode",
    )
    add("--emit", choices=("onnx", *BACKENDS), default="onnx", help="what to write (default: onnx)")
    add("--check", action="store_true", help="list what would change or be refused; write no model")
    add("--report", type=Path, metavar="FILE.json", help="also write the report as JSON")
    type_flags(parser.add_argument_group("types").add_argument)
    _mlir_flags(parser.add_argument_group("MLIR").add_argument)
    _verification_flags(parser.add_argument_group("verification").add_argument)
    return parser


def type_flags(add: Callable[..., object]) -> None:
    add(
        "--target",
        default="portable",
        metavar="NAME|FILE",
        help="portable (default), ort, onnx-mlir, openvino, webgpu, int32, or a target file",
    )
    add(
        "--expand-domains",
        action="store_true",
        help="replace operators of other domains, such as com.microsoft, by standard ones",
    )
    add("--floats", choices=FLOAT_TYPES, help="compute and store all floats in this type")
    add = functools.partial(add, action="append", default=[])
    add("--keep-float32", metavar="OP|NODE", help="exempt it from --floats float16; repeatable")
    add(
        "--interface",
        choices=INTERFACES,
        help="make int64 inputs and outputs int32, let floats follow --floats, or take and give "
        "quantized integers; repeatable",
    )
    add("--dim", type=_dimension, metavar="NAME=N", help="pin a dynamic dimension; repeatable")
    add(
        "--shape",
        type=_shape,
        metavar="INPUT=D1,D2",
        help="give an input of unknown rank its sizes or their names; repeatable",
    )
    add(
        "--range",
        type=_range,
        metavar="INPUT=LO:HI",
        help="state the range of an input's values, or of a dimension; repeatable",
    )
    add("--allow", choices=OPT_INS, help="accept a change that can alter results; repeatable")
    add(
        "--pow",
        action="store",
        choices=POW_MODES,
        default="ort",
        help="ort keeps a mixed Pow's result (default); cast-exponent always casts the exponent",
    )


def _mlir_flags(add: Callable[..., object]) -> None:
    add("--entry", metavar="NAME", help="name the function (default: main; for object, OUT's name)")
    add("--flatbuffer", action="store_true", help="for tosa: write its binary format, MODEL.tosa")
    add("--generic", action="store_true", help="print the generic form")
    add(
        "--weights",
        choices=WEIGHT_MODES,
        default="embedded",
        help="embed weights (default), or leave external ones in their files as arguments",
    )
    add(
        "--forbid",
        choices=TOSA_FEATURES,
        action="append",
        default=[],
        help="refuse a model that needs this TOSA extension, or any float; repeatable",
    )
    add(
        "--memory",
        type=Path,
        metavar="FILE.toml",
        help="for memref and object: the spaces, and what is pinned",
    )
    add("--plot", type=Path, metavar="FILE.svg", help="for memref and object: draw the plan")


def _verification_flags(add: Callable[..., object]) -> None:
    add("--verify", action="store_true", help="run the original and the result, and compare")
    add(
        "--inputs",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.npz",
        help="inputs by name, or a folder of ONNX test data; repeatable (default: generated). "
        "They also show --floats float16 which values do not fit",
    )
    add("--seed", type=_at_least_zero(int), metavar="N", help="for generated inputs (default: 0)")
    for flag, kind in (("--rtol", "relative"), ("--atol", "absolute")):
        add(flag, type=_at_least_zero(float), metavar="X", help=f"{kind} tolerance for floats")
    add(
        "--timeout",
        type=_at_least_zero(float),
        metavar="SECONDS",
        help="for one call of either side (default: 60, and 60 more for each 100 MB of weights)",
    )
    add(
        "--engine",
        choices=ENGINES,
        help="runs MLIR (default: jit; iree for a big model; xla for stablehlo)",
    )
