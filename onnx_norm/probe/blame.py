"""From the cases of one operator that pass and fail, the limits that keep all failures out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir
from onnx_ir import DataType

from lowering.common.dtypes import Array
from onnx_norm.analysis.facts import Facts
from onnx_norm.probe.node_tests import decides_a_shape
from onnx_norm.targets.patterns import NODE_PATTERNS, Pattern
from onnx_norm.targets.uses import Binding, Use, detailed_use
from onnx_norm.types.signature import TypeSignature, signature_at

# The element with which each of these lists has no effect.
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
# These have no few values, or follow from the operands.
_FREE = ("equation", "hidden_size", "kernel_shape")
# Many cases have these by the way, so they are blamed only if nothing else can be.
_INCIDENTAL = ("constant", "max_rank", "types")
# No generated node has a higher one.
_HIGHEST_RANK = 5


class Feature(NamedTuple):
    """Something about a node that the key of a row can rule out."""

    key: str
    name: str = ""
    # A string attribute's value, another's default that it differs from, a rank or a type.
    value: Any = None


class Trial(NamedTuple):
    types: Binding
    features: frozenset[Feature]
    passes: bool
    # Whether it differs from the sample only in its features.
    is_variant: bool = False


class Blame(NamedTuple):
    """`by_types` has further limits, and None for types that do not run after all."""

    limits: dict[str, Any]
    by_types: dict[frozenset[tuple[str, DataType]], dict[str, Any] | None]
    # A failure in the usual types that no limit explains. Then no type is trusted.
    is_unexplained: bool


def described(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> tuple[Use, frozenset[Feature]]:
    """The use of the model's one node, on these inputs."""
    loaded, opset = ir.from_proto(model), model.opset_import[0].version
    [node], facts = loaded.graph, Facts.of(loaded)
    signature = signature_at(node.op_type, opset)
    assert signature is not None
    for value in loaded.graph.inputs:
        array = feeds.get(str(value.name))
        if array is not None and value.shape is not None and value.shape.is_static():
            facts.bind(value, array)
    use = detailed_use(node, signature, opset, facts)
    return use, frozenset(_features(use, signature))


def described_in_full(model: onnx.ModelProto) -> tuple[Use, frozenset[Feature]]:
    """The same as the legalizer sees it, with the features that only an experiment can blame."""
    use, features = described(model, {})
    found = [Feature("constant", name) for name in use.computed]
    found += (Feature("types", variable, dtype) for variable, dtype in use.types.items())
    found += (Feature("min_rank", "", rank + 1) for rank in range(use.rank or 0, _HIGHEST_RANK))
    # The schemas of these give no default.
    implied = ("Sigmoid", "Tanh") if use.op_type in ("GRU", "LSTM") else ()
    found += (
        Feature("attributes", "activations", f) for f in use.attributes.get("activations", implied)
    )
    return use, features.union(found)


def _features(use: Use, signature: TypeSignature) -> Iterator[Feature]:
    schema, defaults = signature.schema, signature.defaults
    for name, value in use.attributes.items():
        if name in _FREE or name not in schema.attributes:
            continue
        if isinstance(value, str):
            yield Feature("attributes", name, value)
        elif name in _NEUTRAL:
            if any(each != _NEUTRAL[name] for each in value):
                yield Feature("attributes", name, _NEUTRAL[name])
        elif isinstance(defaults.get(name), int | float):
            if value != defaults[name]:
                yield Feature("attributes", name, defaults[name])
        elif name not in defaults and not schema.attributes[name].required:
            yield Feature("without", name)
    for formal in (*schema.inputs, *schema.outputs):
        is_optional = formal.option == onnx.defs.OpSchema.FormalParameterOption.Optional
        if is_optional and formal.name in use.present:
            yield Feature("without", formal.name)
    for name in use.computed:
        if decides_a_shape(use.op_type, name) or name == "constant_value":
            yield Feature("constant", name)
    yield from (Feature("scalar", n) for n in use.vectors if n.endswith(("_scale", "_zero_point")))
    yield from (Feature("avoid", pattern) for pattern in NODE_PATTERNS if use.shows(pattern))
    yield from (Feature("max_rank", "", rank) for rank in range(use.rank or 0))


