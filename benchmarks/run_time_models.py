"""The models of `benchmarks.run_time`. Each is made once, and kept in FOLDER with its inputs.

`python -m benchmarks.run_time_models FOLDER` makes them all. That needs the extra `models`.
"""

from __future__ import annotations

import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.lower import llama
from tests import real
from tests.real_decoders import DECODERS, InOnnxRuntime

Feeds = dict[str, np.ndarray]
# Takes a scratch folder, and gives a model and its inputs.
Maker = Callable[[Path], tuple[onnx.ModelProto, Feeds]]


class Row(NamedTuple):
    title: str
    # Takes FOLDER, and gives the paths of a model and of its inputs.
    files: Callable[[Path], tuple[Path, Path]]
    is_static: bool = True
    is_int8: bool = False


def _normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _loaded(path: Path, cases: list[Feeds]) -> tuple[onnx.ModelProto, Feeds]:
    return onnx.load(path), cases[0]


def _llama(scratch: Path, length: int = 128) -> tuple[onnx.ModelProto, Feeds]:
    return onnx.load(llama(scratch, 4, 512)), {"input": _normal(1, length, 512)}


def _llama_int8(scratch: Path) -> tuple[onnx.ModelProto, Feeds]:
    from onnxruntime.quantization import quantize_dynamic

    model, feeds = _llama(scratch)
    quantize_dynamic(model, path := scratch / "int8.onnx")
    return onnx.load(path), feeds


