"""Linear attention and the gated delta rule: a Loop over time, whose state is a matrix a head."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lowering.common.dtypes import element_type
from onnx_norm.decompositions.microsoft._attention import scaled
from onnx_norm.decompositions.microsoft._requests import Requests
from onnx_norm.decompositions.registry import Site, Uncovered, microsoft, one_of, rank_of
from onnx_norm.rewriter.expr import Expr, Size, loop, op

_RULES = ("linear", "gated", "delta", "gated_delta")


class _Steps(NamedTuple):
    """What the recurrence reads. Each is [time, batch, heads, rows, columns], or broadcasts so."""

    queries: Expr  # A row for each query that shares the head.
    key: Expr  # One row.
    value: Expr  # One row.
    retention: Expr | None  # One column, or one number.
    rate: Expr | None  # One number. With it, what the state already holds is taken off the value.

    def update(self, time: Expr, state: Expr) -> list[Expr]:
        """Returns the next state, and the row that was written to it."""
        key, delta = self.key.at(0, time), self.value.at(0, time)
        if self.retention is not None:
            state *= self.retention.at(0, time)
        if self.rate is not None:
            delta = (delta - key @ state) * self.rate.at(0, time)
        return [state + key.transpose(0, 1, 3, 2) * delta, delta]

    def run(
        self,
        state: Expr,
        *,
        with_deltas: bool = False,
        resume: Callable[[Expr, Expr], Expr] = lambda _, state: state,
    ) -> list[Expr]:
        """Returns the last state, each step's result, and perhaps the row that each step wrote.

        A step starts from `resume(time, state)`.
        """

        def step(time: Expr, state: Expr) -> list[Expr]:
            state, delta = self.update(time, resume(time, state))
            return [state, self.queries.at(0, time) @ state, *([delta] if with_deltas else [])]

        return loop(state.index(self.key.size(0)), [state], step)


@microsoft("LinearAttention", widen=True, fixed={"state_window": 0})
def linear_attention(
    query: Expr,
    key: Expr,
    value: Expr,
    state: Expr | None = None,
    decay: Expr | None = None,
    beta: Expr | None = None,
    *,
    site: Site,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0,
    chunk_size: int = 64,
) -> list[Expr]:
    """Queries and keys may each have fewer heads than values. `chunk_size` only tunes a kernel."""
    decay, beta = _gates_of(update_rule, decay, beta)
    batch, length, heads = query.size(0), query.size(1), kv_num_heads
    size, value_size = query.size(2) // q_num_heads, value.size(2) // heads
    if max(q_num_heads, heads) % min(q_num_heads, heads):
        raise ValueError("neither number of heads divides the other")
    group = max(q_num_heads // heads, 1)

    def by_time(x: Expr, *sizes: Size) -> Expr:
        return x.transpose(1, 0, 2).reshape_to(length, batch, *sizes)

    steps = _Steps(
        _repeated(by_time(query, q_num_heads // group, group, size), heads),
        _repeated(by_time(key, key.size(2) // size, 1, size), heads),
        by_time(value, heads, 1, value_size),
        None if decay is None else op.Exp(by_time(decay, heads, decay.size(2) // heads, 1)),
        None if beta is None else by_time(beta, beta.size(2), 1, 1),
    )
    if state is None:
        state = query.zeros(batch, heads, size, value_size)
    state, y = steps.run(state)
    y = y.reshape_to(length, batch, heads * group * value_size).transpose(1, 0, 2)
    # Without a past or a declaration, the state has the queries' type.
    dtype = element_type(site.node.outputs[-1]) or element_type(site.node.inputs[0])
    return [scaled(y, scale, size), state.cast(dtype or state.dtype)]


@microsoft("GatedDeltaNet", widen=True)
def gated_delta_net(
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    offsets: Expr | None = None,
    decay: Expr | None = None,
    beta: Expr | None = None,
    state: Expr | None = None,
    a_log: Expr | None = None,
    dt_bias: Expr | None = None,
    capture_counts: Expr | None = None,
    is_capturing: Expr | None = None,
    *,
    site: Site,
    update_rule: str = "gated_delta",
    scale: float = 0,
    gate_activation: str = "none",
    gate_lower_bound: float = -5,
    beta_activation: str = "none",
    qk_l2_norm: int = 0,
    state_update_capacity: int = 0,
    chunk_size: int = 64,
) -> list[Expr]:
    """Its state is the transpose of LinearAttention's. `chunk_size` only tunes a kernel."""
    decay, beta = _gates_of(update_rule, decay, beta)
    if key is None or value is None:
        query, key, value = _separated(query, state)
    leading = query.leading_sizes(rank_of(query, "query") - 2)
    key_heads, size, heads, value_size = key.size(-2), key.size(-1), value.size(-2), value.size(-1)
    tokens = leading[0] if len(leading) == 1 else leading[0] * leading[1]
    # Requests of equal length run side by side, and others one after another.
    batch, length = (1, tokens) if offsets is not None else _batch_and_length(leading, state)

    if qk_l2_norm:
        epsilon = 1e-6 if gate_activation in ("sigmoid", "kda") else 1e-12
        query, key = (x / op.Sqrt(op.ReduceSum(x * x, axes=[-1]) + epsilon) for x in (query, key))
    retention = None
    if decay is not None:
        is_by_key = rank_of(decay, "decay") == len(leading) + 2
        decay = decay.reshape_to(tokens, heads, size if is_by_key else 1)
        retention = op.Exp(_log_decay(decay, a_log, dt_bias, gate_activation, gate_lower_bound))
    if one_of("beta_activation", beta_activation, ("none", "sigmoid")) == "sigmoid":
        beta = None if beta is None else op.Sigmoid(beta)

    def by_time(x: Expr, *sizes: Size) -> Expr:
        return x.reshape_to(batch, length, *sizes).transpose(1, 0, 2, 3, 4)

    def by_token(x: Expr) -> Expr:
        x = x.reshape_to(length, batch, heads, value_size).transpose(1, 0, 2, 3)
        return x.reshape_to(tokens, heads, value_size)

    steps = _Steps(
        _repeated(by_time(query, key_heads, 1, size), heads),
        _repeated(by_time(key, key_heads, 1, size), heads),
        by_time(value, heads, 1, value_size),
        None if retention is None else by_time(retention, heads, retention.size(2), 1),
        None if beta is None else by_time(beta, heads, 1, 1),
    )
    count = batch if offsets is None else offsets.size(0) - 1
    state = key.zeros(count, heads, size, value_size) if state is None else _flipped(state)
    captures = capture_counts is not None and site.needs(2)
    if offsets is None:
        requests = Requests.of_equal_length(query, batch, length)
        state, y, *deltas = steps.run(state, with_deltas=captures)
    else:
        requests = Requests.between(offsets, tokens)
        state, y, *deltas = _run_each(steps, state, requests, with_deltas=captures)
    y = scaled(by_token(y), scale, size).reshape_to(*leading, heads, value_size)
    if capture_counts is None or not captures:
        return [y, _flipped(state), y.zeros(count, 0)]

    if is_capturing is not None:
        capture_counts = op.Where(is_capturing.eq(0), 0, capture_counts)
    if retention is None:
        retention = y.zeros(tokens, heads, 1) + 1
    factors = retention, key.reshape_to(tokens, key_heads, size), by_token(*deltas)
    parts = (requests.captured(x, capture_counts, state_update_capacity) for x in factors)
    return [y, _flipped(state), op.Concat(*(op.Flatten(x, axis=1) for x in parts), axis=1)]


