"""One rule for each operator, by family. Importing this package registers them."""

from lowering.core.registry import SHARED
from lowering.ops import (  # noqa: F401
    activations,
    arithmetic,
    branches,
    casts,
    control,
    convolution,
    detection,
    einsum,
    gguf,
    grids,
    indexing,
    layout,
    linear,
    logic,
    noise,
    normalization,
    packing,
    padding,
    pooling,
    quantization,
    recurrent,
    reductions,
    resampling,
    sequences,
    signal,
    sorting,
    sources,
    text,
)

__all__ = ["SHARED"]
