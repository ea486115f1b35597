"""The choices in building linalg. They combine freely, and change at most the order of a sum."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LinalgOptions:
    # Images keep their channels last from one convolution to the next.
    channels_last: bool = False
    # A weight is stored as it is read: transposed, reshaped and sliced beforehand, and multiplied
    # in its own 16 bits. Without this, a weight in a file stays mapped.
    fold_weights: bool = False
