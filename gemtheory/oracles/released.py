"""Networks whose weights are released with noise: θ̂ = train(D, seed) + noise·ξ, with ξ standard normal.

Exact weights all but identify their training set, which would make B zero. With noise, the posterior of (D, seed)
given θ̂ is their prior times exp(−‖θ̂ − train(D, seed)‖² / 2 noise²), and B is the variance of Ω(D,θ̂) under it.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gemtheory.errors import InputError
from gemtheory.oracles.base import Simulation
from gemtheory.oracles.small_network import BulkLearner, SmallNetwork


@dataclass(frozen=True, kw_only=True, eq=False)
class Released(Simulation):
    """What `PoolNetworks` and `FreshNetworks` share. An example is its inputs, then its target."""

    noise: float
    learner: BulkLearner = field(default_factory=SmallNetwork)
    initialisations: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.noise < math.inf or self.initialisations < 1:
            raise InputError("released weights need noise above 0, and at least one initialisation")

    def losses_of(self, fitted: np.ndarray, examples: np.ndarray) -> np.ndarray:
        examples = np.broadcast_to(examples, (len(fitted), *examples.shape[1:]))
        return self.learner.losses(fitted, examples[..., :-1], examples[..., -1])

    def _trained(self, train: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        weights = np.asarray(self.learner.train(train[..., :-1], train[..., -1], seeds), float)
        if weights.ndim != 2 or len(weights) != len(train):
            raise InputError(f"the learner must give one row of weights for each training set, not {weights.shape}")
        if not np.isfinite(weights).all():
            raise InputError("the learner diverged, so its weights have no posterior; lower its learning rate")
        return weights

    def _seeds(self, rng: np.random.Generator, runs: int, orders: int) -> np.ndarray:
        return rng.integers(self.initialisations, size=runs // orders).repeat(orders)

    def _released(self, rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
        return weights + self.noise * rng.standard_normal(weights.shape)


def as_examples(pair: Any, name: str) -> np.ndarray:
    """Rows of inputs and then a target, from (x, y)."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a pair (x, y), not {type(pair).__name__}")
    x, y = (np.asarray(part) for part in pair)
    if y.ndim != 1 or not y.size or x.shape[:1] != y.shape or not {x.dtype.kind, y.dtype.kind} <= set("biuf"):
        raise InputError(f"{name} needs a row of numbers in x for each number in y, but has {x.shape} and {y.shape}")
    examples = np.column_stack([x.reshape(len(y), -1), y]).astype(float)
    if not np.isfinite(examples).all():
        raise InputError(f"{name} holds NaN or infinite values")
    return examples