def blame(trials: Sequence[Trial], usual: Binding) -> Blame:
    # A variant can pass by luck in a type of few values.
    telling = [t for t in trials if t.passes and (t.types == usual or not t.is_variant)]
    passed = frozenset[Feature]().union(*(trial.features for trial in telling))
    blamed = set[Feature]()
    failing = [trial for trial in trials if not trial.passes]
    for trial in failing:
        blamed |= {f for f in trial.features - passed if f.key not in _INCIDENTAL}
    for trial in sorted(failing, key=lambda trial: len(trial.features - passed)):
        if blamed.isdisjoint(trial.features) and (trial.types == usual or not trial.is_variant):
            blamed |= (trial.features - passed) or _if_constants_help(trial, trials)
    local: dict[frozenset[tuple[str, DataType]], set[Feature]] = defaultdict(set)
    for trial in failing:
        if trial.is_variant and blamed.isdisjoint(trial.features):
            alike = [t for t in trials if t.passes and t.types == trial.types]
            suspects = trial.features.difference(*(t.features for t in alike))
            (blamed if trial.types == usual else local[_key(trial)]).update(suspects)

    def left() -> list[Trial]:
        return [t for t in trials if (blamed | local[_key(t)]).isdisjoint(t.features)]

    def is_comparable(trial: Trial) -> bool:
        """Else its types may be why it fails."""
        return trial.types == usual or any(feature.key == "types" for feature in trial.features)

    while (worst := _most_failing([*filter(is_comparable, left())])) is not None:
        blamed.add(worst)
    by_types: dict[frozenset[tuple[str, DataType]], dict[str, Any] | None] = {
        key: as_limits(features | blamed, passed) for key, features in local.items() if features
    }
    unexplained = [trial for trial in left() if not trial.passes]
    by_types |= {_key(trial): None for trial in unexplained}
    return Blame(as_limits(blamed, passed), by_types, any(t.types == usual for t in unexplained))


def _if_constants_help(failing: Trial, trials: Sequence[Trial]) -> set[Feature]:
    """Its computed operands, if it passes once they are constants."""
    computed = {feature for feature in failing.features if feature.key == "constant"}
    twin = failing._replace(features=failing.features - computed, passes=True)
    return computed if twin in trials else set()


def _key(trial: Trial) -> frozenset[tuple[str, DataType]]:
    return frozenset(trial.types.items())


def _most_failing(trials: Sequence[Trial]) -> Feature | None:
    """Of the features that some passing trial lacks. Ruling out any other would leave nothing."""
    passing = [trial.features for trial in trials if trial.passes]
    failing = [trial.features for trial in trials if not trial.passes]

    def share(feature: Feature) -> tuple[float, int]:
        failed = sum(feature in each for each in failing)
        return failed / (failed + sum(feature in each for each in passing)), failed

    suspects = {f for each in failing for f in each if not all(f in other for other in passing)}
    suspects -= {f for f in suspects if f.key in _INCIDENTAL and share(f)[0] < 0.5}
    return max(sorted(suspects, key=str), key=share, default=None)


def as_limits(blamed: Collection[Feature], passed: Collection[Feature]) -> dict[str, Any]:
    """As fields of `Row`. Of strings and types, only those that were seen to pass stay."""
    limits: dict[str, Any] = {}
    for key, name, value in sorted(blamed, key=str):
        if key == "attributes":
            seen = [f for f in passed if f[:2] == (key, name) and f not in blamed]
            allowed = sorted(f.value for f in seen) if isinstance(value, str) else [value]
            limits.setdefault(key, {})[name] = tuple(allowed)
        elif key == "types":
            seen = [f for f in passed if f[:2] == (key, name) and f not in blamed]
            limits.setdefault(key, {})[name] = frozenset(f.value for f in seen)
        elif key == "max_rank":
            limits[key] = min(value, limits.get(key, value))
        elif key == "min_rank":
            limits[key] = max(value, limits.get(key, value))
        else:
            limits[key] = (*limits.get(key, ()), Pattern(name) if key == "avoid" else name)
    return limits
