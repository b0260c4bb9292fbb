"""A network so small that NumPy trains thousands of them a second."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import expit

from gemtheory.errors import InputError

VALUES_AT_ONCE = 1 << 15  # of the hidden layer, so that it stays in the processor's cache


class BulkLearner(Protocol):
    """What `PoolNetworks` and `FreshNetworks` need of a learner. Both methods handle R runs at once."""

    def train(self, x: np.ndarray, y: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Weights [R, P], from x [R, n, inputs], y [R, n] and seeds [R]. Equal arguments must give equal weights."""

    def losses(self, weights: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each example's loss [R, size], from weights [R, P], x [R, size, inputs] and y [R, size]."""


@dataclass(frozen=True)
class SmallNetwork:
    """One hidden layer of tanh units and one logit, trained by full-batch gradient descent on the cross-entropy.

    Its weights are the hidden layer's [inputs + 1, width] with the biases last, then the output's, then its bias.

    Parameters
    ----------
    width
        The number of hidden units.
    steps, lr, momentum
        As for `torch.optim.SGD`.
    """

    width: int = 8
    steps: int = 60
    lr: float = 0.5
    momentum: float = 0.9

    def __post_init__(self) -> None:
        if self.width < 1 or self.steps < 0 or not self.lr > 0 or not 0 <= self.momentum < 1:
            raise InputError("a SmallNetwork needs width ≥ 1, steps ≥ 0, lr > 0 and momentum from 0 to below 1")

    def initial_weights(self, inputs: int, seed: int) -> np.ndarray:
        """The weights [P] from which `seed` starts."""
        rng = np.random.default_rng(seed)
        hidden = rng.standard_normal((inputs + 1) * self.width)
        return np.concatenate([hidden, rng.standard_normal(self.width) / np.sqrt(self.width), [0]])

    def train(self, x: np.ndarray, y: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Weights [R, P], from x [R, n, inputs], labels 0 and 1 [R, n], and seeds [R]."""
        if not np.isin(y, (0, 1)).all():
            raise InputError("a SmallNetwork takes two classes, labelled 0 and 1")
        distinct, index = np.unique(seeds, return_inverse=True)
        starts = np.stack([self.initial_weights(x.shape[2], seed) for seed in distinct])[index]
        return np.concatenate([self._descend(starts[part], x[part], y[part]) for part in self._parts(y)])

    def losses(self, weights: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each example's cross-entropy [R, size], from weights [R, P], x [R, size, inputs] and labels [R, size]."""
        losses = np.empty(y.shape)
        for part in self._parts(y):
            first, second, bias = self._layers(weights[part].T)
            hidden = np.tanh(_with_ones(x[part]) @ first.transpose(2, 0, 1).astype(np.float32))
            logits = (hidden @ second.T[..., None].astype(np.float32))[..., 0] + bias[:, None]
            losses[part] = np.logaddexp(0, (1 - 2 * y[part]) * logits)
        return losses

    def _descend(self, start: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        # Runs lie along the last axis, where NumPy's loops are fastest.
        weights, inputs, labels = (np.array(array.T, np.float32, order="C") for array in (start, _with_ones(x), y))
        gradient, velocity = np.empty_like(weights), np.zeros_like(weights)
        first, second, bias = self._layers(weights)
        first_gradient, second_gradient, bias_gradient = self._layers(gradient)
        for _ in range(self.steps):
            hidden = np.tanh(np.einsum("ihr,inr->hnr", first, inputs))
            errors = (expit(np.einsum("hr,hnr->nr", second, hidden) + bias) - labels) / len(labels)
            first_gradient[:] = second * np.einsum("hnr,inr->ihr", 1 - hidden * hidden, inputs * errors)
            second_gradient[:] = np.einsum("hnr,nr->hr", hidden, errors)
            bias_gradient[:] = errors.sum(axis=0)
            velocity = self.momentum * velocity + gradient
            weights -= self.lr * velocity
        return weights.T.astype(float)

    def _layers(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Views of weights [P, R]: the hidden layer's [inputs + 1, width, R], the output's [width, R], and its bias."""
        split = len(weights) - self.width - 1
        return weights[:split].reshape(-1, self.width, weights.shape[1]), weights[split:-1], weights[-1]

    def _parts(self, y: np.ndarray) -> list[slice]:
        step = max(VALUES_AT_ONCE // (self.width * y.shape[1]), 1)
        return [slice(start, start + step) for start in range(0, len(y), step)]


def _with_ones(x: np.ndarray) -> np.ndarray:
    return np.concatenate([x, np.ones((*x.shape[:2], 1))], axis=2, dtype=np.float32)
