"""Turning one operator's findings into its rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx_ir import DataType

from onnx_norm.probe.blame import Feature, Trial, blame
from onnx_norm.probe.judge import Judgement
from onnx_norm.targets.rows import Row, with_limits
from onnx_norm.targets.uses import Binding


@dataclass(frozen=True)
class Finding:
    label: str
    opset: int
    types: Binding
    features: frozenset[Feature]
    judgement: Judgement
    is_variant: bool = False


def operator_rows(
    by_opset: Mapping[int, Sequence[Finding]],
    forms: Sequence[Finding],
    usual: Binding,
    device_forms: Sequence[Finding] = (),
) -> list[Row]:
    """`by_opset` has the sample in each of its types, and `forms` the other cases.

    `device_forms` has those again, if they reach a device only at an older opset.
    """
    rows, latest = list[Row](), None
    for opset, typed in by_opset.items():
        running = _rows(typed, forms, usual, _runs)
        if any(finding.judgement.on_cpu for finding in (*typed, *forms)):
            found = _placed(running, typed, device_forms or forms, usual)
        else:
            found = [*running.values()]
        if (merged := _merged(found)) != latest:
            nothing = Row(1, dict.fromkeys(typed[0].types, frozenset()))
            since = 1 if latest is None else opset
            rows += (replace(row, since=since) for row in merged or [nothing])
            latest = merged
    return rows if latest or len(rows) > 1 else []


def _runs(judgement: Judgement) -> bool:
    return not judgement.failure


def _runs_on_device(judgement: Judgement) -> bool:
    return not judgement.failure and not judgement.on_cpu


def _placed(
    running: Mapping[object, Row],
    typed: Sequence[Finding],
    forms: Sequence[Finding],
    usual: Binding,
) -> list[Row]:
    """Rows for the device, and then for what falls back."""
    has_kernel = {frozenset(f.types.items()) for f in typed if _runs_on_device(f.judgement)}
    anywhere = {types: row for types, row in running.items() if types not in has_kernel}
    anywhere |= {t: row for t, row in _rows(typed, forms, usual, _runs).items() if t in has_kernel}
    # What fails altogether must not count as running on the device.
    on_device = {
        types: with_limits(row, _limits_of(anywhere[types]))
        for types, row in _rows(typed, forms, usual, _runs_on_device).items()
        if types in anywhere
    }
    fallen = [row for types, row in anywhere.items() if row != on_device.get(types)]
    return [*on_device.values(), *(replace(row, fallback="cpu") for row in fallen)]


def _rows(
    typed: Sequence[Finding],
    forms: Sequence[Finding],
    usual: Binding,
    passes: Callable[[Judgement], bool],
) -> dict[object, Row]:
    """One for each combination of types."""
    working = [finding for finding in typed if passes(finding.judgement)]
    failing = [finding.types for finding in typed if not passes(finding.judgement)]
    trials = [
        Trial(finding.types, finding.features, passes(finding.judgement), finding.is_variant)
        for finding in (*working, *forms)
        if finding.types not in failing
    ]
    found = blame(trials, usual)
    rows: dict[object, Row] = {}
    for finding in [] if found.is_unexplained else working:
        limits = found.by_types.get(key := frozenset(finding.types.items()), found.limits)
        if limits is not None and all(limits.get("attributes", {}).values()):
            types = {variable: frozenset({dtype}) for variable, dtype in finding.types.items()}
            rows[key] = with_limits(Row(1, types, **finding.judgement.quality), limits)
    return rows


def _limits_of(row: Row) -> dict[str, Any]:
    keys = ("attributes", "max_rank", "without", "constant", "scalar", "avoid")
    return {key: getattr(row, key) for key in keys if getattr(row, key)}


def _merged(rows: Sequence[Row]) -> list[Row]:
    """Few rows that say the same: those that differ only in one variable are joined."""
    merged = list(rows)
    for variable in [v for v in rows[0].types if all(v in r.types for r in rows)] if rows else ():
        joined: dict[str, Row] = {}
        for row in merged:
            rest = {name: sorted(types) for name, types in row.types.items() if name != variable}
            first = joined.setdefault(key := str((rest, replace(row, types={}))), row)
            both: frozenset[DataType] = first.types[variable] | row.types[variable]
            joined[key] = replace(first, types={**first.types, variable: both})
        merged = list(joined.values())
    return merged
