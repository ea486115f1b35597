"""Quantized networks in integers alone, in the forms that NPUs take.

Each rule gives its float result as usual, and notes how to have it from integers. If a
QuantizeLinear takes that up, the float ops are left unread, and go.
"""

from lowering.tosa.quantized import (  # noqa: F401
    boundary,
    elementwise,
    movement,
    products,
    reductions,
    softmax,
)
