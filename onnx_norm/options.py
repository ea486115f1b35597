"""Every option: its keyword, its flag, its default and its check.

`--help` reads this, so whatever needs onnx is imported only once there is a value to check.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict

from onnx_norm import keywords as kinds
from onnx_norm.choices import ENGINES
from onnx_norm.errors import InputError
from onnx_norm.keywords import OptionSet, option

if TYPE_CHECKING:
    import numpy.typing as npt
    import onnx_ir as ir

    from lowering.common.intervals import Interval
    from onnx_norm.targets.target import Target

StatedShapes: TypeAlias = Mapping[str, Sequence[int | str]]
# A file, a folder of test data, or arrays by name.
InputSource: TypeAlias = "str | os.PathLike[str] | Mapping[str, npt.ArrayLike]"
Inputs: TypeAlias = "InputSource | Iterable[InputSource]"

_ENTRY = re.compile(r"[A-Za-z]\w*", re.ASCII)


class BackendNeeds(Protocol):
    """What the normalizer knows of the back end that will lower its result."""

    name: str
    static_shapes: bool
    bounded_shapes: bool
    data_dependent_shapes: bool

    def keeps(self, node: ir.Node) -> bool: ...


# Reading flags, and checking keywords


def _target(given: Any) -> Target:
    from onnx_norm.targets.file import load_target

    return load_target(given)


def _float_type(name: str) -> ir.DataType:
    from lowering.common.dtypes import FLOAT, FLOAT16

    return FLOAT16 if name == "float16" else FLOAT


def _is_size(given: Any) -> bool:
    return hasattr(given, "__index__") and 0 <= given < 2**63


def _parse_size(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(text)
    return int(text)


def _size(name: str, given: Any) -> int:
    if not _is_size(given):
        raise InputError(f"dimension '{name}' needs a size of 0 or more, not {given!r}")
    return int(given)


def _parse_shape(text: str) -> list[int | str]:
    listed = text.strip("[] ")
    dims = [dim.strip() for dim in listed.split(",")] if listed else []
    return [dim if dim.isidentifier() else _parse_size(dim) for dim in dims]


def _shape(name: str, dims: Any) -> list[int | str]:
    def is_dim(dim: Any) -> bool:
        return bool(dim) if isinstance(dim, str) else _is_size(dim)

    if not isinstance(dims, list | tuple) or not all(map(is_dim, dims)):
        raise InputError(f"the shape of '{name}' needs a list of sizes and names, not {dims!r}")
    return [dim if isinstance(dim, str) else int(dim) for dim in dims]


def _parse_range(text: str) -> tuple[float, float]:
    low, high = (int(end) if end.strip("+-").isdecimal() else float(end) for end in text.split(":"))
    return low, high


def _range(name: str, ends: Any) -> Interval:
    from lowering.common.intervals import Interval

    try:
        low, high = (int(end) if end == int(end) else float(end) for end in ends)
    except (OverflowError, TypeError, ValueError):
        low = high = math.nan
    if not low <= high:
        raise InputError(f"the range of '{name}' needs two finite numbers in order, not {ends!r}")
    return Interval(low, high)


def _input_name(output: Any, name: Any) -> str:
    if not (isinstance(output, str) and isinstance(name, str)):
        raise InputError(f"in_place needs names of outputs and inputs, not {output!r}: {name!r}")
    return name


def _entry(given: Any) -> str:
    if not (isinstance(given, str) and _ENTRY.fullmatch(given)):
        raise InputError(
            f"entry must be ASCII letters, digits and _, and start with a letter; got {given!r}"
        )
    return given


# The options


@dataclass(frozen=True, kw_only=True)
class TypeOptions(OptionSet):
    """How types are settled. `normalize`, `lower`, `prepare` and `export` all take these."""

    target: Target = option(
        kinds.text("NAME|FILE", _target),
        "the consumer: portable, ort, onnx-mlir, openvino, webgpu, int32, or a target file",
        default="portable",
    )
    expand_domains: bool = option(
        kinds.switch(),
        "replace operators of other domains, such as com.microsoft, by standard ones",
    )
    floats: ir.DataType | None = option(
        kinds.one_of("float32", "float16", convert=_float_type),
        "compute and store all floats in this type",
    )
    keep_float32: frozenset[str] = option(kinds.names("OP|NODE"), "exempt it from --floats float16")
    inputs: Sequence[InputSource] = option(
        kinds.files_or_arrays("FILE.npz"),
        "inputs by name, or a folder of ONNX test data, for --verify to run on, and to show "
        "--floats float16 which values do not fit",
    )
    interface: frozenset[str] = option(
        kinds.some_of("int32", "floats", "quantized"),
        "make int64 inputs and outputs int32, let floats follow --floats, or take and give "
        "quantized integers",
    )
    dims: Mapping[str, int] = option(
        kinds.by_name("NAME=N", "batch=1", _parse_size, _size),
        "pin a dynamic dimension",
        flag="--dim",
    )
    shapes: StatedShapes = option(
        kinds.by_name("INPUT=D1,D2", "x=batch,3", _parse_shape, _shape),
        "give an input of unknown rank its sizes or their names",
        flag="--shape",
    )
    ranges: Mapping[str, Interval] = option(
        kinds.by_name("INPUT=LO:HI", "mask=0:1", _parse_range, _range),
        "state the range of an input's values, or of a dimension",
        flag="--range",
    )
    allow: frozenset[str] = option(
        kinds.some_of("precision", "overflow", "nonfinite", "interface"),
        "accept a change that can alter results",
    )
    pow: str = option(
        kinds.one_of("ort", "cast-exponent"),
        "ort keeps a mixed Pow's result; cast-exponent always casts the exponent",
        default="ort",
    )

    # The entry point fills in the rest.
    backend: BackendNeeds | None = None
    # Runs a typed model on `inputs`, and gives its floats' greatest magnitudes by name.
    measure_peaks: Callable[[ir.Model], Mapping[str, float]] | None = None

    def __post_init__(self) -> None:
        from lowering.common.dtypes import FLOAT, FLOAT16, INT32, type_name

        if "floats" in self.interface and self.floats is None:
            raise InputError("--interface floats needs --floats")
        if self.keep_float32 and self.floats != FLOAT16:
            raise InputError("--keep-float32 needs --floats float16")
        if self.inputs and self.floats != FLOAT16:
            raise InputError("inputs are measured only for --floats float16")
        needs = {
            "--floats": self.floats,
            "--keep-float32": FLOAT if self.keep_float32 else None,
            "--interface": INT32 if "int32" in self.interface else None,
        }
        for flag, dtype in needs.items():
            if dtype in self.target.unusable_types:
                raise InputError(
                    f"{flag} asks for {type_name(dtype)}, which {self.target.name} lacks"
                )

    def keeps_domain(self, domain: str) -> bool:
        """Whether the target takes every operator of this domain."""
        if self.backend is not None or self.expand_domains:
            return False
        return self.target.domains is None or domain in self.target.domains

    def keeps(self, node: ir.Node) -> bool:
        """Whether a node of another domain can stay. A target may name just its operator."""
        if self.backend is not None and not self.expand_domains:
            return self.backend.keeps(node)
        return self.keeps_domain(node.domain) or self.keeps_domain(f"{node.domain}.{node.op_type}")


class TypeKeywords(TypedDict, total=False):
    """What a caller may give for each of `TypeOptions`, for type checkers."""

    expand_domains: bool
    floats: str | None
    keep_float32: Iterable[str]
    inputs: Inputs
    interface: Iterable[str]
    dims: Mapping[str, int] | None
    shapes: StatedShapes | None
    ranges: Mapping[str, tuple[float, float]] | None
    allow: Iterable[str]
    pow: str


@dataclass(frozen=True, kw_only=True)
class EmitOptions(OptionSet):
    """How a module is made. `lower` and `prepare` take these."""

    entry: str | None = option(
        kinds.text("NAME", _entry), "name the function (default: main; for object, OUT's name)"
    )
    weights: str = option(
        kinds.one_of("embedded", "arguments"),
        "embed weights, or leave external ones in their files as arguments",
        default="embedded",
    )
    forbid: frozenset[str] = option(
        kinds.some_of("bf16", "controlflow", "float"),
        "refuse a model that needs this extension, or any float",
        backends=("tosa",),
    )
    memory: Path | None = option(
        kinds.file("FILE.toml"), "the spaces, and what is pinned", backends=("memref", "object")
    )
    in_place: Mapping[str, str] = option(
        kinds.by_name("OUTPUT=INPUT", "present=past_key_values", str, _input_name),
        "let an output have the buffer of an input; each name may be the start of several",
        backends=("memref", "object"),
    )
    triple: str | None = option(
        kinds.word("TRIPLE"),
        "compile for another system, such as aarch64-linux-gnu",
        backends=("object", "native"),
    )
    cpu: str | None = option(
        kinds.word("NAME"),
        "compile for this processor, such as x86-64-v3 (default: the triple's baseline, or "
        "this machine)",
        backends=("object", "native"),
    )


class LowerKeywords(TypeKeywords, total=False):
    """What a caller may give for each of `TypeOptions` and `EmitOptions`, for type checkers."""

    target: str | os.PathLike[str]
    entry: str | None
    weights: str
    forbid: Iterable[str]
    memory: str | os.PathLike[str] | None
    in_place: Mapping[str, str] | None
    triple: str | None
    cpu: str | None


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(OptionSet):
    """How a result is compared with the original."""

    seed: int = option(kinds.at_least_zero("N", int), "the seed of generated inputs", default=0)
    rtol: float | None = option(kinds.at_least_zero("X"), "relative tolerance for floats")
    atol: float | None = option(kinds.at_least_zero("X"), "absolute tolerance for floats")
    timeout: float | None = option(
        kinds.at_least_zero("SECONDS"),
        "for one call of either side (default: 60, and 60 more for each 100 MB of weights)",
    )
    engine: str | None = option(
        kinds.one_of(*ENGINES),
        "runs MLIR (default: jit; iree for a big model; xla for stablehlo)",
    )

    # With this name for them, the given answers are the only baseline.
    answers_from: str = ""


class VerifyKeywords(TypedDict, total=False):
    """What a caller may give for each of `VerifyOptions`, for type checkers."""

    seed: int
    rtol: float | None
    atol: float | None
    timeout: float | None
    engine: str | None