def _mobilenet_int8(scratch: Path) -> tuple[onnx.ModelProto, Feeds]:
    from onnxruntime import quantization

    source, cases = real.mobilenet(scratch)
    remaining = iter(cases)

    class Images(quantization.CalibrationDataReader):
        def get_next(self) -> Feeds | None:
            return next(remaining, None)

    quantization.quantize_static(
        source,
        path := scratch / "int8.onnx",
        Images(),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    return _loaded(path, cases)


def _assembled(
    nodes: list[onnx.NodeProto], weights: Feeds, x: np.ndarray, result_shape: list[int]
) -> tuple[onnx.ModelProto, Feeds]:
    """From the input `x` to the last node's result."""
    port = functools.partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    graph = helper.make_graph(
        nodes,
        "main",
        [port("x", shape=x.shape)],
        [port(nodes[-1].output[0], shape=result_shape)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 20)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), {"x": x}


def _grouped(_: Path) -> tuple[onnx.ModelProto, Feeds]:
    """Two of ResNeXt's blocks at each of 56, 28 and 14 pixels: 32 groups of 4, 8 and 16."""
    nodes: list[onnx.NodeProto] = []
    weights: Feeds = {}

    def node(op: str, *operands: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, operands, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(
        x: str, read: int, written: int, size: int = 1, stride: int = 1, group: int = 1
    ) -> str:
        seed, depth = len(nodes), read // group
        kernel = _normal(written, depth, size, size, seed=seed) / (depth * size * size) ** 0.5
        weights.update({f"w{seed}": kernel, f"b{seed}": _normal(written, seed=seed) / 10})
        window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return node("Conv", x, f"w{seed}", f"b{seed}", group=group, **window)

    x, channels = "x", 256
    for width, stride in ((128, 1), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        y = node("Relu", conv(x, channels, width))
        y = node("Relu", conv(y, width, width, 3, stride, group=32))
        shortcut = x if stride == 1 else conv(x, channels, 2 * width, stride=stride)
        x, channels = node("Relu", node("Add", conv(y, width, 2 * width), shortcut)), 2 * width
    return _assembled(nodes, weights, _normal(1, 256, 56, 56), [1, channels, 14, 14])


def _lstm(_: Path) -> tuple[onnx.ModelProto, Feeds]:
    shapes = {"w": (1, 1024, 256), "r": (1, 1024, 256), "b": (1, 2048)}
    weights = {name: _normal(*shapes[name], seed=i) / 16 for i, name in enumerate(shapes, 1)}
    node = helper.make_node("LSTM", ["x", *weights], ["y"], hidden_size=256)
    return _assembled([node], weights, _normal(128, 1, 256), [128, 1, 1, 256])


def _decoder_feeds(path: Path, past: int, length: int) -> Feeds:
    """The cache is the one that `past` tokens leave."""
    session = InOnnxRuntime(path)
    ids = np.random.default_rng(0).integers(0, 49152, (1, past + length))
    caches = [name for name in session.input_names if name.startswith("past_key_values")]

    def step(start: int, end: int, cache: Feeds) -> Feeds:
        known = cache | {
            "input_ids": ids[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        return {name: known[name] for name in session.input_names}

    cache = dict.fromkeys(caches, np.zeros((1, 3, 0, 64), np.float32))
    if past:
        results = session.run(step(0, past, cache))
        cache = {name: results[name.replace("past_key_values", "present")] for name in caches}
    return step(past, past + length, cache)


def _kept(folder: Path, name: str, make: Callable[[Path], Feeds]) -> Path:
    """The path of the inputs. They arrive last and whole, so an interrupted run starts again."""
    path = folder / "run_time" / f"{name}.npz"
    if not path.exists():
        print(f"Making {name}", file=sys.stderr, flush=True)
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            np.savez(partial := Path(scratch, path.name), **make(Path(scratch)))
            partial.replace(path)
    return path


def _made(name: str, maker: Maker) -> Callable[[Path], tuple[Path, Path]]:
    def files(folder: Path) -> tuple[Path, Path]:
        path = folder / "run_time" / f"{name}.onnx"

        def make(scratch: Path) -> Feeds:
            model, feeds = maker(scratch)
            onnx.save(model, path)
            return feeds

        return path, _kept(folder, name, make)

    return files


def _exported(
    name: str, file: str, feeds: Callable[[Path], Feeds]
) -> Callable[[Path], tuple[Path, Path]]:
    def files(folder: Path) -> tuple[Path, Path]:
        if not (path := folder / file).exists():
            raise SystemExit(f"{path} is missing. Run: .ci/export-decoders {folder}")
        return path, _kept(folder, name, lambda _: feeds(path))

    return files


def _smol(title: str, decoder: str, past: int, length: int) -> Row:
    feeds = functools.partial(_decoder_feeds, past=past, length=length)
    files = _exported(f"{decoder}_{past}_{length}", DECODERS[decoder], feeds)
    return Row(title, files, is_static=False)


_LLAMA = _made("llama", _llama)
_MINILM = _made("minilm", lambda _: _loaded(*real.REAL["minilm"]()))

ROWS = {
    "llama": Row("Llama, 128 tokens", _LLAMA),
    "llama_dynamic": Row("Llama, dynamic", _LLAMA, is_static=False),
    "llama_token": Row("Llama, a token", _made("llama_token", functools.partial(_llama, length=1))),
    "llama_int8": Row("Llama, int8", _made("llama_int8", _llama_int8), is_int8=True),
    "resnet": Row("ResNet-50", _made("resnet", lambda _: _loaded(*real.resnet()))),
    "mobilenet": Row("MobileNetV2", _made("mobilenet", lambda at: _loaded(*real.mobilenet(at)))),
    "mobilenet_int8": Row(
        "MobileNetV2, int8 QDQ", _made("mobilenet_int8", _mobilenet_int8), is_int8=True
    ),
    "grouped": Row("Grouped convolutions", _made("grouped", _grouped)),
    "lstm": Row("LSTM", _made("lstm", _lstm)),
    "minilm": Row("MiniLM", _MINILM),
    "minilm_dynamic": Row("MiniLM, dynamic", _MINILM, is_static=False),
    "minilm_int8": Row(
        "MiniLM, int8",
        _made("minilm_int8", lambda _: _loaded(*real.REAL["minilm_quantized"]())),
        is_int8=True,
    ),
    "whisper": Row(
        "whisper-tiny's encoder",
        _exported(
            "whisper",
            "whisper/encoder_model.onnx",
            lambda _: {"input_features": _normal(1, 80, 3000)},
        ),
    ),
    "smol_token": _smol("SmolLM2-135M, a token", "smol_optimum", 32, 1),
    "smol_late": _smol("SmolLM2-135M, a token after 1,000", "smol_optimum", 1000, 1),
    "smol_prompt": _smol("SmolLM2-135M, 1,020 tokens", "smol_optimum", 0, 1020),
    "smol4_token": _smol("SmolLM2-135M in 4 bits, a token", "smol_genai", 32, 1),
    "smol4_late": _smol("SmolLM2-135M in 4 bits, a token after 1,000", "smol_genai", 1000, 1),
    "smol4_prompt": _smol("SmolLM2-135M in 4 bits, 1,020 tokens", "smol_genai", 0, 1020),
}


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    for row in ROWS.values():
        row.files(Path(sys.argv[1]))
