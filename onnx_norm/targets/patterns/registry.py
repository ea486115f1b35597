"""The names of the patterns, and how a test for one is declared."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from lowering.common.dtypes import Array
from onnx_norm.analysis.facts import Facts, stored_tensor


class Pattern(enum.StrEnum):
    """What `avoid` can list. `docs/target-files.md` explains each."""

    # Of a whole model.
    DEQUANTIZED_PRODUCTS = "dequantized-products"
    EMPTY_BROADCASTS = "empty-broadcasts"
    EMPTY_RESHAPES = "empty-reshapes"
    EMPTY_WEIGHTS = "empty-weights"
    INT64 = "int64"
    LISTED_BITS = "listed-bits"
    LOCAL_FUNCTIONS = "local-functions"
    TRAILING_GAPS = "trailing-gaps"
    SHARED_NAMES = "shared-names"
    SHARED_OUTPUTS = "shared-outputs"
    SHARED_CONSTANTS = "shared-constants"
    NESTED_SHAPES = "nested-shapes"
    # Of a node.
    AXIS_AT_RANK = "axis-at-rank"
    BACKWARD_RANGE = "backward-range"
    BACKWARD_SLICE = "backward-slice"
    BROADCAST_BATCHES = "broadcast-batches"
    BROADCAST_SCALE = "broadcast-scale"
    CHANGING_RANK = "changing-rank"
    COMPLEX_BODY = "complex-body"
    CONSTANT_CONDITION = "constant-condition"
    CONSTANT_OPERANDS = "constant-operands"
    COUNTED_CEIL_MODE = "counted-ceil-mode"
    DEEP_SLICES = "deep-slices"
    DILATED_CEIL_MODE = "dilated-ceil-mode"
    DILATED_SAME_PADDING = "dilated-same-padding"
    DROPPED_WINDOW = "dropped-window"
    DYNAMIC_BRANCHES = "dynamic-branches"
    DYNAMIC_ROWS = "dynamic-rows"
    DYNAMIC_SHAPES = "dynamic-shapes"
    DYNAMIC_WEIGHTS = "dynamic-weights"
    EARLY_EXIT = "early-exit"
    EMPTY_AXES = "empty-axes"
    EMPTY_PARTS = "empty-parts"
    EMPTY_RESULT = "empty-result"
    EMPTY_ROWS = "empty-rows"
    EMPTY_SUMS = "empty-sums"
    EMPTY_TENSORS = "empty-tensors"
    FUSED_ARITHMETIC = "fused-arithmetic"
    FUSED_CONDITION = "fused-condition"
    GENERAL_SCATTER_ND = "general-scatter-nd"
    GROWING_STATE = "growing-state"
    IDLE_LAYER = "idle-layer"
    IDLE_LOOP = "idle-loop"
    IMPLIED_AXES = "implied-axes"
    INDEXED_SHAPE = "indexed-shape"
    INEXACT_FILL = "inexact-fill"
    IRREGULAR_EINSUM = "irregular-einsum"
    LARGE_ANGLES = "large-angles"
    LEADING_AXIS = "leading-axis"
    LONG_INTEGER_PRODUCTS = "long-integer-products"
    LONG_SEARCHES = "long-searches"
    LONG_SUMS = "long-sums"
    MANY_OPERANDS = "many-operands"
    MERGED_CONSTANTS = "merged-constants"
    MERGING_GROUPS = "merging-groups"
    MISCOMBINED = "miscombined"
    MIXED_ACTIVATIONS = "mixed-activations"
    NEAR_TIES = "near-ties"
    NEGATIVE_INDICES = "negative-indices"
    NEGATIVE_PADS = "negative-pads"
    NESTED_TRANSPOSE = "nested-transpose"
    OPEN_BOUNDS = "open-bounds"
    OPEN_LENGTH = "open-length"
    OUTER_VALUES = "outer-values"
    PADS_PAST_KERNEL = "pads-past-kernel"
    PARTIAL_BLOCKS = "partial-blocks"
    PARTIAL_GATHER = "partial-gather"
    PARTIAL_SORT = "partial-sort"
    RESIZED_CHANNELS = "resized-channels"
    RETURNED_INPUT = "returned-input"
    ROUNDED_CONSTANT = "rounded-constant"
    ROUNDED_QUOTIENT = "rounded-quotient"
    RUN_TIME_PADS = "run-time-pads"
    SHIFTED_STATE = "shifted-state"
    SKIPPED_ZERO_POINT = "skipped-zero-point"
    SPECIAL_POWERS = "special-powers"
    STACKING_WHILE_LOOP = "stacking-while-loop"
    STATIC_STACK = "static-stack"
    STORED_INFINITIES = "stored-infinities"
    STRETCHED_INPUT = "stretched-input"
    TESTED_RESULT = "tested-result"
    TIED_INDICES = "tied-indices"
    UNCENTRED_VALUES = "uncentred-values"
    UNEVEN_BRANCHES = "uneven-branches"
    UNEVEN_GATHER = "uneven-gather"
    UNEVEN_SCALES = "uneven-scales"
    UNEVEN_SPLIT = "uneven-split"
    UNIT_AXIS = "unit-axis"
    VECTOR_OPERANDS = "vector-operands"
    WIDENING_EXPONENT = "widening-exponent"
    WIDE_PADS = "wide-pads"
    ZERO_COEFFICIENT = "zero-coefficient"
    ZERO_COUNT = "zero-count"


class PatternSite(NamedTuple):
    """A node, and what is known of its operands."""

    node: ir.Node
    facts: Facts

    def operand(self, index: int) -> ir.Value | None:
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def dims(self, index: int) -> list[int | None]:
        value = self.operand(index)
        return (value and self.facts.dims(value)) or []

    def size_on_axis(self, dims: Sequence[int | None], default_axis: int) -> int | None:
        """Returns None for an axis out of range too, which is for the checker to refuse."""
        axis = self.node.attributes.get_int("axis", default_axis)
        return dims[axis] if -len(dims) <= axis < len(dims) else None

    def constant(self, index: int) -> Array | None:
        value = self.operand(index)
        return None if value is None else self.facts.constant(value)

    @property
    def computed(self) -> list[ir.Value]:
        return [x for x in self.node.inputs if x and stored_tensor(x) is None]


_Shows: TypeAlias = Callable[[PatternSite], bool]


class _Test(NamedTuple):
    # None stands for all.
    op_types: str | None
    shows: _Shows
    # To follow "runs it only".
    limit: str


NODE_PATTERNS: dict[Pattern, _Test] = {}


def pattern(name: Pattern, op_types: str | None, limit: str) -> Callable[[_Shows], _Shows]:
    """Register the function that says whether a node of these operators shows the pattern."""

    def register(test: _Shows) -> _Shows:
        assert name not in NODE_PATTERNS, f"two tests for {name}"
        NODE_PATTERNS[name] = _Test(op_types, test, limit)
        return test

    return register


def shows(name: Pattern, node: ir.Node, facts: Facts) -> bool:
    test = NODE_PATTERNS[name]
    is_about = test.op_types is None or node.op_type in test.op_types.split()
    return is_about and test.shows(PatternSite(node, facts))
