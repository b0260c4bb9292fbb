"""`jit` of `vmap` of `scan`, with optax."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.benchmark.workloads import BETA, LAM, LR, Workload, draw

Array = jax.Array


def uniform(key: Array, shape: tuple[int, ...], fan_in: int) -> Array:
    """torch's default law."""
    return jax.random.uniform(key, shape, minval=-1, maxval=1) / np.sqrt(fan_in)


def initial(workload: Workload, key: Array) -> tuple[Any, Any]:
    """Parameters, and BatchNorm's running statistics."""
    keys = iter(jax.random.split(key, 16))
    dense = [(uniform(next(keys), (a, b), a), uniform(next(keys), (b,), a)) for a, b in pairwise(workload.sizes or (1568, 10))]
    channels = [] if workload.sizes else [(1, 16), (16, 32)]
    units = [(uniform(next(keys), (3, 3, a, b), 9 * a), jnp.ones(b), jnp.zeros(b)) for a, b in channels]
    return (units, dense), [(jnp.zeros(b), jnp.ones(b)) for _, b in channels]


def losses(parameters: Any, running: Any, x: Array, y: Array, training: bool) -> tuple[Array, Any]:
    (units, dense), updated = parameters, []
    x = x.transpose(0, 2, 3, 1) if units else x
    for (kernel, scale, shift), old in zip(units, running, strict=True):
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        mean, variance = (x.mean((0, 1, 2)), x.var((0, 1, 2))) if training else old
        updated.append((0.9 * old[0] + 0.1 * mean, 0.9 * old[1] + 0.1 * variance))
        x = jax.nn.relu((x - mean) * jax.lax.rsqrt(variance + 1e-5) * scale + shift)
        x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4))
    x = x.reshape(len(x), -1)
    for weight, bias in dense[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return optax.softmax_cross_entropy_with_integer_labels(x @ dense[-1][0] + dense[-1][1], y), updated


@cache
def trainer(workload: Workload) -> Callable[..., Any]:
    optimizer = optax.adam(LR)

    def objective(parameters: Any, running: Any, x: Array, y: Array) -> tuple[Array, Any]:
        each, running = losses(parameters, running, x, y, training=True)
        return each.mean() + LAM * (each**2).mean() + BETA * each.mean() ** 2, running

    def one(seed: Array, orders: Array, x: Array, y: Array, x_test: Array, y_test: Array) -> tuple[Array, Array]:
        def step(carry: Any, rows: Array) -> tuple[Any, None]:
            parameters, running, moments = carry
            gradients, running = jax.grad(objective, has_aux=True)(parameters, running, x[rows], y[rows])
            updates, moments = optimizer.update(gradients, moments)
            return (optax.apply_updates(parameters, updates), running, moments), None

        parameters, running = initial(workload, jax.random.key(seed))
        (parameters, running, _), _ = jax.lax.scan(step, (parameters, running, optimizer.init(parameters)), orders)
        return losses(parameters, running, x, y, False)[0].mean(), losses(parameters, running, x_test, y_test, False)[0]

    test_axis = 0 if workload.on_spirals else None
    return jax.jit(jax.vmap(one, (0, 0, 0, 0, test_axis, test_axis)))


def scanned(workload: Workload, scratch: Path, indices: range) -> tuple[np.ndarray, np.ndarray]:
    train, test = draw(workload, scratch, indices)
    # NumPy shuffles several times faster than XLA's sort does on a CPU.
    positions = np.tile(np.arange(workload.n), (len(indices), workload.epochs, 1))
    orders = np.random.default_rng(indices[0]).permuted(positions, axis=2).reshape(len(indices), -1, workload.batch)
    return tuple(map(np.asarray, trainer(workload)(np.array(indices), orders.astype(np.int32), *train, *test)))
