"""The choices that a user can make, checked once."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.backends import ENGINES, FLAG_OWNERS, Backend
from lowering.common.dtypes import FLOAT, FLOAT16, INT32, type_name
from lowering.common.intervals import Interval
from onnx_norm.analysis.proofs import Assumptions
from onnx_norm.choices import FLOAT_TYPES, INTERFACES, OPT_INS, POW_MODES
from onnx_norm.errors import InputError
from onnx_norm.targets.file import load_target
from onnx_norm.targets.target import Target

StatedRanges: TypeAlias = Mapping[str, tuple[float, float]]
StatedShapes: TypeAlias = Mapping[str, Sequence[int | str]]


@dataclass(frozen=True)
class Options:
    """The keywords of `normalize`."""

    target: Target
    pow: str
    allow: frozenset[str]
    dims: Mapping[str, int]
    ranges: Mapping[str, Interval]
    shapes: StatedShapes
    expand_domains: bool
    # What will lower the result, if anything.
    backend: Backend | None = None
    floats: DataType | None = None
    keep_float32: frozenset[str] = frozenset()
    interface: frozenset[str] = frozenset()
    # Runs a typed model on the user's inputs, and gives its floats' greatest magnitudes by name.
    measure_peaks: Callable[[ir.Model], Mapping[str, float]] | None = None

    def keeps_domain(self, domain: str) -> bool:
        if self.backend is not None or self.expand_domains:
            return False
        return self.target.domains is None or domain in self.target.domains

    def keeps(self, node: ir.Node) -> bool:
        """Whether a node of another domain can stay. A target may name just its operator."""
        return self.keeps_domain(node.domain) or self.keeps_domain(f"{node.domain}.{node.op_type}")

    @classmethod
    def of(
        cls,
        target: str | os.PathLike[str] = "portable",
        pow: str = "ort",
        allow: Iterable[str] = (),
        dims: Mapping[str, int] | None = None,
        ranges: StatedRanges | None = None,
        shapes: StatedShapes | None = None,
        expand_domains: bool = False,
        *,
        floats: str | None = None,
        keep_float32: Iterable[str] = (),
        interface: Iterable[str] = (),
    ) -> Options:
        if floats is not None:
            require_choice("floats", floats, FLOAT_TYPES)
        stated = {name: _interval(name, ends) for name, ends in _by_name("ranges", ranges).items()}
        ranked = {name: _shape(name, shape) for name, shape in _by_name("shapes", shapes).items()}
        return cls(
            load_target(target),
            pow,
            names_of("allow", allow),
            _by_name("dims", dims),
            stated,
            ranked,
            expand_domains,
            floats=None if floats is None else DataType.from_numpy(np.dtype(floats)),
            keep_float32=names_of("keep_float32", keep_float32),
            interface=names_of("interface", interface),
        )

    def __post_init__(self) -> None:
        require_choice("pow", self.pow, POW_MODES)
        for opt_in in sorted(self.allow):
            require_choice("allow", opt_in, OPT_INS)
        for name, size in self.dims.items():
            if not hasattr(size, "__index__") or not 0 <= size < 2**63:
                raise InputError(f"dimension '{name}' needs a size of 0 or more, not {size!r}")
        for kind in sorted(self.interface):
            require_choice("interface", kind, INTERFACES)
        self._refuse_contradictions()

    def _refuse_contradictions(self) -> None:
        if "floats" in self.interface and self.floats is None:
            raise InputError("--interface floats needs --floats")
        if self.keep_float32 and self.floats != FLOAT16:
            raise InputError("--keep-float32 needs --floats float16")
        if self.measure_peaks and self.floats != FLOAT16:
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


@dataclass(frozen=True)
class Terms:
    """Where a result is meant to run, and what it takes for granted there."""

    consumer: str = ""
    assumed: Assumptions = field(default_factory=Assumptions)


def names_of(keyword: str, given: Iterable[str]) -> frozenset[str]:
    """One name, or several. A mapping is an error: `{"precision": False}` would allow it."""
    if isinstance(given, Iterable) and not isinstance(given, Mapping):
        names = [given] if isinstance(given, str) else list(given)
        if all(isinstance(name, str) for name in names):
            return frozenset(names)
    raise InputError(f"{keyword} needs a name or a list of names, not {given!r}")


def _by_name(keyword: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return dict(given or {})
    except (TypeError, ValueError):
        raise InputError(f"{keyword} needs a mapping by name, not {given!r}") from None


def _interval(name: str, ends: Any) -> Interval:
    try:
        low, high = (int(end) if end == int(end) else float(end) for end in ends)
    except (OverflowError, TypeError, ValueError):
        low = high = math.nan
    if not low <= high:
        raise InputError(f"the range of '{name}' needs two finite numbers in order, not {ends!r}")
    return Interval(low, high)


def _shape(name: str, dims: Any) -> list[int | str]:
    def is_dim(dim: Any) -> bool:
        return bool(dim) if isinstance(dim, str) else hasattr(dim, "__index__") and 0 <= dim < 2**63

    if not isinstance(dims, list | tuple) or not all(map(is_dim, dims)):
        raise InputError(f"the shape of '{name}' needs a list of sizes and names, not {dims!r}")
    return [dim if isinstance(dim, str) else int(dim) for dim in dims]


def require_flag(keyword: str, backend: Backend) -> None:
    """Raise unless `backend` takes this keyword, which not all do."""
    if keyword not in backend.flags:
        raise InputError(f"{keyword} needs to={' or '.join(map(json.dumps, FLAG_OWNERS[keyword]))}")


def require_engine(engine: str, backend: Backend) -> None:
    """Raise unless `engine` runs this back end's modules."""
    require_choice("engine", engine, ENGINES)
    if engine not in backend.engines:
        raise InputError(f"{backend.name} runs only in the engine {' or '.join(backend.engines)}")


def require_choice(keyword: str, given: object, choices: Collection[str]) -> None:
    """Raise unless `given` is one of `choices`."""
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"{keyword} must be one of {', '.join(choices)}; got {given!r}")
