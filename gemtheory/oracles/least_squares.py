"""Ordinary least squares on a Gaussian design."""

from dataclasses import dataclass

import numpy as np

from gemtheory.errors import InputError
from gemtheory.oracles.base import Exact, Oracle


@dataclass(frozen=True, kw_only=True)
class LeastSquares(Oracle):
    """y = Σx + N(0, `sigma`²) for `p` standard normal inputs, fitted without an intercept. An example is x, then y."""

    p: int
    sigma: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.p < 1 or self.n <= self.p + 3:
            raise InputError(f"Γ is finite only for n > p + 3 and p ≥ 1, not n = {self.n} and p = {self.p}")

    def exact(self) -> Exact:
        # W = σ²χ²(n − p)/n is independent of K = σ²(1 + Q), and q1 and q2 are Q's first two moments.
        n, p, variance = self.n, self.p, self.sigma**2
        q1 = p / (n - p - 1)
        q2 = q1 * (p + 2) / (n - p - 3)
        k_squared = variance**2 * (1 + 2 * q1 + q2)
        b = 2 * variance**2 * (n - p) / n**2
        return Exact(
            test_variance=2 * k_squared / self.m,
            train_variance=b,
            squared_bias=variance**2 * ((p / n) ** 2 + 2 * q1 * p / n + q2),
            var_train_loss=b,
            proxy=k_squared * (1 + 2 / self.m),
            train_loss=variance * (n - p) / n,
            test_loss=variance * (1 + q1),
        )

    def sample(self, rng: np.random.Generator, sets: int, size: int, test: bool) -> np.ndarray:
        examples = rng.standard_normal((sets, size, self.p + 1))
        examples[..., -1] = examples @ np.append(np.ones(self.p), self.sigma)
        return examples

    def fit(self, rng: np.random.Generator, train: np.ndarray, orders: int) -> np.ndarray:
        moments = train.mT @ train
        return np.linalg.solve(moments[:, :-1, :-1], moments[:, :-1, -1:])[..., 0]

    def losses_of(self, fitted: np.ndarray, examples: np.ndarray) -> np.ndarray:
        return (examples @ np.append(fitted, -np.ones((len(fitted), 1)), axis=1)[..., None])[..., 0] ** 2

    def predictions(self, fitted: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
        outputs = (fitted @ test[:, :-1].T)[..., None]
        return {"test_outputs": outputs, "test_targets": np.broadcast_to(test[:, -1:], outputs.shape)}

    def repeats(self, rng: np.random.Generator, train: np.ndarray, fitted: np.ndarray) -> dict[str, np.ndarray]:
        # Residuals are independent of θ̂, so those of fresh noise on the same inputs are a second draw given θ̂.
        noise = train.copy()
        noise[..., -1] = self.sigma * rng.standard_normal(train.shape[:2])
        return {"twin_train_loss": self.losses_of(self.fit(rng, noise, 1), noise).mean(axis=1)}
