"""Sources with a finite training pool, from which each draw takes D, and one test set that all draws share."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gemtheory.data.examples import Examples, classes_in
from gemtheory.data.sampling import BuiltInSource, Draw, Images, Sample, Sampler
from gemtheory.errors import InputError
from gemtheory.runs import Design
from gemtheory.seeds import Purpose, stream
from gemtheory.settings import Count, Portion
from gemtheory.sharing import shared


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolSource(BuiltInSource):
    """The base of sources with a pool of training examples, and one test set that all draws share.

    With no size given, every draw trains on the whole pool.

    Parameters
    ----------
    n_train
        Each draw takes this many examples, without replacement.
    fraction
        Or it takes this share of every class.
    imbalance, imbalance_factor
        With "long_tail", class c of C keeps the share factor^(c/(C−1)). With "step", the upper half of the classes keep
        the share `imbalance_factor`.
    fixed
        All draws use the same subset.
    n_test
        Use a fixed random part of the test set, of this size.
    validation
        A count, or a share of the pool: a sample apart from the training and test sets.
    label_noise
        The share of training and validation labels that are changed to another class.
    """

    n_train: Count | None = None
    fraction: Portion | None = None
    imbalance: Literal["long_tail", "step"] | None = None
    imbalance_factor: Portion = 0.1
    fixed: bool = False
    n_test: Count | None = None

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
    """Grouped examples are drawn a group at a time. The last group of a sample is cut, and its rest is not used."""

    reading: Any = None  # the user's code that runs whenever an example is read, if its results can vary

    def __init__(
        self,
        source: PoolSource,
        train: Examples,
        test: Examples,
        images: Images | None = None,
        classes: int | None = None,
        symmetry: Callable[..., Any] | None = None,
    ) -> None:
        self.source, self.images, self.classes, self.symmetric = source, images, classes, symmetry is not None
        self.pool = _with_noise(train, source.label_noise)
        self.train = self.pool if symmetry is None else _with_mirrors(self.pool, symmetry)
        self.test, self.notices = test, source.noise_notices()
        self._plan(None)

    def _plan(self, ignored: int | None) -> None:
        source, groups = self.source, self.pool.groups
        self.ignored, self.rows = ignored, _usable_rows(self.pool, ignored)
        self.validation_size = source.validation_size(len(self.rows))
        self.set_aside = None
        if self.validation_size and not source.n_train:  # D may take all that is left, so this sample comes first
            self.set_aside = _taken(self.rows, self.validation_size, groups, np.random.default_rng(1))
            self.rows = _apart_from(self.rows, self.set_aside, groups)
        self.strata = _strata(source, self.pool, self.rows)
        n, usable_test_rows = sum(count for _, count in self.strata), _usable_rows(self.test, ignored)
        m = source.n_test or len(usable_test_rows)
        for name, wanted, available in (("n_train", n, len(self.rows)), ("n_test", m, len(usable_test_rows))):
            if not 2 <= wanted <= available:
                raise InputError(
                    f"{name} comes to {wanted:,}; it must be from 2 to the {available:,} examples there are"
                )
        if self.validation_size and source.n_train:
            wasted = 0 if groups is None else np.bincount(groups).max() - 1  # of the last group in D
            if n + wasted + self.validation_size > len(self.rows):
                raise InputError(
                    f"n_train = {n:,} and a validation sample of {self.validation_size:,} do not both fit in the "
                    f"{len(self.rows):,} training examples"
                )
        self.test_rows = _test_rows(usable_test_rows, m, self.test.groups)
        self.fixed = source.fixed or (n == len(self.rows) and not self.symmetric)
        self.design = Design("fixed" if self.fixed else "pool", True, n, m, len(self.rows), notices=tuple(self.notices))
        if groups is not None and self.test.groups is not None:
            in_pool, in_test = len(np.unique(groups[self.rows])), len(np.unique(self.test.groups[self.test_rows]))
            in_train = math.ceil(in_pool * n / len(self.rows))
            self.design = replace(self.design, pool_groups=in_pool, train_groups=in_train, test_groups=in_test)

    def draw(self, root_seed: int, draw: int) -> Draw:
        rng = self._generator(root_seed, Purpose.TRAIN_DATA, draw)
        if self.design.n == len(self.rows):
            rows = self.rows
        else:
            chosen = [_taken(stratum, count, self.pool.groups, rng) for stratum, count in self.strata]
            rows = rng.permutation(np.concatenate(chosen))
        if self.symmetric:
            rows = 2 * rows + rng.integers(2, size=len(rows))
        return Draw(Sample(self.train, rows), Sample(self.test, self.test_rows, self.test_rows))

    def validation(self, root_seed: int, draw: int) -> Sample:
        rows, stride = self.set_aside, 2 if self.symmetric else 1
        if rows is None:
            left = _apart_from(self.rows, self.draw(root_seed, draw).train.rows // stride, self.pool.groups)
            rng = self._generator(root_seed, Purpose.VALIDATION_DATA, draw)
            rows = _taken(left, self.validation_size, self.pool.groups, rng)
        return Sample(self.train, rows * stride)

    def _generator(self, root_seed: int, purpose: Purpose, draw: int) -> np.random.Generator:
        return np.random.default_rng(int(stream(root_seed, purpose, 0 if self.fixed else draw)))

    def without_label(self, ignored: int) -> Sampler:
        labelled = copy.copy(self)
        count = sum(int(np.sum(~examples.has_label_other_than(ignored))) for examples in (self.pool, self.test))
        labelled.notices = [*self.design.notices, f"{count:,} examples with no label but {ignored} were left out."]
        labelled._plan(ignored)
        return labelled

    def identity(self) -> dict[str, Any]:
        counts = [count for _, count in self.strata]
        identity: dict[str, Any] = {"train": self.train.digest, "test": self.test.digest, "images": self.images}
        identity |= {"n_train": counts if len(counts) > 1 else counts[0], "n_test": len(self.test_rows)}
        identity |= {"fixed": self.fixed}
        optional = {
            "validation": [self.validation_size, self.set_aside is None] if self.validation_size else None,
            "ignored": self.ignored,
            "reading": self.reading,
        }
        return identity | {name: value for name, value in optional.items() if value is not None}


def _taken(rows: np.ndarray, count: int, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """`count` of `rows`, without replacement."""
    if count > len(rows):
        raise InputError(f"a sample of {count:,} examples cannot be taken from {len(rows):,}")
    if groups is None:
        return rng.choice(rows, count, replace=False)
    shuffled = rng.permutation(rows)
    return shuffled[np.argsort(rng.permutation(groups.max() + 1)[groups[shuffled]], kind="stable")[:count]]


def _apart_from(rows: np.ndarray, used: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    return rows[~(np.isin(rows, used) if groups is None else np.isin(groups[rows], groups[used]))]


def _strata(source: PoolSource, pool: Examples, rows: np.ndarray) -> list[tuple[np.ndarray, int]]:
    """Sets of rows, each with the number that a draw takes from it."""
    if not (source.fraction or source.imbalance):
        return [(rows, source.n_train or len(rows))]
    if pool.groups is not None:
        raise InputError("fraction and imbalance draw by class, and groups by group; with groups, use n_train")
    by_class = _rows_by_class(pool, rows)
    return list(zip(by_class, source.class_counts(np.array(list(map(len, by_class)))).tolist(), strict=True))


@shared
def _rows_by_class(pool: Examples, rows: np.ndarray) -> list[np.ndarray]:
    labels = pool.targets[rows].reshape(-1)
    if len(labels) != len(rows) or (labels.dtype.kind == "f" and (labels != np.rint(labels)).any()):
        raise InputError("fraction and imbalance need one class label for each example; use n_train")
    sizes = np.unique(labels, return_counts=True)[1]
    return np.split(rows[np.argsort(labels, kind="stable")], np.cumsum(sizes)[:-1])


@shared
def _usable_rows(examples: Examples, ignored: int | None) -> np.ndarray:
    return np.arange(len(examples)) if ignored is None else np.flatnonzero(examples.has_label_other_than(ignored))


@shared
def _test_rows(rows: np.ndarray, count: int, groups: np.ndarray | None) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.sort(rng.permutation(rows)[:count] if groups is None else _taken(rows, count, groups, rng))


@shared
def _with_noise(pool: Examples, share: float) -> Examples:
    """The pool's labels are changed once, so an example has the same label in every draw."""
    if not share:
        return pool
    return pool.with_label_noise(share, classes_in(pool.targets, "label_noise"), int(stream(0, Purpose.LABEL_NOISE)))


_with_mirrors = shared(Examples.with_mirrors)
