"""Goes once `passes/canonicalize/power.py` imports from `arithmetic`."""

from onnx_norm.decompositions.standard.arithmetic import signed_exponent

__all__ = ["signed_exponent"]
