"""The instruction sets that kernels tell apart, as far as this machine can run them."""

from lowering.codegen import processors

_SSSE3 = {"sse2", "ssse3"}
_AVX2 = _SSSE3 | {"avx2", "fma", "f16c"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
FEATURES = {
    "plain": set(),
    "sse2": {"sse2"},
    "ssse3": _SSSE3,
    "avx2": _AVX2,
    "avx-vnni": _AVX2 | {"avxvnni"},
    "avx512": _AVX512,
    "avx512-vnni": _AVX512 | {"avx512vnni"},
}
HOST = processors.host()
MACHINES = {
    name: HOST._replace(processor="x86-64", features=",".join(f"+{x}" for x in sorted(features)))
    for name, features in FEATURES.items()
    if HOST.triple.startswith("x86_64") and features <= HOST.enabled
} or {"host": HOST}


def pretend(monkeypatch, machine):
    """Code is generated for this machine from here on."""
    monkeypatch.setattr(processors, "host", lambda: machine)
