"""Estimating a Gaussian's mean under squared loss."""

import math
from dataclasses import dataclass

import numpy as np

from gemtheory.errors import InputError
from gemtheory.oracles.base import Exact, Oracle


@dataclass(frozen=True, kw_only=True)
class GaussianMean(Oracle):
    """Training z ~ N(μ, σ²), test z ~ N(μ + shift, σ²), loss (z − θ)², and θ̂ = shrinkage·z̄ + noise.

    μ is `mu` and σ is `sigma`.

    The noise stands for a network's seed: `seed_noise` is the deviation of a part drawn once for each seed, and
    `order_noise` of a part drawn for each run.
    """

    sigma: float = 1.0
    mu: float = 0.0
    shrinkage: float = 1.0
    shift: float = 0.0
    seed_noise: float = 0.0
    order_noise: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sigma <= 0 or self.shrinkage == 0:
            raise InputError("GaussianMean needs sigma above 0 and shrinkage other than 0")

    def exact(self) -> Exact:
        # Given θ̂, z̄ is normal and the scatter about z̄ is an independent χ². Every term is then a polynomial of degree
        # four in θ̂, which a three-point Gauss-Hermite rule integrates exactly.
        nodes, weights = np.array([-math.sqrt(3), 0, math.sqrt(3)]), np.array([1, 4, 1]) / 6
        v, variance = self.sigma**2 / self.n, self.sigma**2
        fitted = self.shrinkage * self.mu + math.sqrt(self._fitted_variance) * nodes
        centre, spread = self._sample_mean_given(fitted)
        j = (self.n - 1) * v + (centre - fitted) ** 2 + spread
        k = variance + (self.mu + self.shift - fitted) ** 2
        a = float(weights @ (4 * variance * k - 2 * variance**2)) / self.m
        b = float(weights @ (2 * (self.n - 1) * v**2 + 2 * spread**2 + 4 * spread * (centre - fitted) ** 2))
        return Exact(
            test_variance=a,
            train_variance=b,
            squared_bias=float(weights @ (j - k) ** 2),
            var_train_loss=b + float(weights @ (j - weights @ j) ** 2),
            proxy=a + float(weights @ k**2),
            train_loss=float(weights @ j),
            test_loss=float(weights @ k),
        )

    def exact_split(self) -> dict[str, float]:
        """The true values of `split_variance`. The gap K − W is linear in the noise, with slope 2(z̄ − μ − shift)."""
        exact, slope = self.exact(), 4 * (self.sigma**2 / self.n + self.shift**2)
        split = {"initialisation": slope * self.seed_noise**2, "batch_order": slope * self.order_noise**2}
        split["seed"] = sum(split.values())
        return split | {"data": exact.squared_gap - exact.gap**2 - split["seed"], "test_sample": exact.test_variance}

    @property
    def _fitted_variance(self) -> float:
        return self.shrinkage**2 * self.sigma**2 / self.n + self.seed_noise**2 + self.order_noise**2

    def _sample_mean_given(self, fitted: np.ndarray) -> tuple[np.ndarray, float]:
        """The mean and variance of z̄ given θ̂."""
        v = self.sigma**2 / self.n
        slope = self.shrinkage * v / self._fitted_variance
        return self.mu + slope * (fitted - self.shrinkage * self.mu), max(v * (1 - slope * self.shrinkage), 0.0)

    def sample(self, rng: np.random.Generator, sets: int, size: int, test: bool) -> np.ndarray:
        return rng.normal(self.mu + self.shift * test, self.sigma, (sets, size))

    def fit(self, rng: np.random.Generator, train: np.ndarray, orders: int) -> np.ndarray:
        noise = self.seed_noise * rng.standard_normal(len(train) // orders).repeat(orders)
        return self.shrinkage * train.mean(axis=1) + noise + self.order_noise * rng.standard_normal(len(train))

    def losses_of(self, fitted: np.ndarray, examples: np.ndarray) -> np.ndarray:
        return (examples - fitted[:, None]) ** 2

    def repeats(self, rng: np.random.Generator, train: np.ndarray, fitted: np.ndarray) -> dict[str, np.ndarray]:
        centre, spread = self._sample_mean_given(fitted)
        twin = self.sample(rng, len(train), self.n, test=False)
        twin += (rng.normal(centre, math.sqrt(spread)) - twin.mean(axis=1))[:, None]
        return {"twin_train_loss": self.losses_of(fitted, twin).mean(axis=1)}
