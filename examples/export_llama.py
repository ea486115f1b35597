"""Export a tiny transformers Llama for onnx-mlir, and lower it to linalg."""

import torch
import transformers

import onnx_norm.torch

config = transformers.LlamaConfig(
    vocab_size=128, hidden_size=32, intermediate_size=64, num_hidden_layers=2, use_cache=False,
    num_attention_heads=4,
)  # fmt: skip
ids = torch.randint(0, 128, (2, 8))
inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

program = onnx_norm.torch.export(
    transformers.LlamaForCausalLM(config).eval(),
    kwargs=inputs,
    f="llama.onnx",
    dynamic_shapes={name: {0: "batch", 1: "sequence"} for name in inputs},
    target="onnx-mlir",
    verify=True,
)
print(program.report)
print(program.verification)
onnx_norm.lower(program).save("llama.linalg.mlir")
