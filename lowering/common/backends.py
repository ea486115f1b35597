"""The back ends and the engines, as plain data: `--help` reads this, and must not import onnx."""

from __future__ import annotations

from dataclasses import dataclass

TOSA_ATTRIBUTE, PLACED_ATTRIBUTE = "onnx.tosa_target", "onnx.placed"
OBJECT_ATTRIBUTE = "onnx.object"
# Each is a class that compiles a module of linalg, scf and tensor.
ENGINES = {"jit": "lowering.engines.jit:Jit", "iree": "lowering.engines.iree:Iree"}


@dataclass(frozen=True, kw_only=True)
class Backend:
    """One value of `--emit`. Code is named as `pkgutil.resolve_name` takes it."""

    name: str
    # A `Builder` that takes the weights. A back end whose builder needs more, or has more to say
    # than its failures, leaves this out and has `onnx_norm/emit/NAME.py`.
    builder: str = ""
    # The `Registry` of its rules. With one, it has a column in docs/operators.md.
    rules: str = ""
    # Its modules have the attribute `marker`. Of several, the last one listed counts.
    # `runner` takes such a module and an engine's class.
    marker: str = ""
    runner: str = ""
    # The first is the default.
    engines: tuple[str, ...] = tuple(ENGINES)
    # What it writes if that is not MLIR, and how the file's name ends.
    binary_suffix: str = ""
    # Who reads its text only in the generic form.
    generic_readers: str = ""
    # The flags that not every back end takes.
    flags: tuple[str, ...] = ()
    static_shapes: bool = False
    needs_mlir_21: bool = False
    # It raises a float to an integer power as it is, so the normalizer need not go through double.
    keeps_integer_exponents: bool = False


_ALL = (
    Backend(
        name="linalg",
        builder="lowering.linalg.channels_last:ChannelsLastBuilder",
        rules="lowering.ops:SHARED",
    ),
    Backend(
        name="tosa",
        rules="lowering.tosa.rules:RULES",
        marker=TOSA_ATTRIBUTE,
        runner="lowering.engines.tosa:Tosa",
        generic_readers="IREE and Arm's tools",
        flags=("forbid", "flatbuffer"),
        static_shapes=True,
        needs_mlir_21=True,
        keeps_integer_exponents=True,
    ),
    Backend(
        name="memref",
        marker=PLACED_ATTRIBUTE,
        runner="lowering.engines.placed:Placed",
        engines=("jit",),
        flags=("memory", "plot"),
        static_shapes=True,
        needs_mlir_21=True,
    ),
    Backend(
        name="object",
        marker=OBJECT_ATTRIBUTE,
        runner="lowering.native.runner:Native",
        engines=("jit",),
        binary_suffix=".o",
        flags=("memory", "plot"),
        static_shapes=True,
        needs_mlir_21=True,
    ),
)
BACKENDS = {backend.name: backend for backend in _ALL}
# The back ends that take each such flag.
FLAG_OWNERS = {
    flag: [owner.name for owner in _ALL if flag in owner.flags]
    for backend in _ALL
    for flag in backend.flags
}
