"""Lowers a small Llama to StableHLO, and calls it from JAX at two sizes. Needs the extra `xla`."""

import dataclasses
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

import onnx_norm

jax.config.update("jax_enable_x64", True)  # The model takes int64.

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "llama.mlirbc")
    onnx_norm.lower(Path(__file__).with_name("llama.onnx"), to="stablehlo").save(path)
    artifact = path.read_bytes()


def signature(tokens, mask):
    """Has the model's types and shapes. Its exported module is replaced with the model's."""
    return jnp.zeros((*tokens.shape, 128), jnp.float32)


ids = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, sequence"), jnp.int64)
exported = jax.export.export(jax.jit(signature, keep_unused=True))(ids, ids)
llama = dataclasses.replace(exported, mlir_module_serialized=artifact)


@jax.jit
def last_logits(tokens):
    return llama.call(tokens, jnp.ones_like(tokens))[0, -1]


for prompt in ([1, 17, 42, 5, 99, 23, 8, 64], [1, 17, 42]):
    logits = last_logits(jnp.array([prompt]))
    print(f"next token {logits.argmax()}, logit {logits.max():.3f}")
