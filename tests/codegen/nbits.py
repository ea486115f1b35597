"""MatMulNBits nodes, with what NumPy makes of them."""

from typing import NamedTuple

import numpy as np


def _packed(fields, bits):
    """Along the last axis, from the lowest bits of each byte."""
    count = 8 // bits
    fields = np.pad(fields, [(0, 0), (0, -fields.shape[1] % count)]).reshape(len(fields), -1, count)
    return (fields << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


class NBits(NamedTuple):
    bits: int
    block: int
    # None, "packed" or "float".
    zeros: str | None = None
    level: int = 0
    depth: int = 300
    columns: int = 53

    @property
    def _blocks(self):
        return -(-self.depth // self.block)

    def _parts(self):
        rng, shape = np.random.default_rng([self.bits, self.block]), (self.columns, self._blocks)
        codes = rng.integers(0, 2**self.bits, (self.columns, self._blocks * self.block))
        codes[0] = 2**self.bits - 1
        zeros = rng.integers(0, 2**self.bits, shape) + (0.25 if self.zeros == "float" else 0)
        zeros = zeros if self.zeros else np.full(shape, 2 ** (self.bits - 1))
        return codes, rng.standard_normal(shape).astype(np.float32), zeros

    def weights(self, name):
        codes, scales, zeros = self._parts()
        packed = _packed(codes, self.bits).reshape(self.columns, self._blocks, -1)
        weights = {f"{name}_codes": packed, f"{name}_scales": scales}
        if self.zeros:
            is_float = self.zeros == "float"
            weights[f"{name}_zeros"] = np.float32(zeros) if is_float else _packed(zeros, self.bits)
        return weights

    def node(self, name, left="a"):
        return f"""{name} = com.microsoft.MatMulNBits<K = {self.depth}, N = {self.columns},
            bits = {self.bits}, block_size = {self.block}, accuracy_level = {self.level}>
            ({left}, {", ".join(self.weights(name))})"""

    def product(self, a):
        """At level 4, each block of `a` is rounded to bytes first, unless the codes are bytes."""
        codes, scales, zeros = self._parts()
        matrix = (codes - zeros.repeat(self.block, 1)) * scales.repeat(self.block, 1)
        a = np.pad(a, [(0, 0), (0, matrix.shape[1] - self.depth)])
        if self.level == 4 and self.bits < 8:
            blocks = np.float32(a).reshape(len(a), self._blocks, self.block)
            peaks = abs(blocks).max(-1, keepdims=True)
            rounded = np.nan_to_num((blocks * (127 / peaks)).round()) * (peaks / 127.0)
            a = rounded.reshape(a.shape).astype(float)
        return a @ matrix.T
