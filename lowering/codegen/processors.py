"""From a triple and a processor's name to a `Machine`, and whether this one runs its code.

It loads no MLIR.
"""

from __future__ import annotations

import functools
import importlib
import re
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from lowering.codegen import architectures, trial
from lowering.codegen.architectures import ARCHITECTURES, Architecture
from lowering.codegen.machine import Machine
from lowering.common.errors import RunError

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_UNSTATED = ("unknown", "none", "elf")


@functools.cache
def llvmlite() -> Any:
    try:
        llvm = importlib.import_module("llvmlite.binding")
    except ImportError as error:
        raise RunError(f"llvmlite does not load ({error}). Run: pip install llvmlite") from error
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def target_of(machine: Machine, code_model: str = "default") -> Any:
    """LLVM's TargetMachine."""
    return (
        llvmlite()
        .Target.from_triple(machine.triple)
        .create_target_machine(
            machine.processor,
            machine.features,
            opt=2,
            reloc="static" if machine.is_freestanding else "pic",
            codemodel=code_model,
            abiname=machine.abi,
        )
    )


@functools.cache
def host() -> Machine:
    llvm = llvmlite()
    features = llvm.get_host_cpu_features().flatten()
    machine = Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    # Only on x86 does LLVM list all that it finds. Elsewhere, the processor's name says the rest.
    if machine.architecture == "x86_64" or machine.architecture not in ARCHITECTURES:
        return machine
    candidates = ARCHITECTURES[machine.architecture].features
    return _with(machine, trial.present(llvm, target_of(machine), *machine[1:], candidates))


def machine_for(triple: str | None, processor: str | None) -> Machine:
    """With neither, the host. With a triple alone, its baseline. Raises `RunError`."""
    if triple is None and processor is None:
        return host()
    return _named(host().triple if triple is None else _normalized(triple), processor)


def lacking(machine: Machine) -> list[str]:
    """What this process lacks to run that machine's code: its triple, or else some features."""
    here = host()
    if _platform(machine.triple) != _platform(here.triple):
        return [machine.triple]
    return [name for name in machine.needs if name not in here.enabled]


def require_runnable(machine: Machine) -> None:
    if missing := lacking(machine):
        verb = "is not" if missing == [machine.triple] else "lacks"
        raise RunError(
            f"the code is for {machine.triple} ({machine.processor}), "
            f"and this machine {verb} {', '.join(missing)}"
        )


def _platform(triple: str) -> tuple[str, ...]:
    parts = llvmlite().get_triple_parts(triple)
    system = "darwin" if parts.OS == "macosx" else parts.OS
    # The code is the same for any C library.
    return parts.Arch, system, parts.ObjectFormat, parts.Env.replace("musl", "gnu")


def _normalized(triple: str) -> str:
    """With all its parts, which LLVM otherwise reads by their places."""
    if not _NAME.fullmatch(triple):
        raise RunError(f"{triple!r} is not a triple, such as aarch64-linux-gnu")
    first, *rest = triple.split("-")
    parts = llvmlite().get_triple_parts(f"{triple}-unknown" if not rest else triple)
    if parts.Arch not in ARCHITECTURES or Machine(triple, "", "").architecture != parts.Arch:
        raise RunError(
            f"there is no code for the triple '{triple}'. It must start with one of the "
            f"little-endian architectures {', '.join(ARCHITECTURES)}."
        )
    if parts.Arch in ("arm", "thumb") and not architectures.is_arm_version(first):
        raise RunError(f"the triple '{triple}' has an unknown version of Arm")
    if parts.Env.endswith(("x32", "ilp32")):
        raise RunError(f"there is no code for the narrow pointers of the triple '{triple}'")
    stated = {"Vendor": "unknown", "OS": "none" if "none" in rest else "unknown", "Env": ""}
    for word in rest:
        if word in _UNSTATED:
            continue
        if (role := _role_of(first, word)) is None or stated[role] not in (*_UNSTATED, ""):
            raise RunError(f"the triple '{triple}' has an unknown or a repeated part, '{word}'")
        stated[role] = word
    return "-".join(filter(None, [first, *stated.values()]))


def _role_of(architecture: str, word: str) -> str | None:
    """LLVM knows a part by how it starts, and only a version may follow."""
    parts = llvmlite().get_triple_parts(f"{architecture}-{word}-{word}-{word}")
    for role in ("Vendor", "OS", "Env"):
        known = getattr(parts, role)
        if known != "unknown" and re.fullmatch(rf"({known}|{known.rstrip('x')})[\d.]*", word):
            return role
    return None


@functools.cache
def _named(triple: str, processor: str | None) -> Machine:
    parts = llvmlite().get_triple_parts(triple)
    if (architecture := ARCHITECTURES.get(parts.Arch)) is None:
        raise RunError(f"--cpu knows no processor of {triple}")
    if processor is not None and (processor == "help" or not _NAME.fullmatch(processor)):
        raise RunError(f"{processor!r} is not the name of a processor")
    chosen = architectures.processor_and_features(parts.Arch, parts.SubArch, parts.Env, processor)
    machine = _tried(Machine(triple, *chosen), architecture)
    if missing := architectures.required_by_abi(parts.Arch, parts.OS, parts.Env) - machine.enabled:
        raise RunError(
            f"{triple} passes floats in registers that the processor '{machine.processor}' "
            f"lacks ({', '.join(sorted(missing))}). Choose another triple or processor."
        )
    return machine


def _tried(machine: Machine, architecture: Architecture) -> Machine:
    """In another process, which LLVM may end."""
    program = [sys.executable, "-P", trial.__file__]
    command = [*program, *machine, machine.abi, *architecture.features]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if "not a recognized processor" in answer.stderr:
        raise RunError(
            f"'{machine.processor}' is not a processor of {machine.triple}. "
            f"It takes LLVM's names, such as {architecture.examples}."
        )
    if answer.returncode:
        why = answer.stderr.strip().rpartition("\n")[2] or "it crashes"
        raise RunError(f"LLVM has no code for '{machine.processor}' in {machine.triple}: {why}")
    return _with(machine, answer.stdout.split())


def _with(machine: Machine, implied: Iterable[str]) -> Machine:
    """Names the features that the processor only implies."""
    features = [*(f"+{name}" for name in implied), machine.features]
    return machine._replace(features=",".join(filter(None, features)))
