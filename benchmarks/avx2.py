"""Running as if the processor had nothing after AVX2: `python -m benchmarks.avx2 COMMAND ...`.

It needs x86-64 Linux and `cc`. `/proc/cpuinfo` still lists every feature.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

# The C library picks its routines before any preloaded code runs.
_TUNABLES = "glibc.cpu.hwcaps=-AVX512F,-AVX512CD,-AVX512BW,-AVX512DQ,-AVX512VL"


def environment(scratch: Path) -> dict[str, str]:
    """The variables that put a new process under the mask, for as long as `scratch` exists."""
    library, source = scratch / "avx2.so", Path(__file__).with_suffix(".c")
    variables = {
        name: ":".join(filter(None, (value, os.environ.get(name))))
        for name, value in (("LD_PRELOAD", str(library)), ("GLIBC_TUNABLES", _TUNABLES))
    }
    try:
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
        subprocess.run(["true"], env=os.environ | variables, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(
            f"Cannot limit the processor to AVX2: {error}\nThat needs x86-64 Linux, cc, and "
            "cpuid_fault in /proc/cpuinfo. With --native, a benchmark takes the processor as it is."
        ) from None
    return variables


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | environment(Path(folder))))
