"""The back ends and the engines, as plain data: `--help` reads this, and must not import onnx."""

from __future__ import annotations

from dataclasses import dataclass

TOSA_ATTRIBUTE, PLACED_ATTRIBUTE = "onnx.tosa_target", "onnx.placed"
OBJECT_ATTRIBUTE, STABLEHLO_ATTRIBUTE = "onnx.object", "onnx.stablehlo"
# Each is a class that compiles a module. Its file may have `is_installed`.
ENGINES = {
    "jit": "lowering.engines.jit:Jit",
    "iree": "lowering.engines.iree:Iree",
    "xla": "lowering.engines.xla:Xla",
}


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
    # `runner` takes such a module and an engine's class, if no engine takes it as it is.
    marker: str = ""
    runner: str = ""
    # The first that is installed is the default.
    engines: tuple[str, ...] = ("jit", "iree")
    # Gives a module's `.mlirbc`, if that is not MLIR's plain bytecode.
    bytecode: str = ""
    # What it writes if that is not MLIR, and how the file's name ends.
    binary_suffix: str = ""
    # Who reads its text only in the generic form.
    generic_readers: str = ""
    # The flags that not every back end takes.
    flags: tuple[str, ...] = ()
    static_shapes: bool = False
    needs_mlir_21: bool = False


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
    ),
    Backend(
        name="stablehlo",
        builder="lowering.stablehlo.builder:StableHloBuilder",
        rules="lowering.stablehlo.rules:RULES",
        marker=STABLEHLO_ATTRIBUTE,
        engines=("xla", "iree"),
        bytecode="lowering.stablehlo.dialect:portable_artifact",
        static_shapes=True,
        needs_mlir_21=True,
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
        runner="lowering.codegen.runner:Native",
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
