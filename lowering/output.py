"""A finished module as text or bytecode."""

from __future__ import annotations

from typing import BinaryIO

from lowering.bindings import Module


def as_text(module: Module, *, generic: bool = False) -> str:
    """The whole module, with weights and locations."""
    text = module.operation.get_asm(enable_debug_info=True, print_generic_op_form=generic)
    return str(text).rstrip("\n") + "\n"


def write_bytecode(module: Module, file: BinaryIO) -> None:
    module.operation.write_bytecode(file)