@microsoft("LinearAttentionGate", widen=True)
def linear_attention_gate(
    a: Expr, dt_bias: Expr, decay_scale: Expr, b: Expr | None = None
) -> list[Expr | None]:
    decay = decay_scale.reshape(-1) * op.Softplus(a + dt_bias.reshape(-1))
    return [decay, None if b is None else op.Sigmoid(b)]


def _run_each(steps: _Steps, states: Expr, requests: Requests, *, with_deltas: bool) -> list[Expr]:
    """As `_Steps.run`, for requests that each have their own state and their own span of time.

    One pass stacks a result for each token, and a second a last state for each request. To do both
    at once would take shapes that depend on data, or a copy of every state for each token.
    """
    tokens = steps.key.size(0)
    owners = requests.owners(tokens)
    is_first = op.Gather(requests.starts, owners).eq(owners.arange(tokens))

    def initial(request: Expr) -> Expr:
        return states.at(0, request).unsqueeze(0)

    def resume(time: Expr, state: Expr) -> Expr:
        return op.Where(is_first.at(0, time), initial(owners.at(0, time)), state)

    def last_state(request: Expr) -> list[Expr]:
        first, count = requests.starts.at(0, request), requests.lengths.at(0, request)
        return loop(count, [initial(request)], lambda n, state: steps.update(first + n, state)[:1])

    _, *stacked = steps.run(states.slice(0, 0, 1), with_deltas=with_deltas, resume=resume)
    [last] = loop(states.index(states.size(0)), [], last_state)
    return [last.reshape_like(states), *stacked]


