"""One rule for each operator, by family. Importing this package registers them."""

from lowering.ops import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    indexing,
    layout,
    linear,
    logic,
    normalization,
    reductions,
    sources,
)
