"""ONNX Runtime's providers."""

from __future__ import annotations

import dataclasses
import functools
import importlib.metadata
import importlib.util
from pathlib import Path
from typing import Any

import onnxruntime

from onnx_norm.runtimes.programs import LoadedProgram, ProgramError, in_onnx_runtime, in_session

_PLUGIN = "onnxruntime_ep_webgpu"


class OnnxRuntime:
    def describe(self) -> str:
        return f"ONNX Runtime {onnxruntime.__version__}, CPU provider, optimizations off"

    def load(self, model: Path) -> LoadedProgram:
        return in_onnx_runtime(model, threads=1)


class WebGpu:
    """One model's kernels can spoil another's results, so load one model in a process."""

    def describe(self) -> str:
        _devices()
        plugin = importlib.metadata.version(_PLUGIN)
        return f"ONNX Runtime {onnxruntime.__version__}, WebGPU provider {plugin}, default options"

    def load(self, model: Path) -> LoadedProgram:
        program, on_cpu = self.placed(model, onnxruntime.SessionOptions())
        return dataclasses.replace(program, on_cpu=tuple(node.op_type for node in on_cpu))

    @staticmethod
    def placed(model: Path, options: Any) -> tuple[LoadedProgram, list[Any]]:
        """The program, and the nodes that fall back to the CPU."""
        options.add_provider_for_devices(_devices()[:1], {})
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        program, session = in_session("ONNX Runtime's WebGPU provider", model, options, None)
        parts = session.get_provider_graph_assignment_info()
        return program, [n for p in parts if p.ep_name.startswith("CPU") for n in p.get_nodes()]


@functools.cache
def _devices() -> list[Any]:
    if importlib.util.find_spec(_PLUGIN) is None:
        raise ProgramError("it is not installed. Install the extra 'webgpu'")
    plugin = importlib.import_module(_PLUGIN)
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    found = [each for each in onnxruntime.get_ep_devices() if each.ep_name == plugin.get_ep_name()]
    if not found:
        raise ProgramError("it finds no GPU. See docs/targets.md for a software driver")
    return found
