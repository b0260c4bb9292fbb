"""The work that every contender does: draw data, initialise, train with GEM and Adam, measure both sets, and store."""

import math
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np

LAM, BETA, LR = 0.005, 0.05, 1e-3
ACTIVATIONS = ("relu", "tanh", "gelu", "silu")
BATCHES = (16, 20, 32, 50, 64, 100, 128)
MLPS, CONVOLUTIONAL = 8, 2
POOL, TEST = 8192, 1000
Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Workload:
    """A study of `networks` networks, each on its own `n` examples of one pool."""

    inputs: tuple[int, ...]  # the shape of one example
    channels: tuple[int, ...]  # of units of a 3×3 convolution, BatchNorm, the activation and 2×2 max-pooling
    hidden: tuple[int, ...]  # the widths of the dense layers after them
    classes: int
    activation: str
    batch: int
    n: int
    epochs: int
    networks: int = 0

    @property
    def convolutions(self) -> list[tuple[int, int]]:
        return list(pairwise((self.inputs[0], *self.channels)))

    @property
    def dense(self) -> list[tuple[int, int]]:
        flat = self.channels[-1] * (self.inputs[1] >> len(self.channels)) ** 2 if self.channels else self.inputs[0]
        return list(pairwise((flat, *self.hidden, self.classes)))

    @property
    def name(self) -> str:
        layers = [
            "×".join(map(str, self.inputs)),
            *(f"c{count}" for count in self.channels),
            *self.hidden,
            self.classes,
        ]
        return f"{'-'.join(map(str, layers))} {self.activation}"

    @property
    def steps(self) -> int:
        return self.epochs * self.n // self.batch

    @property
    def step_flops(self) -> int:
        """Of the products in one step. The first layer needs no gradient for its input."""
        layers = [9 * a * b * (self.inputs[1] >> level) ** 2 for level, (a, b) in enumerate(self.convolutions)]
        layers += [a * b for a, b in self.dense]
        return 2 * self.batch * (3 * sum(layers) - layers[0])

    def lasting(self, seconds: float) -> "Workload":
        """With about as many networks as JAX trains in this time on two cores, by a fixed rule of thumb."""
        weights = sum(a * b for a, b in self.dense)
        step = 3e-6 + self.step_flops / (5e10 if self.channels else 1.4e11) + weights * 7e-10
        count = 2 * seconds / (step * self.epochs * self.n / self.batch)
        return replace(self, networks=max(4 * round(count / 4), 4))


def drawn(seed: int) -> list[Workload]:
    """The MLPs, and then the convolutional networks. Sizes and lengths are uniform in their logarithms."""
    rng = np.random.default_rng(seed)

    def between(least: int, most: int) -> int:
        return round(math.exp(rng.uniform(math.log(least), math.log(most))))

    workloads = []
    for number in range(MLPS + CONVOLUTIONAL):
        batch, activation, classes = int(rng.choice(BATCHES)), str(rng.choice(ACTIVATIONS)), between(2, 10)
        n = batch * max(round(between(256, 2048) / batch), 2)
        if number < MLPS:
            hidden = tuple(between(16, 128) for _ in range(rng.integers(1, 4)))
            workload = Workload((between(2, 784),), (), hidden, classes, activation, batch, n, between(10, 100))
            workloads.append(workload.lasting(between(3, 60)))
        else:
            side, width = 4 * between(4, 8), between(8, 24)
            inputs = (int(rng.choice([1, 3])), side, side)
            workload = Workload(inputs, (width, 2 * width), (), classes, activation, batch, n, between(3, 10))
            workloads.append(workload.lasting(between(5, 15)))
    return workloads


WIDE = Workload((2,), (), (1024,) * 4, 2, "relu", 64, 768, 5, 16)
TINY = Workload((2,), (), (16, 16), 2, "relu", 32, 256, 25, 20)
OWN_CODE = Workload((20,), (), (64,), 4, "relu", 32, 512, 25, 48)


@cache
def pool_and_test(workload: Workload) -> tuple[Split, Split]:
    """Normal inputs, with noisy labels from a random linear rule."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((POOL + TEST, math.prod(workload.inputs)), np.float32)
    scores = x @ rng.standard_normal((x.shape[1], workload.classes), np.float32) / math.sqrt(x.shape[1])
    x, y = x.reshape(-1, *workload.inputs), (3 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return (x[:POOL], y[:POOL]), (x[POOL:], y[POOL:])


def training_rows(workload: Workload, indices: range) -> np.ndarray:
    return np.stack([np.random.default_rng(index).choice(POOL, workload.n, replace=False) for index in indices])


def training_sets(workload: Workload, indices: range) -> Split:
    """A peer's, [networks, n, …]."""
    (x, y), rows = pool_and_test(workload)[0], training_rows(workload, indices)
    return x[rows], y[rows]
