"""The activations that ONNX Runtime fuses into Conv and Gemm."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx_norm.decompositions.registry import Uncovered
from onnx_norm.rewriter.expr import Expr, op

# Each one's attributes, in the order of the parameters.
_PARAMETERS = {
    "Celu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}
_WITHOUT_DEFAULTS = ("Affine", "Clip", "ParametricSoftplus", "ScaledTanh")
NAMES = (*_PARAMETERS, *_WITHOUT_DEFAULTS)


def activated(x: Expr, name: str, parameters: Mapping[str, float]) -> Expr:
    if not name:
        return x
    if name in _PARAMETERS:
        return op[name](x, **{key: parameters.get(key) for key in _PARAMETERS[name]})
    if name not in _WITHOUT_DEFAULTS:
        raise Uncovered(f"the activation '{name}'")
    if not {"alpha", "beta"} <= parameters.keys():
        raise Uncovered(f"the activation '{name}' without its two parameters")
    alpha, beta = parameters["alpha"], parameters["beta"]
    if name == "Clip":
        return op.Clip(x, alpha, beta)
    if name == "Affine":
        return alpha * x + beta
    return alpha * (op.Tanh if name == "ScaledTanh" else op.Softplus)(beta * x)


def parameter_names(name: str) -> Sequence[str]:
    return _PARAMETERS.get(name, ("alpha", "beta"))
