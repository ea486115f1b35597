"""Inputs that the user gives, with their answers if they have any."""

from __future__ import annotations

import itertools
import os
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from lowering.common.dtypes import Array, element_type, type_name
from onnx_norm.errors import InputError
from onnx_norm.options import Inputs
from onnx_norm.types.elements import convert, is_exact_in

StatedRanges: TypeAlias = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Case:
    """One call: arrays by input name and, perhaps, the expected ones by output name."""

    feeds: Mapping[str, Array]
    answers: Mapping[str, Array] = field(default_factory=dict)
    is_given: bool = False
    # Whether the values were made large, or small, on purpose.
    is_extreme: bool = False

    def outside(self, ranges: StatedRanges) -> str | None:
        """An input that leaves its range."""
        for name, (low, high) in ranges.items():
            if name in self.feeds and ((self.feeds[name] < low) | (self.feeds[name] > high)).any():
                return name
        return None


def given_cases(
    inputs: Inputs, graph: ir.Graph, ranges: StatedRanges, notes: list[str]
) -> list[Case]:
    cases = []
    found: Mapping[str, Mapping[str, npt.ArrayLike]]
    for source in [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else inputs or ():
        if isinstance(source, Mapping):
            found = {"the inputs": {str(name): array for name, array in source.items()}}
        elif not isinstance(source, str | os.PathLike):
            raise InputError("inputs are paths, or mappings of arrays by name")
        elif Path(source).is_dir():
            found = {str(folder): _load_data_set(folder, graph) for folder in _data_sets(source)}
        else:
            found = {os.fspath(source): _load(source)}
        for where, arrays in found.items():
            cases.append(_case(arrays, where, graph))
            notes += _unused(arrays, where, graph)
            if name := cases[-1].outside(ranges):
                raise InputError(f"{where}: '{name}' leaves the range that was stated for it")
    return cases


def data_sets_in(folder: Path) -> list[Path]:
    """ONNX's own layout for test data."""
    return sorted(folder.glob("test_data_set_*/"), key=lambda path: (len(path.name), path.name))


def _data_sets(source: str | os.PathLike[str]) -> list[Path]:
    folder = Path(source)
    if found := [folder] if any(folder.glob("*put_0.pb")) else data_sets_in(folder):
        return found
    raise InputError(f"{source} has neither input_0.pb nor test_data_set_N folders")


def _load_data_set(folder: Path, graph: ir.Graph) -> Mapping[str, Array]:
    """A tensor goes by its own name, or else by its number."""
    arrays, needed = {}, [value for value in graph.inputs if not value.is_initializer()]
    for side, prefix, values in (("input", "in:", needed), ("output", "out:", graph.outputs)):
        names = {value.name for value in (graph.inputs if side == "input" else values)}
        for number in itertools.count():
            if not (path := folder / f"{side}_{number}.pb").exists():
                break
            try:
                tensor = onnx.load_tensor(path)
                name = tensor.name if tensor.name in names else values[number].name
                arrays[f"{prefix}{name}"] = onnx.numpy_helper.to_array(tensor, str(folder))
            except IndexError:
                raise InputError(f"{path}: the model has only {len(values)} {side}s") from None
            except (DecodeError, KeyError, OSError, TypeError, ValueError) as error:
                raise InputError(f"cannot read {path} as a tensor: {error}") from error
    return arrays


def is_mask(name: str | None) -> bool:
    """A mask must start with 1: with every token masked, attention is only rounding noise."""
    return "mask" in str(name).lower()


def variations(case: Case) -> Iterator[Case]:
    """Other inputs of the same kind. Moving elements keeps indices valid and counts the same."""

    def rolled(array: Array) -> Array:
        return np.roll(array, 1, axis=-1) if array.ndim else array

    def scaled(array: Array) -> Array:
        is_float = ir.DataType.from_numpy(array.dtype).is_floating_point()
        return np.asarray(array * 0.75).astype(array.dtype) if is_float else array

    for change in (lambda array: scaled(rolled(array)), scaled):
        feeds = {name: x if is_mask(name) else change(x) for name, x in case.feeds.items()}
        if any(feeds[name].tobytes() != array.tobytes() for name, array in case.feeds.items()):
            yield Case(feeds)


def _case(arrays: Mapping[str, npt.ArrayLike], where: str, graph: ir.Graph) -> Case:
    feeds = _by_name(arrays, ("in:", ""), graph.inputs, where)
    needed = [value for value in graph.inputs if not value.is_initializer()]
    if missing := [repr(value.name) for value in needed if value.name not in feeds]:
        found = ", ".join(arrays) or "none"
        raise InputError(f"{where}: no array for {', '.join(missing)}; found {found}")
    known = {f"in:{v.name}" for v in graph.inputs} | {f"out:{v.name}" for v in graph.outputs}
    if stray := [key for key in arrays if key.startswith(("in:", "out:")) and key not in known]:
        raise InputError(f"{where}: the model has no '{stray[0]}'")
    feeds = {str(v.name): _fitted(feeds[v.name], v, where) for v in graph.inputs if v.name in feeds}
    return Case(feeds, _by_name(arrays, ("out:",), graph.outputs, where), is_given=True)


def _unused(keys: Collection[str], where: str, graph: ir.Graph) -> Iterator[str]:
    inputs, outputs = ({v.name for v in ports} for ports in (graph.inputs, graph.outputs))
    for key in keys:
        if key in inputs and f"in:{key}" in keys:
            yield f"warning: {where}: '{key}' is not used, because there is also 'in:{key}'."
        elif key in outputs - inputs:
            yield f"warning: {where}: '{key}' is not used. If it is an answer, name it 'out:{key}'."
        elif key not in inputs and not key.startswith(("in:", "out:")):
            yield f"warning: {where}: '{key}' is not used, because the model has no such input."


def _load(path: str | os.PathLike[str]) -> Mapping[str, Array]:
    try:
        with Path(path).open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise InputError(f"{path} is not an .npz file; write one with numpy.savez")
        with np.load(path) as archive:
            return dict(archive)
    except (EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _by_name(
    arrays: Mapping[str, npt.ArrayLike],
    prefixes: Sequence[str],
    values: Iterable[ir.Value],
    where: str,
) -> dict[str, Array]:
    found = {}
    for value in values:
        if key := next(
            (p + str(value.name) for p in prefixes if p + str(value.name) in arrays), None
        ):
            array, dtype = _array(arrays[key], f"{where}: '{key}'"), element_type(value)
            # An .npz file forgets the types that NumPy lacks, such as bfloat16.
            is_raw = (
                array.dtype.type is np.void and dtype and dtype.numpy().itemsize == array.itemsize
            )
            found[str(value.name)] = array.view(dtype.numpy()) if is_raw and dtype else array
    return found


def _array(given: npt.ArrayLike, what: str) -> Array:
    try:
        array = np.asarray(given)
        array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        if array.dtype.type is not np.void:
            ir.DataType.from_numpy(array.dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} is no tensor: {error}") from error
    return array


def _fitted(array: Array, value: ir.Value, where: str) -> Array:
    dtype, shape = element_type(value), value.shape
    if shape is not None:
        pairs = zip(shape, array.shape, strict=False)
        if len(shape) != array.ndim or any(isinstance(d, int) and 0 <= d != n for d, n in pairs):
            raise InputError(f"{where}: '{value.name}' has shape {list(array.shape)}, not {shape}")
    if dtype is None or dtype == ir.DataType.STRING or array.dtype == dtype.numpy():
        return array
    if array.dtype.kind not in "biuf" or not (
        dtype.is_floating_point() or is_exact_in(array, dtype)
    ):
        raise InputError(f"{where}: '{value.name}' is {array.dtype}, not {type_name(dtype)}")
    return convert(array, dtype)
