"""The cases that are a few lines of JAX, with the whole step under one `jit`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from cases import MOMENTUM, RATE, Case

if TYPE_CHECKING:
    from collections.abc import Callable

    from cases import Step


class JaxLayers:
    """Takes each parameter from `take`, by its shape and, unless it is random, its first value."""

    relu, add = staticmethod(jax.nn.relu), staticmethod(jnp.add)

    def __init__(self, take: Callable[..., Any]) -> None:
        self._take = take

    def fc(self, x: Any, dim_in: int, dim_out: int) -> Any:
        return x @ self._take(dim_in, dim_out) + self._take(dim_out, value=0)

    fc_each = fc

    def gelu(self, x: Any) -> Any:
        return jax.nn.gelu(x, approximate=False)

    def layer_norm(self, x: Any, width: int) -> Any:
        x = jax.nn.standardize(x, epsilon=1e-5)
        return x * self._take(width, value=1) + self._take(width, value=0)

    def own_operator(self, x: Any) -> Any:
        y = x + jnp.sin(x) ** 2
        return y * jax.lax.rsqrt((y * y).mean(-1, keepdims=True) + 1e-5)

    def rows(self, x: Any, width: int) -> Any:
        return x.reshape(-1, width)

    def embedding(self, ids: Any, rows: int, width: int) -> Any:
        return self._take(rows, width)[ids]

    def add_positions(self, x: Any, limit: int, width: int) -> Any:
        return x + self._take(limit, width)[: x.shape[1]]

    def attention(self, qkv: Any, width: int, heads: int, causal: bool) -> Any:
        q, k, v = jnp.split(qkv.reshape(*qkv.shape[:2], 3 * heads, -1), 3, axis=2)
        return jax.nn.dot_product_attention(q, k, v, is_causal=causal).reshape(*qkv.shape[:2], -1)

    def rnn(self, x: Any, dim_in: int, units: int) -> Any:
        x, w, b = self.fc(x, dim_in, units), self._take(units, units), self._take(units, value=0)

        def cell(state: Any, given: Any) -> tuple[Any, Any]:
            state = jnp.tanh(given + state @ w + b)
            return state, state

        return jax.lax.scan(cell, jnp.zeros_like(x[0]), x)[1]


def forward(case: Case, take: Callable[..., Any], data: Any) -> Any:
    assert case.architecture and case.in_jax, f"{case.title} is not written in JAX."
    return case.architecture(JaxLayers(take), data)


def build(case: Case) -> list[Any]:
    """The parameters, in the order that the net takes them."""
    random, parameters = np.random.default_rng(0), []

    def make(*shape: int, value: float | None = None) -> Any:
        drawn = random.normal(0, shape[0] ** -0.5, shape) if value is None else value
        parameters.append(np.full(shape, drawn, np.float32))
        return jnp.zeros(shape)

    jax.eval_shape(lambda data: forward(case, make, data), case.batches()[0]["data"])
    return [jnp.array(each) for each in parameters]


def updated(update: str | None, count: Any, grad: Any, w: Any, *moments: Any) -> tuple[Any, ...]:
    if update == "sgd":
        return (w - RATE * grad,)
    if update == "momentum":
        velocity = MOMENTUM * moments[0] + grad
        return w - RATE * velocity, velocity
    mean, square = 0.9 * moments[0] + 0.1 * grad, 0.999 * moments[1] + 0.001 * grad * grad
    rate = RATE * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    return w - rate * mean / (jnp.sqrt(square) + 1e-8), mean, square


def stepper(parameters: list[Any], case: Case) -> Step:
    (batch,) = case.batches()

    def logits(parameters: list[Any], data: Any) -> Any:
        remaining = iter(parameters)
        return forward(case, lambda *shape, value=None: next(remaining), data)

    if not case.update:
        infer = jax.jit(logits)
        return lambda: np.asarray(infer(parameters, batch["data"]))

    def loss_of(parameters: list[Any], data: Any, label: Any) -> Any:
        scores = jax.nn.log_softmax(logits(parameters, data))
        return -jnp.take_along_axis(scores, label[:, None], 1).mean()

    def train(state: Any, data: Any, label: Any) -> Any:
        count, slots = state[0] + 1, state[1]
        loss, grads = jax.value_and_grad(loss_of)([each[0] for each in slots], data, label)
        pairs = zip(grads, slots, strict=True)
        return (count, [updated(case.update, count, grad, *each) for grad, each in pairs]), loss

    moments = range({"sgd": 0, "momentum": 1, "adam": 2}[case.update])
    state = jnp.zeros(()), [(w, *(jnp.zeros_like(w) for _ in moments)) for w in parameters]
    compiled = jax.jit(train, donate_argnums=0)

    def step() -> float:
        nonlocal state
        state, loss = compiled(state, batch["data"], batch["label"])
        return float(loss)

    return step
