"""Real models from Hugging Face, each with inputs that suit it."""

import functools
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def _tokens(vocabulary, names, batch, length):
    ids = np.random.default_rng(length).integers(0, vocabulary, (batch, length))
    mask = (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)
    return dict(zip(names, (ids, mask, np.zeros_like(ids)), strict=False))


def _downloaded(repository, file):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def _exported(repository, kind, feeds, dynamic_shapes=None):
    """With dynamo. That takes a minute, so the result is kept on disk."""
    import torch
    import transformers

    versions = f"{torch.__version__}-{transformers.__version__}"
    path = Path(
        tempfile.gettempdir(),
        f"onnx_norm-{os.getuid()}",
        f"{repository.replace('/', '-')}-{versions}.onnx",
    )
    if not path.exists():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        options = {"use_cache": False} if kind.endswith("LM") else {}
        if "Seq2Seq" in kind:  # The exporter fails on T5's fused attention.
            options["attn_implementation"] = "eager"
        model = getattr(transformers, kind).from_pretrained(repository, **options).eval()
        arguments = {name: torch.from_numpy(array) for name, array in feeds.items()}
        program = torch.onnx.export(
            model, kwargs=arguments, dynamo=True, dynamic_shapes=dynamic_shapes, verbose=False
        )
        program.save(partial := path.with_suffix(".partial"), external_data=False)
        partial.replace(path)
    return path


def minilm(file):
    names = ("input_ids", "attention_mask", "token_type_ids")
    return _downloaded("Xenova/all-MiniLM-L6-v2", file), [
        _tokens(30000, names, *shape) for shape in ((1, 128), (2, 9))
    ]


def minilm_after(tool, folder):
    """As one of ONNX Runtime's tools leaves it."""
    source, cases = minilm("onnx/model.onnx")
    path = folder / "model.onnx"
    if tool == "session":
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    elif tool == "optimizer":
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(str(source), "bert", num_heads=12, hidden_size=384).save_model_to_file(
            str(path)
        )
    else:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
        quantizer.process()
        onnx.save(quantizer.model.model, path)
    return path, cases


def kokoro(file):
    return _downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", file)


def resnet():
    cases = [
        {"pixel_values": np.random.default_rng(seed).standard_normal((1, 3, 224, 224), np.float32)}
        for seed in (0, 1)
    ]
    return _exported("microsoft/resnet-50", "AutoModelForImageClassification", cases[0]), cases


def mobilenet(folder):
    """MobileNetV2 at full size, with random weights and the statistics that they give."""
    import torch
    import transformers

    torch.manual_seed(0)
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    configuration = transformers.MobileNetV2Config(num_labels=1000)
    model = transformers.MobileNetV2ForImageClassification(configuration)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    arguments = {"pixel_values": torch.from_numpy(image)}
    model.train()(**arguments)
    program = torch.onnx.export(model.eval(), kwargs=arguments, dynamo=True, verbose=False)
    program.save(path := folder / "mobilenet.onnx", external_data=False)
    return path, [{"pixel_values": image}]


def distilgpt2():
    cases = [_tokens(50000, ("input_ids", "attention_mask"), *shape) for shape in ((2, 8), (1, 5))]
    dynamic = {name: {0: "batch", 1: "sequence"} for name in cases[0]}
    return _exported("distilbert/distilgpt2", "AutoModelForCausalLM", cases[0], dynamic), cases


def t5_small():
    """Its activations come near the end of float16's range, on a real sentence."""
    cases = [_tokens(32000, ("input_ids", "attention_mask"), *shape) for shape in ((2, 8), (1, 12))]
    # "translate English to German: The house is wonderful."
    sentence = np.int64([[13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1]])
    cases.append({"input_ids": sentence, "attention_mask": np.ones_like(sentence)})
    for case in cases:  # The decoder starts with the padding token.
        case["decoder_input_ids"] = np.pad(case["input_ids"][:, :4], ((0, 0), (1, 0)))
    dynamic = {
        name: {0: "batch", 1: "written" if "decoder" in name else "read"} for name in cases[0]
    }
    return _exported("google-t5/t5-small", "AutoModelForSeq2SeqLM", cases[0], dynamic), cases


def piper():
    path = _downloaded(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    phonemes = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]
    return path, [
        # The scales are noise, length and noise of the durations.
        {
            "input": np.int64([ids]),
            "input_lengths": np.int64([len(ids)]),
            "scales": np.float32([0, 1, 0]),
        }
        for ids in (phonemes, phonemes[:4] + phonemes[-1:])
    ]


REAL = {
    "minilm": functools.partial(minilm, "onnx/model.onnx"),
    "minilm_quantized": functools.partial(minilm, "onnx/model_quantized.onnx"),
    "resnet50": resnet,
    "distilgpt2": distilgpt2,
    "piper": piper,
}
