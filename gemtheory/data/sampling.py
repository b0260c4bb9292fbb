"""How each draw gets its training set D and test set T."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from gemtheory.data.examples import Examples
from gemtheory.errors import InputError
from gemtheory.runs import Design
from gemtheory.seeds import Purpose, stream
from gemtheory.settings import Count, Portion, Settings


class Sample(NamedTuple):
    examples: Examples
    rows: np.ndarray


class Draw(NamedTuple):
    train: Sample
    test: Sample


@dataclass(frozen=True)
class Images:
    """Says that inputs are 8-bit images [C, H, W], to be scaled to [0, 1] and standardised with these."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class Sampler(ABC):
    """An opened source. It holds its data, and is what workers get."""

    design: Design
    images: Images | None = None
    classes: int | None = None  # if the data set states their number
    symmetric: bool = False  # if so, `row ^ 1` is the mirror image of `row`

    @abstractmethod
    def draw(self, root_seed: int, draw: int) -> Draw: ...

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that determines the draws."""


class Source(Settings, ABC):
    @abstractmethod
    def open(self) -> Sampler:
        """Read and check the data."""

    def stand_in(self) -> Sampler | None:
        """Blank data of this source's known size, for costing a study whose files are not at hand."""
        return None


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolSource(Source):
    """A finite training pool and one shared test set. With no size given, D is the whole pool in every draw."""

    n_train: Count | None = None  # drawn without replacement
    fraction: Portion | None = None  # of each class
    imbalance: Literal["long_tail", "step"] | None = None
    imbalance_factor: Portion = 0.1  # the smallest class over the largest
    fixed: bool = False  # one subset for all draws, as in the paper
    n_test: Count | None = None  # a fixed random part of the test set

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_train and (self.fraction or self.imbalance):
            raise InputError("n_train draws regardless of class, so it cannot go with fraction or imbalance")

    def class_counts(self, sizes: np.ndarray) -> np.ndarray:
        """How many examples D takes of each class, given how many the pool has."""
        kept, ranks = np.rint(sizes * (self.fraction or 1)).astype(int), range(len(sizes))
        if self.imbalance == "long_tail":
            shares = [self.imbalance_factor ** (rank / max(len(sizes) - 1, 1)) for rank in ranks]
        else:
            shares = [self.imbalance_factor if self.imbalance and rank >= len(sizes) // 2 else 1 for rank in ranks]
        return np.array([math.floor(count * share) for count, share in zip(kept.tolist(), shares, strict=True)])


class PoolSampler(Sampler):
    def __init__(
        self,
        source: PoolSource,
        train: Examples,
        test: Examples,
        images: Images | None = None,
        classes: int | None = None,
        symmetry: Callable[..., Any] | None = None,
    ) -> None:
        self.images, self.classes, self.symmetric = images, classes, symmetry is not None
        self.pool_size, self.strata = len(train), _strata(source, train)
        n, m = sum(count for _, count in self.strata), source.n_test or len(test)
        for name, wanted, available in (("n_train", n, len(train)), ("n_test", m, len(test))):
            if not 2 <= wanted <= available:
                raise InputError(
                    f"{name} comes to {wanted:,}; it must be from 2 to the {available:,} examples there are"
                )
        self.train, self.test = train.with_mirrors(symmetry) if symmetry else train, test
        self.test_rows = np.sort(np.random.default_rng(0).permutation(len(test))[:m])
        self.fixed = source.fixed or (n == len(train) and not symmetry)
        self.design = Design("fixed" if self.fixed else "pool", True, n, m, len(train))

    def draw(self, root_seed: int, draw: int) -> Draw:
        rng = np.random.default_rng(int(stream(root_seed, Purpose.TRAIN_DATA, 0 if self.fixed else draw)))
        if self.design.n == self.pool_size:
            rows = np.arange(self.pool_size)
        else:
            rows = rng.permutation(np.concatenate([rng.choice(*stratum, replace=False) for stratum in self.strata]))
        if self.symmetric:
            rows = 2 * rows + rng.integers(2, size=len(rows))
        return Draw(Sample(self.train, rows), Sample(self.test, self.test_rows))

    def identity(self) -> dict[str, Any]:
        counts = [count for _, count in self.strata]
        sizes = {
            "n_train": counts if len(counts) > 1 else counts[0],
            "n_test": len(self.test_rows),
            "fixed": self.fixed,
        }
        return {"train": self.train.digest, "test": self.test.digest, "images": self.images, **sizes}

    def noting(self, notice: str) -> "PoolSampler":
        self.design = replace(self.design, notices=(*self.design.notices, notice))
        return self


def _strata(source: PoolSource, train: Examples) -> list[tuple[np.ndarray, int]]:
    """Groups of rows, each with the number that a draw takes from it."""
    if not (source.fraction or source.imbalance):
        return [(np.arange(len(train)), source.n_train or len(train))]
    labels = train.targets.reshape(-1)
    if len(labels) != len(train) or (labels.dtype.kind == "f" and (labels != np.rint(labels)).any()):
        raise InputError("fraction and imbalance need one class label for each example; use n_train")
    sizes = np.unique(labels, return_counts=True)[1]
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    return list(zip(groups, source.class_counts(sizes).tolist(), strict=True))
