"""The operators that ONNX Runtime runs on a CPU and we refuse, with how to do without each."""

from __future__ import annotations

from typing import NamedTuple

from onnx_norm.types.domains import MICROSOFT, ML

NCHWC = f"{MICROSOFT}.nchwc"


class Unhandled(NamedTuple):
    domain: str
    op_types: str
    reason: str
    remedy: str


_TEXT = (
    "it works on the characters of a text",
    "Turn the text into numbers outside the model. From a scikit-learn pipeline, export only the "
    "steps after the vectorizer, and feed them the array that its transform gives.",
)
UNHANDLED = (
    Unhandled(
        MICROSOFT,
        "BeamSearch BifurcationDetector GreedySearch Sampling WhisperBeamSearch",
        "it is a decoder's search for tokens",
        "Export the decoder alone, as `optimum-cli export onnx` does, and choose the tokens in "
        "the code that calls it.",
    ),
    Unhandled("", "RegexFullMatch StringConcat StringNormalizer StringSplit", *_TEXT),
    Unhandled(MICROSOFT, "Tokenizer WordConvEmbedding", *_TEXT),
    Unhandled(
        NCHWC,
        "AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput "
        "Upsample",
        "its layout is for the one processor on which ONNX Runtime optimized the model",
        "Start from the model as it was exported, or save the optimized one at "
        "ORT_ENABLE_EXTENDED in place of ORT_ENABLE_ALL.",
    ),
    Unhandled(
        ML,
        "CastMap DictVectorizer",
        "its operand is a map, and not a tensor",
        "Make the tensor outside the model. From a scikit-learn pipeline, export only the steps "
        "after the DictVectorizer, and feed them the array that its transform gives.",
    ),
    Unhandled(
        MICROSOFT,
        "SparseToDenseMatMul",
        "its operand is a sparse tensor",
        "Export it as a MatMul of dense tensors.",
    ),
    Unhandled(
        MICROSOFT,
        "MatMulFpQ4",
        "its weights are in a private format of ONNX Runtime's",
        "Quantize the float model with MatMulNBitsQuantizer, which writes MatMulNBits.",
    ),
    Unhandled(
        MICROSOFT,
        "AttnLSTM",
        "it has no decomposition",
        "Export the cell and its attention as standard operators, in a Loop.",
    ),
)


def unhandled(domain: str, op_type: str) -> Unhandled | None:
    rows = (row for row in UNHANDLED if row.domain == domain and op_type in row.op_types.split())
    return next(rows, None)
