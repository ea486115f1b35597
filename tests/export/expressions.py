"""Small torch expressions, each to be tried in every element type or pair of types."""

import contextlib
import itertools

TYPES = {
    "bool": "bool", "u8": "uint8", "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64",
    "f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64",
}  # fmt: skip

# Of `x` and `y`, both [3, 4], the mask `m` and the int32 indices `i`.
OF_ONE_TYPE = [
    "x ** 2", "x ** 3", "x ** 0", "x ** 2.0", "x.abs() ** 0.5", "x ** -1.0", "2 ** y", "2.5 ** y", "x.square()",
    "x.sum()", "x.sum(1)", "x.sum(1, dtype=torch.float32)", "x.sum(dtype=torch.float16)", "x.sum(0, dtype=torch.int32)",
    "x.mean()", "x.mean(1)", "x.mean(dtype=torch.float32)", "x.mean(1, dtype=torch.float64)",
    "x.mean(0, dtype=torch.float32)", "x.sum((0, 1), keepdim=True)", "x.float().mean(1).to(x.dtype)", "(x > 1).sum(1)",
    "x.argsort(1)", "torch.where(x > 1, 1, 0)", "x.clamp(y, y + 1)", "x.gather(0, i[:, None].long())", "(-2.0) ** y.round()", "x.split(3, 1)[1]",
    "y.prod()", "y.prod(1)", "y.prod(1, dtype=torch.float32)", "x.amax(1)", "x.amin(0)", "x.max()", "x.min()", "x.max(1)", "x.min(0)",
    "x.argmax(1)", "x.argmin()", "x.any()", "x.all(1)", "x.any(0, keepdim=True)", "x.count_nonzero(1)", "x.logsumexp(1)", "x.var(1)",
    "x.cumsum(1)", "x.cumsum(0, dtype=torch.float32)", "x.cumsum(1, dtype=torch.int32)",
    "x > 2", "x <= 2.5", "x == 1", "x != 0", "x < 300", "x >= -1",
    "x.clamp(1, 5)", "x.clamp(min=1)", "x.clamp(max=2.5)", "x.clamp(0.5, 2.5)", "x.clamp(0, 1).clamp(2, 3)",
    "x.clamp(-3, -1).relu()", "x.clamp_min(2)", "x.clamp_max(1.5)", "x.relu()",
    "torch.where(m, x, 2)", "torch.where(m, 0.5, x)", "x.masked_fill(m, 1)", "x.masked_fill(m, 2.5)", "x.masked_fill(m, y[0, 0])",
    "x.triu()", "x.tril(-1)", "F.pad(x, (1, 2))", "F.pad(x, (1, -1), value=1)", "F.pad(x[None], (2, 1), 'reflect')",
    "F.pad(x[None], (2, 1), 'replicate')", "x.sort()", "x.sort(0, descending=True).values", "x.topk(2).values",
    "x @ y.T", "x[0] @ y[1]", "x[i]", "x[:, i]", "x.index_select(1, i)", "x[i, i]", "x.index_put((i[:2],), y[:2])",
    "F.embedding(i, x)", "-x", "x.abs()", "x / 2", "x // 2", "x % 3", "x * 2.5", "x + 1", "1 - x", "x.abs().sqrt()", "x.cos()", "F.gelu(x)",
]  # fmt: skip
OF_TWO_TYPES = [
    "x.abs() ** y", "x ** y[0, 2]", "x < y", "x == y", "x.clamp(min=y)", "torch.maximum(x, y)", "torch.where(m, x, y)",
    "torch.cat([x, y])", "torch.stack([x, y], 1)",
]  # fmt: skip


def _operands(first, second):
    """Sums overflow 8 bits, means are not whole, and there are ties and negative values."""
    import torch

    first, second = (getattr(torch, TYPES[name]) for name in (first, second))
    x = torch.tensor([[3, -2, 0, 100], [101, 1, 1, -7], [5, 120, 2, 1]], dtype=torch.float64)
    y = torch.tensor([[2, 3, 1, 2], [1, 2, 3, 1], [3, 1, 2, 2]], dtype=torch.float64)
    if first.is_floating_point:
        x = x / 8 + (x != 0) * 0.3
    if second.is_floating_point:
        y = y - 0.5 * (y > 1)
    x = x.to(first) if first.is_floating_point else x.long().to(first)
    y = y > 1 if second == torch.bool else y.to(second)
    return {
        "x": x,
        "y": y,
        "m": torch.arange(12).reshape(3, 4) % 3 == 0,
        "i": torch.tensor([2, 0, 1]).int(),
    }


def cases(text):
    """By name, those that PyTorch can run: the expression and its operands."""
    found, pairs = {}, [(name, name) for name in TYPES]
    if text in OF_TWO_TYPES:  # Powers get every pair, and the others every third.
        pairs = list(itertools.product(TYPES, repeat=2))[:: 1 if "**" in text else 3]
    for pair in pairs:
        with contextlib.suppress(RuntimeError):
            evaluate(text, operands := _operands(*pair))
            found[f"{text} [{', '.join(pair) if text in OF_TWO_TYPES else pair[0]}]"] = (
                text,
                operands,
            )
    return found


def evaluate(text, operands):
    """The results; and each once more, read by further operators, as in the middle of a graph."""
    import torch

    def once():
        result = eval(compiled, {"torch": torch, "F": torch.nn.functional}, operands)
        return list(result) if isinstance(result, tuple) else [result]

    compiled = compile(text, "<expression>", "eval")
    return [*once(), *(torch.stack([y, y]).double() * 2 for y in once())]
