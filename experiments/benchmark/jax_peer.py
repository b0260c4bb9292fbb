"""`jit` of `vmap` of `scan`, with optax."""

import math
import tempfile
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.benchmark.workloads import BETA, LAM, LR, TEST, Workload, pool_and_test, training_rows, training_sets

Array = jax.Array
CARD_BYTES = 16 << 30
ACTIVATIONS = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
}


def initial(workload: Workload, indices: range) -> tuple[Any, Any]:
    """A stack's parameters by torch's default law, and BatchNorm's running statistics.

    NumPy draws them, as XLA takes many seconds to compile its generator for each shape.
    """
    rng = np.random.default_rng([1, indices[0]])

    def uniform(fan_in: int, *shape: int) -> np.ndarray:
        return (2 * rng.random((len(indices), *shape), np.float32) - 1) * fan_in**-0.5

    def full(size: int, value: float) -> np.ndarray:
        return np.full((len(indices), size), value, np.float32)

    dense = [(uniform(a, a, b), uniform(a, b)) for a, b in workload.dense]
    units = [(uniform(9 * a, 3, 3, a, b), full(b, 1), full(b, 0)) for a, b in workload.convolutions]
    return (units, dense), [(full(b, 0), full(b, 1)) for _, b in workload.convolutions]


def losses(workload: Workload, parameters: Any, running: Any, x: Array, y: Array, training: bool) -> tuple[Array, Any]:
    (units, dense), updated, activation = parameters, [], ACTIVATIONS[workload.activation]
    x = x.transpose(0, 2, 3, 1) if units else x
    for (kernel, scale, shift), old in zip(units, running, strict=True):
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        mean, variance = (x.mean((0, 1, 2)), x.var((0, 1, 2))) if training else old
        updated.append((0.9 * old[0] + 0.1 * mean, 0.9 * old[1] + 0.1 * variance))
        x = activation((x - mean) * jax.lax.rsqrt(variance + 1e-5) * scale + shift)
        x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4))
    x = x.reshape(len(x), -1)
    for weight, bias in dense[:-1]:
        x = activation(x @ weight + bias)
    return optax.softmax_cross_entropy_with_integer_labels(x @ dense[-1][0] + dense[-1][1], y), updated


@cache
def trainer(workload: Workload) -> Callable[..., Any]:
    optimizer = optax.adam(LR)

    def objective(parameters: Any, running: Any, x: Array, y: Array) -> tuple[Array, Any]:
        each, running = losses(workload, parameters, running, x, y, training=True)
        return each.mean() + LAM * (each**2).mean() + BETA * each.mean() ** 2, running

    def start(network: Any) -> Any:
        parameters, running = network
        return parameters, running, optimizer.init(parameters)

    def step(state: Any, x: Array, y: Array, rows: Array) -> Any:
        parameters, running, moments = state
        gradients, running = jax.grad(objective, has_aux=True)(parameters, running, x[rows], y[rows])
        updates, moments = optimizer.update(gradients, moments)
        return optax.apply_updates(parameters, updates), running, moments

    def measure(state: Any, x: Array, y: Array, x_test: Array, y_test: Array) -> tuple[Array, Array]:
        train, test = (losses(workload, *state[:2], *split, False)[0] for split in ((x, y), (x_test, y_test)))
        return train.mean(), test

    def scan(network: Any, orders: Array, x: Array, y: Array, *test: Array) -> tuple[Array, Array]:
        state, _ = jax.lax.scan(lambda state, rows: (step(state, x, y, rows), None), start(network), orders)
        return measure(state, x, y, *test)

    if not workload.channels:
        return jax.jit(jax.vmap(scan, (0, 0, 0, 0, None, None)))

    # Inside a scan XLA's convolutions are ten times slower on a CPU, so this loop stays in Python.
    first, advance = jax.jit(jax.vmap(start)), jax.jit(jax.vmap(step), donate_argnums=0)
    last = jax.jit(jax.vmap(measure, (0, 0, 0, None, None)))

    def loop(networks: Any, orders: Array, x: Array, y: Array, *test: Array) -> tuple[Array, Array]:
        state, x, y = first(networks), jnp.asarray(x), jnp.asarray(y)
        for rows in orders.swapaxes(0, 1):
            state = advance(state, x, y, rows)
        return last(state, x, y, *test)

    return loop


def scanned(workload: Workload, indices: range) -> tuple[np.ndarray, np.ndarray]:
    """A stack's training losses and its test losses."""
    train, test = training_sets(workload, indices), pool_and_test(workload)[1]
    # NumPy shuffles several times faster than XLA's sort does on a CPU.
    positions = np.tile(np.arange(workload.n), (len(indices), workload.epochs, 1))
    orders = np.random.default_rng(indices[0]).permuted(positions, axis=2).reshape(len(indices), -1, workload.batch)
    return tuple(map(np.asarray, trainer(workload)(initial(workload, indices), orders.astype(np.int32), *train, *test)))


@partial(jax.jit, static_argnums=0)
def _shuffled_on_card(workload: Workload, keys: Array) -> Array:
    orders = jax.vmap(jax.vmap(lambda key: jax.random.permutation(key, workload.n)))(keys)
    return orders.reshape(len(keys), -1, workload.batch)


def on_card(workload: Workload) -> None:
    """A whole study, whose examples are gathered and shuffled on the card, in as few stacks as fit it."""
    (x, y), test = jax.device_put(pool_and_test(workload))
    each = 4 * (workload.n + TEST) * (x[0].size + 4 * sum(workload.hidden)) + 32 * workload.n * workload.epochs
    stacks = math.ceil(workload.networks * each / CARD_BYTES)
    width = math.ceil(workload.networks / stacks)
    with jax.default_matmul_precision("highest"), tempfile.TemporaryDirectory() as folder:
        for start in range(0, workload.networks, width):
            indices = range(start, start + width)
            rows, keys = (
                training_rows(workload, indices),
                jax.random.split(jax.random.key(start), (width, workload.epochs)),
            )
            orders = _shuffled_on_card(workload, keys)
            np.savez(
                f"{folder}/{start}", *trainer(workload)(initial(workload, indices), orders, x[rows], y[rows], *test)
            )
