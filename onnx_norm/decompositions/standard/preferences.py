"""Which decomposition is tried first, where several of an operator's take the same type.

One that lifts a target's limit always comes before one that does not, so they need no line here.
"""

from __future__ import annotations

from onnx_norm.decompositions.registry import prefer
from onnx_norm.decompositions.standard import (
    activations,
    arithmetic,
    columns,
    convolution,
    division,
    elementary,
    indexing,
    layout,
    lengths,
    linear,
    logic,
    normalization,
    padding,
    pooling,
    quantization,
    recurrent,
    reductions,
    resampling,
    resampling_at_run_time,
    run_time_axes,
    selection,
    sorting,
)
from onnx_norm.decompositions.standard._axes import REDUCTIONS

prefer("Add Mul Sub", [arithmetic.expanded_operands, arithmetic.behind_a_barrier])
prefer("Conv", [convolution.explicit_pads, arithmetic.behind_a_barrier])
prefer(
    "ConvInteger",
    [
        convolution.explicit_pads,
        quantization.with_both_zero_points,
        quantization.conv_integer_by_channel,
        quantization.conv_integer,
        columns.conv_integer_by_columns,
    ],
)
prefer(
    "ConvTranspose",
    [convolution.depthwise_then_sum, convolution.explicit_crops, arithmetic.behind_a_barrier],
)
prefer(
    "Div", [division.corrected_quotient, arithmetic.expanded_operands, arithmetic.behind_a_barrier]
)
prefer("Expand", [layout.unexpanded, lengths.static_length])
prefer("GatherND", [lengths.static_length, indexing.positive_indices, indexing.gather_rows])
prefer("GatherElements", [indexing.flat_gather, indexing.positive_indices, selection.padded_gather])
prefer("Gather", [indexing.plain_indices, indexing.positive_indices])
prefer("Greater GreaterOrEqual", [arithmetic.expanded_operands, logic.mirrored_comparison])
prefer("GRU RNN", [recurrent.each_direction, recurrent.time_major, recurrent.zeros_after_no_step])
prefer(
    "InstanceNormalization",
    [normalization.centred_instance_normalization, arithmetic.behind_a_barrier],
)
prefer(
    "LayerNormalization",
    [
        normalization.scaled_afterwards,
        normalization.centred_layer_normalization,
        arithmetic.behind_a_barrier,
    ],
)
prefer(
    "LSTM",
    [
        recurrent.each_direction,
        recurrent.coupled_gates,
        recurrent.time_major,
        recurrent.zeros_after_no_step,
    ],
)
prefer(
    "MatMul",
    [linear.mat_mul_of_matrices, linear.mat_mul_of_equal_batches, linear.mat_mul_with_a_zero_term],
)
prefer("Max Min", [arithmetic.extreme_by_choice, arithmetic.expanded_operands, arithmetic.pairwise])
prefer("MaxPool", [pooling.pool, pooling.max_pool_with_indices])
prefer("BatchNormalization", [normalization.batch_statistics, normalization.batch_normalization])
prefer(
    "CumSum",
    [run_time_axes.cum_sum_of_middle_axis, reductions.single_cum_sum, reductions.padded_cum_sum],
)
prefer(
    "Pad",
    [
        run_time_axes.pad_listed_axes,
        padding.only_padding,
        padding.pad_every_axis,
        padding.pad_then_crop,
        padding.pad_then_fill,
    ],
)
prefer("NonZero", [sorting.flat_non_zero, indexing.non_zero_by_compress])
prefer("Pow", [arithmetic.expanded_base, arithmetic.expanded_operands, arithmetic.special_powers])
prefer(
    REDUCTIONS,
    [
        reductions.extreme_by_position,
        reductions.listed_axes,
        reductions.sum_by_cum_sum,
        reductions.reduce_sum,
        reductions.reduce_mapped,
        run_time_axes.paired_axes,
        reductions.reduce_log_sum_exp,
    ],
)
prefer(
    "Resize",
    [
        resampling.by_position,
        resampling.resize_by_taps,
        resampling_at_run_time.resize_by_computed_taps,
    ],
)
prefer("ScatterElements", [indexing.positive_indices, indexing.scatter_elements_reduction])
prefer("ScatterND", [lengths.static_length, indexing.scatter_rows, indexing.scatter_nd_reduction])
prefer("Shrink", [activations.shrink, elementary.through_float])
prefer(
    "Split Squeeze Unsqueeze",
    [
        lengths.static_length,
        lengths.squeeze_to_rank,
        run_time_axes.split_by_slices,
        layout.split_unevenly,
        run_time_axes.squeeze_by_reshape,
        layout.squeeze_stated_axes,
        run_time_axes.unsqueeze_by_reshape,
    ],
)
prefer("Slice", [run_time_axes.slice_every_axis, layout.slice_stated_axes, layout.slice_by_gather])
prefer("Sum", [arithmetic.expanded_operands, arithmetic.pairwise, arithmetic.behind_a_barrier])
prefer(
    "TopK",
    [sorting.top_k_of_rows, sorting.top_k_of_some, sorting.stable_top_k, sorting.top_k_by_sort],
)
