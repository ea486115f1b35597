"""Lowers a small Llama to StableHLO, and calls it on JAX's arrays. It needs the extra `xla`."""

from pathlib import Path

import jax
import jax.numpy as jnp

import onnx_norm

jax.config.update("jax_enable_x64", True)  # The model takes int64.

model = Path(__file__).with_name("llama.onnx")
lowered = onnx_norm.lower(model, to="stablehlo", dims={"batch": 1, "sequence": 8})
device = jax.devices()[0]
llama = device.client.compile_and_load(str(lowered), [device])

tokens = jnp.array([[1, 17, 42, 5, 99, 23, 8, 64]])
[logits] = llama.execute([tokens, jnp.ones_like(tokens)])
print(f"next token {logits[0, -1].argmax()}, logit {logits[0, -1].max():.3f}")
