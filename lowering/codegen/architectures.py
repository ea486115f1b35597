"""What LLVM leaves to a C compiler's driver: each architecture's baseline, and its ABI's needs."""

from __future__ import annotations

import re
from typing import NamedTuple


class Architecture(NamedTuple):
    # Those that LLVM may use in our code. A processor's others, such as AES, do not matter.
    features: tuple[str, ...]
    # Some processors, for a message.
    examples: str


_ARM = Architecture(
    (
        *("v6", "v6m", "v6t2", "v7", "v8", "v8m", "v8m.main", "v8.1m.main", "dsp"),
        *("hwdiv", "hwdiv-arm", "lob", "mve", "vfp2sp", "vfp3d16sp", "vfp4d16sp"),
        *("fp-armv8d16sp", "fp64", "d32", "fp16", "fullfp16"),
    ),
    "cortex-m4, cortex-m7 or cortex-a7",
)
_RISCV = Architecture(
    (
        *("m", "a", "f", "d", "c", "v", "zmmul", "zca", "zcb", "zcmp", "zba", "zbb", "zbs", "zbkb"),
        *("zfa", "zfh", "zfhmin", "zfbfmin", "zicond", "zvbb", "zvfh", "zvfhmin", "zve32x"),
    ),
    "sifive-u74 or spacemit-x60",
)
# By LLVM's names. All are little-endian, as the weights are.
ARCHITECTURES = {
    "x86_64": Architecture(
        (
            *("sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "sse4a", "popcnt", "lzcnt", "movbe"),
            *("bmi", "bmi2", "tbm", "avx", "avx2", "f16c", "fma", "fma4", "xop", "gfni"),
            *("avxvnni", "avxvnniint8", "avxvnniint16", "avxifma", "avxneconvert"),
            *("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni"),
            *("avx512vbmi", "avx512vbmi2", "avx512ifma", "avx512bitalg", "avx512vpopcntdq"),
            *("avx512bf16", "avx512fp16", "avx10.1", "avx10.2"),
            *("egpr", "ndd", "nf", "ccmp", "cf", "zu", "ppx", "push2pop2"),
        ),
        "x86-64-v2, x86-64-v3, x86-64-v4 or znver4",
    ),
    "aarch64": Architecture(
        (
            *("neon", "dotprod", "i8mm", "fullfp16", "fp16fml", "bf16", "rdm", "complxnum"),
            *("lse", "rcpc", "sha3", "fptoint", "cssc", "mops", "sve", "sve2"),
        ),
        "cortex-a53, cortex-a76, neoverse-n1 or apple-m1",
    ),
    "arm": _ARM,
    "thumb": _ARM,
    "riscv64": _RISCV,
    "wasm32": Architecture(
        (
            *("simd128", "relaxed-simd", "fp16", "sign-ext", "nontrapping-fptoint"),
            *("bulk-memory", "multivalue", "reference-types", "tail-call"),
        ),
        "generic or mvp",
    ),
}


def processor_and_features(
    architecture: str, version: str, environment: str, processor: str | None
) -> tuple[str, str]:
    """The arguments are parts of a triple, and the processor if it is not the baseline."""
    if ARCHITECTURES[architecture] is _ARM:
        return _arm(version, environment, processor)
    if processor is not None:
        return processor, ""
    return {
        "x86_64": ("x86-64", ""),
        "aarch64": ("generic", ""),
        "riscv64": ("generic-rv64", "+m,+a,+f,+d,+c"),
        "wasm32": ("generic", "+simd128"),  # WebAssembly 2.0.
    }[architecture]


def _arm(version: str, environment: str, processor: str | None) -> tuple[str, str]:
    features = []
    if not environment.endswith("hf"):
        features = ["-fpregs", "-fp16", "-fp64", "-d32", "+soft-float"]
    elif processor is None and version == "v7em":
        processor = "cortex-m4"
    elif processor is None and version.endswith("m.main"):
        features = ["+fp-armv8d16sp"]
    elif processor is None and version in ("", "v7", "v7a"):  # Debian's armhf.
        features = ["+armv7-a", "+vfp3d16", "-d32"]
    # These vectors take a subnormal for zero, and this float16 needs helpers that libgcc lacks.
    return processor or "generic", ",".join([*features, "-neon", "-mve.fp", "-fullfp16"])


def is_arm_version(architecture: str) -> bool:
    """LLVM takes any other for its oldest."""
    versions = r"v6m?|v7[amr]?|v7em|v8a?|v8m\.base|v8(\.1)?m\.main"
    return bool(re.fullmatch(f"(arm|thumb)({versions})?", architecture))


def required_by_abi(architecture: str, system: str, environment: str) -> set[str]:
    """The features without which floats cannot be passed as the system's libm takes them."""
    if environment.endswith("hf"):
        return {"vfp2sp"}
    return {"d"} if ARCHITECTURES[architecture] is _RISCV and system != "unknown" else set()
