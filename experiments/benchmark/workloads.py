"""The work that every contender does: draw data, initialise, train with GEM, measure both sets, and store."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

LAM, BETA, LR = 0.005, 0.05, 1e-3
Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Workload:
    """An MLP of these `sizes`, or with none a network of two convolutions with BatchNorm. Adam trains both."""

    sizes: tuple[int, ...]
    n: int
    m: int
    batch: int
    epochs: int
    networks: int
    widths: tuple[int, ...]  # the stack widths that the peers try

    @property
    def on_spirals(self) -> bool:
        return self.sizes[:1] == (2,)

    @property
    def flops(self) -> float:
        """Of one network's matrix products. The first layer needs no gradient for its input."""
        layers = [a * b for a, b in pairwise(self.sizes)] or [28 * 28 * 9 * 16, 14 * 14 * 9 * 16 * 32, 7 * 7 * 32 * 10]
        return 2.0 * (self.epochs * self.n * (3 * sum(layers) - layers[0]) + (self.n + self.m) * sum(layers))


WORKLOADS = {
    "2-16-16-2": Workload((2, 16, 16, 2), 256, 256, 32, 200, 2048, (32, 128, 512)),
    "2-64-64-2": Workload((2, 64, 64, 2), 512, 512, 64, 100, 1024, (8, 32, 128)),
    "64-128-10": Workload((64, 128, 10), 1024, 2000, 64, 30, 1024, (8, 32, 128)),
    "784-128-10": Workload((784, 128, 10), 1024, 2000, 64, 5, 1024, (1, 4, 16)),
    "cnn": Workload((), 1024, 1000, 64, 3, 32, (1, 4)),
    "4x1024": Workload((2, 1024, 1024, 1024, 1024, 2), 768, 256, 64, 10, 80, (1, 2)),
    "20 tiny": Workload((2, 16, 16, 2), 256, 256, 32, 25, 20, (10,)),
}


MLPS = list(WORKLOADS)[:4]


def spirals(n: int, rng: np.random.Generator) -> Split:
    """The law of gemtheory's default spirals."""
    labels, radius = rng.integers(2, size=n), np.sqrt(rng.random(n))
    arm = (
        np.stack([np.cos(3 * np.pi * radius), np.sin(3 * np.pi * radius)], axis=1)
        * (radius * (1 - 2 * labels))[:, None]
    )
    return (arm + rng.normal(0, 0.05, (n, 2))).astype(np.float32), labels


@cache
def fashion(workload: Workload, scratch: Path) -> tuple[Split, Split]:
    """Standardised float32 images; for 64 inputs, a fixed random projection of them."""
    name = "projected" if workload.sizes[:1] == (64,) else "pixels"
    shape = (-1, workload.sizes[0]) if workload.sizes else (-1, 1, 28, 28)
    train, test = (
        (np.load(scratch / f"{s}-{name}.npy").reshape(shape), np.load(scratch / f"{s}-labels.npy"))
        for s in ("train", "test")
    )
    return train, (test[0][: workload.m], test[1][: workload.m])


def unpack_fashion(root: Path, scratch: Path) -> None:
    import gemtheory as gt

    sampler = gt.data.FashionMNIST(root).open()
    projection = np.random.default_rng(0).normal(0, 1 / 28, (784, 64)).astype(np.float32)
    for split, examples in (("train", sampler.train), ("test", sampler.test)):
        pixels = (examples.inputs.reshape(-1, 784) / np.float32(255) - 0.286) / 0.353
        for name, values in {"pixels": pixels, "projected": pixels @ projection, "labels": examples.targets}.items():
            np.save(scratch / f"{split}-{name}.npy", values)


def draw(workload: Workload, scratch: Path, indices: range) -> tuple[Split, Split]:
    """A peer's training sets [R, n, …] and its test sets, which have no leading axis if they are shared."""
    rngs = [np.random.default_rng(index) for index in indices]
    if workload.on_spirals:
        train, test = ([spirals(size, rng) for rng in rngs] for size in (workload.n, workload.m))
        return tuple(map(np.stack, zip(*train, strict=True))), tuple(map(np.stack, zip(*test, strict=True)))
    (x, y), shared = fashion(workload, scratch)
    rows = np.stack([rng.choice(len(y), workload.n, replace=False) for rng in rngs])
    return (x[rows], y[rows]), shared
