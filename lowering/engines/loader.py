"""From an image to a function of the model's inputs, and back."""

from __future__ import annotations

import dataclasses

from lowering.common.errors import RunError
from lowering.common.ports import Compiled
from lowering.engines.image import Image
from lowering.engines.iree_code import IreeCode
from lowering.engines.narrowed import Narrowed
from lowering.engines.native_code import NativeCode
from lowering.engines.seeded import Seeded


def loaded(image: Image) -> Compiled:
    """As an engine gives it, so a random state is among its ports."""
    code = NativeCode(image) if image.engine == "native" else IreeCode(image)
    return Narrowed(*image.wide_ports, code) if image.wide_ports else code


def for_callers(compiled: Compiled, threads: int | None) -> Compiled:
    """With its number of threads, and with no random state to supply."""
    if threads and isinstance(compiled, NativeCode):
        compiled.threads = int(threads)
    return Seeded(compiled) if any(port.is_state for port in compiled.inputs) else compiled


def image_of(compiled: Compiled) -> Image:
    if isinstance(compiled, Seeded):
        return image_of(compiled.inner)
    if isinstance(compiled, Narrowed):
        ports = compiled.inputs, compiled.outputs
        return dataclasses.replace(image_of(compiled.inner), wide_ports=ports)
    if isinstance(compiled, NativeCode | IreeCode):
        return compiled.image
    raise RunError(
        "only the engines native and iree can store a model. Prepare it without `engine` and "
        '`to`, or with engine="iree".'
    )
