"""Greedy decoding with a KV cache: `python examples/decode.py FOLDER "A prompt"`.

The folder has an export of SmolLM2-135M. docs/decoders.md shows how to make one.
"""

import itertools
import sys
from pathlib import Path

import numpy as np

import onnx_norm.backend


def greedy(model, prompt, heads, head_size, **other_inputs):
    """Yields the tokens that follow the prompt's."""
    empty = np.zeros((1, heads, 0, head_size), np.float32)
    cache = {name: empty for name in model.input_names if name.startswith("past_key_values")}
    past, new = 0, prompt
    while True:
        feeds = cache | other_inputs | {
            "input_ids": np.int64([new]),
            "attention_mask": np.ones((1, past + len(new)), np.int64),
            "position_ids": np.int64([range(past, past + len(new))]),
            "use_cache_branch": np.array([past > 0]),
        }  # fmt: skip
        outputs = model.run({name: feeds[name] for name in model.input_names})
        for name in cache:
            if past == 0 or "encoder" not in name:  # Only the first step computes an encoder's.
                cache[name] = outputs[name.replace("past_key_values", "present")]
        past, new = past + len(new), [int(outputs["logits"][0, -1].argmax())]
        yield new[0]


if __name__ == "__main__":
    from tokenizers import Tokenizer

    folder, text = Path(sys.argv[1]), sys.argv[2]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = onnx_norm.backend.prepare(folder / "model.onnx")
    tokens = greedy(model, tokenizer.encode(text).ids, heads=3, head_size=64)
    print(text + tokenizer.decode(list(itertools.islice(tokens, 12))))
