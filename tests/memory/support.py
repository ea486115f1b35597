import onnx_norm
from onnx_norm.runtimes import programs
from tests.support import assert_same, run_ort


def memory_file(folder, transfer="copy", capacity=1 << 30, operators=(), values=()):
    """With a second space, to which these are pinned."""
    lines = ["version = 1", f'transfer = "{transfer}"', '[[spaces]]\nname = "main"']
    lines += ['[[spaces]]\nname = "fast"', f"capacity = {capacity}", "alignment = 32"]
    for kind, names in (("operators", operators), ("values", values)):
        lines += [f"[pins.{kind}]", *(f'"{name}" = "fast"' for name in names)]
    (path := folder / "memory.toml").write_text("\n".join(lines))
    return path


def check(model, *cases, memory=None):
    """The runner fills the arenas with garbage, and tries both moments of a transfer."""
    lowered = onnx_norm.lower(model, "memref", memory=memory)
    assert "memref.alloc" not in str(lowered) and "tensor." not in str(lowered)
    run = programs.in_engine(lowered)
    for feeds in (*cases, cases[0]):
        assert_same(run(feeds), run_ort(model, **feeds))
    return lowered
