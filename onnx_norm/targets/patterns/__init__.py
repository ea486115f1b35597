"""Forms of a node that some consumers get wrong, and that no attribute's value describes."""

from onnx_norm.targets.patterns import (  # noqa: F401  (they register)
    chains,
    combinations,
    control,
    layout,
    open_sizes,
    shapes,
    values,
    windows,
)
from onnx_norm.targets.patterns.registry import NODE_PATTERNS, Pattern, shows

__all__ = ["NODE_PATTERNS", "Pattern", "shows"]