def _gates_of(rule: str, decay: Expr | None, beta: Expr | None) -> tuple[Expr | None, Expr | None]:
    """Returns the gates that the rule reads, and None for the others."""
    parts = one_of("update_rule", rule, _RULES).split("_")
    if ("gated" in parts and decay is None) or ("delta" in parts and beta is None):
        raise ValueError(f"update_rule = '{rule}' lacks its decay or its beta")
    return decay if "gated" in parts else None, beta if "delta" in parts else None


def _log_decay(
    x: Expr, a_log: Expr | None, bias: Expr | None, activation: str, lower_bound: float
) -> Expr:
    one_of("gate_activation", activation, ("none", "softplus", "qwen", "sigmoid", "kda"))
    if activation == "none":
        return x
    if a_log is None or bias is None:
        raise ValueError(f"gate_activation = '{activation}' lacks its a_log or its dt_bias")
    x, rates = x + bias.reshape(x.size(1), -1), op.Exp(a_log).unsqueeze(1)
    if activation in ("softplus", "qwen"):
        return -rates * op.Softplus(x)
    return lower_bound * op.Sigmoid(rates * x)


def _separated(packed: Expr, state: Expr | None) -> list[Expr]:
    """Returns the queries, keys and values, by head. Only the state tells their sizes."""
    if state is None:
        raise Uncovered("packed queries, keys and values without initial_state")
    leading = packed.leading_sizes(rank_of(packed, "query") - 1)
    heads, value_size, size = state.size(1), state.size(2), state.size(3)
    width = (packed.size(-1) - heads * value_size) // 2
    return [
        packed.slice(-1, 0, width).reshape_to(*leading, width // size, size),
        packed.slice(-1, width, 2 * width).reshape_to(*leading, width // size, size),
        packed.slice(-1, 2 * width, packed.size(-1)).reshape_to(*leading, heads, value_size),
    ]


def _batch_and_length(leading: list[Size], state: Expr | None) -> tuple[Size, Size]:
    if len(leading) == 2:
        return leading[0], leading[1]
    if state is None:
        raise ValueError("neither cu_seqlens nor initial_state gives the batch's size")
    return state.size(0), leading[0] // state.size(0)


def _repeated(x: Expr, heads: Size) -> Expr:
    """Repeats each head, along axis 2, until there are so many."""
    if x.size(2) == heads:
        return x
    return op.Gather(x, x.arange(heads) // (heads // x.size(2)), axis=2)


def _flipped(state: Expr) -> Expr:
    return state.transpose(0, 1, 3, 2)
