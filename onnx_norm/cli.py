"""The command line: arguments and exit codes."""

from __future__ import annotations

import argparse
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from onnx_norm import __version__
from onnx_norm.choices import BACKENDS, BAD_INPUT, INTERRUPTED
from onnx_norm.errors import OnnxNormError, root_cause
from onnx_norm.options import EmitOptions, TypeOptions, VerifyOptions

_PLACED = EmitOptions.options()["memory"].backends
_EPILOG = """\
examples:
  Repair a model's types, and compare the result with the original:
    onnx-norm model.onnx --verify
  Rewrite it for onnx-mlir:
    onnx-norm model.onnx --target onnx-mlir -o ready.onnx
  Ask whether it runs right on OpenVINO as it is:
    onnx-norm model.onnx --target openvino --will-it-run
  Lower it to linalg, and print that:
    onnx-norm model.onnx --emit linalg -o -
  Compile it to model.o and model.h:
    onnx-norm model.onnx --emit object --dim batch=1
  Compile it to model.compiled, for onnx_norm.backend.load:
    onnx-norm model.onnx --emit native

exit status:
  0  done
  1  refused, --check found work, --will-it-run said no, or --verify did not pass
  2  bad usage, unreadable input, or an output that cannot be written
"""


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
    for problem in _misuse(given):
        parser.error(problem)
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


def _misuse(given: argparse.Namespace) -> Iterator[str]:
    """Yields what is wrong with this combination of flags."""
    if given.inputs and not given.verify and given.floats != "float16":
        yield "--inputs needs --verify or --floats float16"
    for name in VerifyOptions.keywords_in(given) if not given.verify else ():
        yield f"--{name} needs --verify"
    needs = {"generic": BACKENDS, "engine": BACKENDS, "flatbuffer": ["tosa"], "plot": _PLACED}
    needs |= {name: each.backends or BACKENDS for name, each in EmitOptions.options().items()}
    for name, backends in needs.items():
        is_default = name == "weights" and given.weights == "embedded"
        if getattr(given, name) not in (None, False) and not is_default:
            if given.emit not in backends:
                yield f"--{name.replace('_', '-')} needs --emit {' or '.join(backends)}"
    if given.generic and (given.output or "").lower().endswith(".mlirbc"):
        yield "bytecode is not text, so it does not go with --generic"
    if given.plot and given.plot.suffix.lower() != ".svg":
        yield "--plot draws SVG, so its name must end in .svg"
    if (given.check or given.will_it_run) and (given.verify or given.output or given.plot):
        flag = "--check" if given.check else "--will-it-run"
        yield f"{flag} writes no model, so it goes with neither -o, --plot nor --verify"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onnx-norm",
        usage="%(prog)s MODEL [options]",
        description="Resolve the element types of an ONNX model, or lower it to upstream MLIR.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an ONNX file, binary or text")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="default: MODEL.norm.onnx or MODEL.linalg.mlir; '-' prints text; .mlirbc is bytecode",
    )
    add("--emit", choices=("onnx", *BACKENDS), default="onnx", help="what to write (default: onnx)")
    ask = parser.add_mutually_exclusive_group().add_argument
    ask("--check", action="store_true", help="list what would change or be refused; write no model")
    ask(
        "--will-it-run",
        action="store_true",
        help="as --check, but exit with 0 whenever the model runs right on the target as it is",
    )
    add("--report", type=Path, metavar="FILE.json", help="also write the report as JSON")
    TypeOptions.add_flags(parser.add_argument_group("types").add_argument)

    add = parser.add_argument_group("MLIR").add_argument
    EmitOptions.add_flags(add)
    add("--generic", action="store_true", help="print the generic form")
    add("--flatbuffer", action="store_true", help="for tosa: write its binary format, MODEL.tosa")
    add("--plot", type=Path, metavar="FILE.svg", help="for memref and object: draw the plan")

    add = parser.add_argument_group("verification").add_argument
    add("--verify", action="store_true", help="run the original and the result, and compare")
    VerifyOptions.add_flags(add)
    return parser
