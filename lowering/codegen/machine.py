"""The machine that code is generated for, and the vector instructions that it has."""

from __future__ import annotations

import enum
import re
from typing import NamedTuple

from lowering.codegen.architectures import ARCHITECTURES


class ByteDot(enum.Enum):
    """How a machine multiplies small integers and adds neighbouring products."""

    # Four unsigned bytes by four signed ones, into 32 bits.
    VNNI = enum.auto()
    # Four signed bytes by four signed ones, into 32 bits.
    SDOT = enum.auto()
    # Pairs of 16 bits into 32. Pairs of bytes into 16 bits too, but that saturates.
    PMADD = enum.auto()
    NONE = enum.auto()


class Simd(NamedTuple):
    """What decides the shape of a kernel. The defaults are for a machine with no vectors."""

    register_bytes: int = 4
    registers: int = 16
    dot: ByteDot = ByteDot.NONE
    # Whether it has an instruction that widens float16.
    widens_float16: bool = False
    # What a kernel may keep of its operands, and expect to find in a near cache.
    cache_bytes: int = 1 << 14

    @property
    def lanes(self) -> int:
        """Of 32 bits."""
        return self.register_bytes // 4


class Machine(NamedTuple):
    """In LLVM's words, such as `x86_64-unknown-linux-gnu`, `haswell` and `+avx2,-avx512f`."""

    triple: str
    processor: str
    features: str

    @property
    def enabled(self) -> frozenset[str]:
        return frozenset(name[1:] for name in self.features.split(",") if name.startswith("+"))

    @property
    def architecture(self) -> str:
        """As `ARCHITECTURES` names it."""
        first = self.triple.partition("-")[0]
        first = {"arm64": "aarch64", "amd64": "x86_64"}.get(first, first)
        return re.sub(r"^(arm|thumb)v.*", r"\1", first)

    @property
    def needs(self) -> list[str]:
        """The features that its code may use."""
        if (architecture := ARCHITECTURES.get(self.architecture)) is None:
            return sorted(self.enabled)
        enabled = self.enabled
        return [name for name in architecture.features if name in enabled]

    @property
    def is_arm32(self) -> bool:
        return self.architecture in ("arm", "thumb")

    @property
    def pointer_bits(self) -> int:
        return 32 if self.is_arm32 or self.architecture == "wasm32" else 64

    @property
    def is_freestanding(self) -> bool:
        """Whether its programs are linked to fixed addresses, with no shared libraries."""
        return self.architecture == "wasm32" or self.triple.split("-")[2] in ("none", "unknown")

    @property
    def abi(self) -> str:
        """Only RISC-V's triples leave it open."""
        if self.architecture != "riscv64":
            return ""
        return "lp64d" if "d" in self.enabled else "lp64"

    @property
    def simd(self) -> Simd:
        has, cache = self.enabled, 1 << 18
        if self.architecture == "aarch64":
            return Simd(16, 32, ByteDot.SDOT if "dotprod" in has else ByteDot.NONE, True, cache)
        if "avx512bw" in has:
            return Simd(64, 32, ByteDot.VNNI if "avx512vnni" in has else ByteDot.PMADD, True, cache)
        if "avx2" in has:
            dot = ByteDot.VNNI if "avxvnni" in has else ByteDot.PMADD
            return Simd(32, 16, dot, "f16c" in has, cache)
        if "ssse3" in has:
            return Simd(16, 16, ByteDot.PMADD, "f16c" in has, cache)
        return Simd(16, cache_bytes=cache) if has & {"sse2", "simd128"} else Simd()
