"""Which decomposition is tried first, where several could serve one node."""

import itertools

from onnx_norm.decompositions.registry import all_decompositions, decompositions_of

ORDER = {
    **dict.fromkeys(["Add", "Mul", "Sub"], "expanded_operands behind_a_barrier"),
    "BatchNormalization": "batch_statistics batch_normalization",
    "BitShift": "expanded_operands signed_shift",
    "Conv": "explicit_pads behind_a_barrier",
    "ConvInteger": "explicit_pads with_both_zero_points conv_integer_by_channel conv_integer conv_integer_by_columns",
    "ConvTranspose": "depthwise_then_sum explicit_crops behind_a_barrier",
    "CumSum": "cum_sum_of_middle_axis single_cum_sum padded_cum_sum",
    "Div": "corrected_quotient expanded_operands behind_a_barrier",
    "GRU": "each_direction time_major zeros_after_no_step",
    "Expand": "unexpanded static_length",
    "GatherElements": "flat_gather positive_indices padded_gather",
    "GatherND": "static_length positive_indices gather_rows",
    "Gather": "plain_indices positive_indices",
    "Greater": "expanded_operands mirrored_comparison",
    "GreaterOrEqual": "expanded_operands mirrored_comparison",
    "InstanceNormalization": "centred_instance_normalization behind_a_barrier",
    "LayerNormalization": "scaled_afterwards centred_layer_normalization behind_a_barrier",
    "LSTM": "each_direction coupled_gates time_major zeros_after_no_step",
    "MatMul": "mat_mul_of_matrices mat_mul_of_equal_batches mat_mul_with_a_zero_term",
    "Max": "extreme_by_choice expanded_operands pairwise",
    "MaxPool": "pool max_pool_with_indices",
    "Min": "extreme_by_choice expanded_operands pairwise",
    "Pad": "pad_listed_axes only_padding pad_every_axis pad_then_crop pad_then_fill",
    "NonZero": "flat_non_zero non_zero_by_compress",
    "Pow": "expanded_base expanded_operands special_powers",
    "RNN": "each_direction time_major zeros_after_no_step",
    "ReduceL1": "listed_axes paired_axes reduce_mapped paired_axes",
    "ReduceL2": "listed_axes paired_axes paired_axes through_float",
    "ReduceLogSum": "listed_axes paired_axes paired_axes through_float",
    "ReduceLogSumExp": "listed_axes paired_axes reduce_log_sum_exp paired_axes reduce_log_sum_exp through_float",
    "ReduceMax": "extreme_by_position listed_axes paired_axes extreme_by_position paired_axes",
    "ReduceMean": "listed_axes paired_axes paired_axes integer_mean",
    "ReduceMin": "extreme_by_position listed_axes paired_axes extreme_by_position paired_axes",
    "ReduceProd": "listed_axes paired_axes paired_axes reduce_prod",
    "ReduceSum": "listed_axes paired_axes sum_by_cum_sum reduce_sum paired_axes",
    "ReduceSumSquare": "listed_axes paired_axes reduce_mapped paired_axes",
    "Resize": "by_position resize_by_taps resize_by_computed_taps",
    "ScatterElements": "positive_indices scatter_elements_reduction scatter_mean",
    "ScatterND": "static_length scatter_rows scatter_nd_reduction scatter_mean",
    "Shrink": "shrink through_float",
    "Split": "static_length split_by_slices split_unevenly",
    "Squeeze": "static_length squeeze_to_rank squeeze_by_reshape squeeze_stated_axes",
    "Slice": "slice_every_axis slice_stated_axes slice_by_gather",
    "Sum": "expanded_operands pairwise behind_a_barrier",
    "TopK": "top_k_of_rows top_k_of_some stable_top_k top_k_by_sort",
    "Unsqueeze": "static_length unsqueeze_by_reshape",
}


def rivals(op_type):
    """Those of its decompositions that share a type with another of their kind, in order."""
    found = decompositions_of("", op_type)
    pairs = [
        (a, b)
        for a, b in itertools.combinations(found, 2)
        if bool(a.lifts) == bool(b.lifts) and {*a.types} & {*b.types}
    ]
    return [each for each in found if any(each in pair for pair in pairs)]


def test_rivals_are_tried_in_this_order():
    op_types = {each.op_type for each in all_decompositions() if not each.domain}
    found = {op_type: " ".join(each.name for each in rivals(op_type)) for op_type in op_types}
    assert {op_type: names for op_type, names in found.items() if names} == ORDER
