"""Γ and its terms across double descent, in settings whose answers are known from elsewhere.

python -m experiments.double_descent STORE

Under squared loss, the test loss should peak near parameters = n × classes (Belkin, Hsu, Ma and Mandal, 2019). That is
tried for a network of one hidden layer, both with that layer trained and with it left random.
For least squares on random features of a Gaussian input, the expected losses are known exactly.
"""

import sys
from typing import Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, RegressorMixin

import gemtheory as gt

CLASSES, COMPONENTS, NETWORK_N = 10, 40, 200
WIDTHS = (4, 8, 16, 24, 32, 40, 48, 64, 96, 160, 320)
RANDOM_WIDTHS = (20, 50, 100, 150, 180, 200, 220, 260, 400, 800, 1600)
LABEL_NOISE = 0.2

DIMENSIONS, NOISE, FEATURES_N = 100, 0.5, 40
FEATURE_COUNTS = (2, 10, 20, 28, 34, 46, 52, 60, 80, 100)  # within 3 of n, the test loss has no finite variance


def parameters(width: int) -> int:
    return (COMPONENTS + 1) * width + (width + 1) * CLASSES


def whitened_fashion_mnist() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The images' leading principal components, on which a small network can be trained until it interpolates."""
    sampler = gt.data.FashionMNIST().open()
    train, test = (sample.examples for sample in sampler.draw(0, 0))
    x, u = (np.asarray(split.inputs).reshape(len(split), -1) / 255 for split in (train, test))
    variances, axes = np.linalg.eigh(np.cov(x.T))
    projection = (axes / np.sqrt(np.abs(variances)))[:, -COMPONENTS:]
    projection *= np.sign(projection.sum(axis=0))  # an axis's sign is the library's choice
    x, u = (((images - x.mean(axis=0)) @ projection).astype(np.float32) for images in (x, u))
    return x, train.targets, u[:2000], test.targets[:2000]


def squared_error(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """From the one-hot label, summed over the classes."""
    return (outputs - (labels[:, None] == torch.arange(CLASSES, device=labels.device)).float()).square().sum(dim=1)


def networks() -> gt.Sweep:
    study = gt.Study(
        "double_descent",
        gt.data.Arrays(*whitened_fashion_mnist(), n_train=NETWORK_N, label_noise=LABEL_NOISE),
        gt.models.factory("mlp", inputs=COMPONENTS, depth=1, num_classes=CLASSES),
        gt.Recipe(optimizer="adam", lr=0.01, epochs=6000, batch_size=NETWORK_N, schedule="cosine"),
        loss=squared_error,
        draws=20,
    )
    return gt.Sweep(study, {"model.width": WIDTHS})


class RandomLayer(RegressorMixin, BaseEstimator):
    """A hidden layer of ReLUs that stays random, under a last layer that is fitted by least squares of least norm."""

    def __init__(self, width: int = 1, random_state: int | None = None) -> None:
        self.width, self.random_state = width, random_state

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        self.hidden_ = np.random.default_rng(self.random_state).normal(size=(x.shape[1], self.width))
        self.coef_ = np.linalg.lstsq(np.maximum(x @ self.hidden_, 0), y)[0]
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x @ self.hidden_, 0) @ self.coef_


def summed_squares(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return (outputs - targets).square().sum(dim=1)


def random_layers() -> gt.Sweep:
    """An estimator has one-hot targets only as a regression, so here the labels are changed before any draw."""
    x, y, u, v = whitened_fashion_mnist()
    rng, one_hot = np.random.default_rng(0), np.eye(CLASSES)
    noisy = np.where(rng.random(len(y)) < LABEL_NOISE, (y + rng.integers(1, CLASSES, len(y))) % CLASSES, y)
    data = gt.data.Arrays(x, one_hot[noisy], u, one_hot[v], n_train=NETWORK_N)
    study = gt.Study("random_layer", data, RandomLayer(), loss=summed_squares, draws=20)
    return gt.Sweep(study, {"model.width": RANDOM_WIDTHS})


def noisy_linear(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A signal of variance 1, in a standard normal input."""
    x = rng.standard_normal((n, DIMENSIONS))
    return x, x[:, 0] + NOISE * rng.standard_normal(n)


class RandomFeatures(RegressorMixin, BaseEstimator):
    """Least squares of least norm, on `count` random orthonormal directions of the input."""

    def __init__(self, count: int = 1, random_state: int | None = None) -> None:
        self.count, self.random_state = count, random_state

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        directions = np.linalg.qr(np.random.default_rng(self.random_state).normal(size=(x.shape[1], self.count)))[0]
        self.coef_ = directions @ np.linalg.lstsq(x @ directions, y)[0]
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return x @ self.coef_


def exact_losses(count: int) -> tuple[float, float]:
    """The expected training and test loss, from the mean of an inverse Wishart matrix.

    The share of the signal that lies outside the features acts as more noise.
    """
    n, seen = FEATURES_N, count / DIMENSIONS
    noise = NOISE**2 + 1 - seen
    if abs(count - n) <= 1:
        return noise * max(n - count, 0) / n, np.inf
    if count < n:
        return noise * (n - count) / n, noise * (1 + count / (n - count - 1))
    return 0.0, seen * (1 - n / count) + noise * (1 + n / (count - n - 1))


def random_features() -> gt.Sweep:
    data = gt.data.Generator(noisy_linear, n_train=FEATURES_N, n_test=40)
    return gt.Sweep(gt.Study("random_features", data, RandomFeatures(), draws=200), {"model.count": FEATURE_COUNTS})


if __name__ == "__main__":
    for sweep in (random_features(), networks(), random_layers()):
        print(gt.estimate_frame(gt.run(sweep, sys.argv[1]), "gamma"))
