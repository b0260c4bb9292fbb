"""Random splits of one table that keep the classes' shares, keep groups apart, and always have the same sizes."""

import heapq
from typing import NamedTuple

import numpy as np

from gemtheory.errors import InputError
from gemtheory.seeds import Purpose, stream

TRIAL_DEALS = 9  # of groups into folds, to learn how even the folds can be
MAX_DEALS = 100


class Split(NamedTuple):
    """Rows of the table."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class Splitter:
    """`strata` numbers each row's class, and `groups` its group. Without `folds`, `test` is a count or a share.

    The validation rows are set aside once, and lie in no draw's training or test set. Were they drawn anew each time,
    tuning would choose by the very rows that other draws are tested on.

    Groups seldom add up to the wanted sizes. The last group of a training or test set is then cut, and its other rows
    sit that draw out.
    """

    def __init__(
        self,
        strata: np.ndarray,
        groups: np.ndarray | None,
        test: float,
        folds: int | None,
        validation: int,
        n_train: int | None,
    ) -> None:
        self.strata, self.groups, self.folds = strata, groups, folds
        if groups is not None:
            self.group_sizes, self.group_strata = np.bincount(groups), _stratum_of_each_group(strata, groups)
        rng, all_rows = np.random.default_rng(1), np.arange(len(strata))
        self.rows = np.sort(self._take(all_rows, min(validation, len(strata)), rng)[1])  # those that draws split
        self.validation = rng.permutation(np.setdiff1d(all_rows, self.rows))

        sizes = np.ones(len(self.rows), int) if groups is None else self.group_sizes[np.unique(groups[self.rows])]
        self.group_count = len(sizes)
        if self.group_count < (folds or 2):
            units = "rows" if groups is None else "groups"
            beside = " beside the validation sample" if validation else ""
            purpose = f"{folds} folds" if folds else "a training and a test set"
            raise InputError(f"{self.group_count} {units}{beside} are too few for {purpose}")
        if folds and groups is not None:
            trials = [self._dealt_groups(np.random.default_rng(trial)) for trial in range(TRIAL_DEALS)]
            self.typical_deal = sorted(trials, key=lambda deal: np.ptp(np.bincount(deal)))[TRIAL_DEALS // 2]
            fold_sizes = np.bincount(self.typical_deal)
            self.test_size, self.held_out = int(fold_sizes.min()), int(fold_sizes.max())
        else:
            step, wanted = int(np.gcd.reduce(sizes)), test if test >= 1 else test * len(strata)
            self.test_size = max(round((len(self.rows) // folds if folds else wanted) / step), 1) * step
            self.held_out = self.test_size + int(sizes.max()) - step  # with the most that a cut group can leave over
        self.available = len(self.rows) - self.held_out
        self.train_size = n_train or self.available
        if self.test_size < 2 or not 2 <= self.train_size <= self.available:
            raise InputError(self._why_too_small(n_train))

    def _why_too_small(self, n_train: int | None) -> str:
        sizes = f"of the table's {len(self.strata):,} rows, {self.test_size:,} are for testing"
        if len(self.validation):
            sizes += f" and {len(self.validation):,} for validation"
        if self.groups is not None:
            sizes += f", and groups of up to {self.group_sizes.max():,} rows must stay apart"
        needed = f"n_train is {n_train:,}" if n_train and self.test_size >= 2 else "each sample needs at least 2 rows"
        return f"{needed}, but {sizes}, which leaves {max(self.available, 0):,} for training"

    def split(self, root_seed: int, draw: int) -> Split:
        def generator(purpose: Purpose, label: int) -> np.random.Generator:
            return np.random.default_rng(int(stream(root_seed, purpose, label)))

        if self.folds:
            repeat, fold = divmod(draw, self.folds)
            in_fold = self._folds(generator(Purpose.TEST_DATA, repeat)) == fold
            test = generator(Purpose.TEST_DATA, draw).choice(self.rows[in_fold], self.test_size, replace=False)
            rest = self.rows[~in_fold]
        else:
            test, rest = self._take(self.rows, self.test_size, generator(Purpose.TEST_DATA, draw))
        rng = generator(Purpose.TRAIN_DATA, draw)
        train, _ = self._take(rest, self.train_size, rng)
        # Shuffled, as analyses divide a sample by position, and a learner may not shuffle.
        return Split(rng.permutation(train), self.validation, generator(Purpose.MIXING, draw).permutation(test))

    def _take(self, rows: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """`count` of `rows`, and those that share no group with them."""
        if count in (0, len(rows)):
            return rows[:count], rows[count:]
        if self.groups is None:
            # Evenly spaced in a list by class, so each class gets its share, rounded up or down.
            listed = _by_stratum(rows, self.strata, rng)
            places = (np.arange(count) * len(rows) + rng.integers(len(rows))) // count
            return listed[places], np.delete(listed, places)
        shuffled = rng.permutation(rows)
        turns = self._turns(np.unique(self.groups[rows]), rng)
        taken = shuffled[np.argsort(turns[self.groups[shuffled]], kind="stable")[:count]]
        return taken, rows[~np.isin(self.groups[rows], self.groups[taken])]

    def _turns(self, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """When each of `groups` is taken, from 0 to 1. The groups of each class are spread evenly over that time."""
        turns = np.zeros(len(self.group_sizes))
        for stratum in np.unique(self.group_strata[groups]):
            members = rng.permutation(groups[self.group_strata[groups] == stratum])
            turns[members] = (np.arange(len(members)) + rng.random()) / len(members)
        return turns

    def _folds(self, rng: np.random.Generator) -> np.ndarray:
        """The fold of each of `self.rows`. Those that k does not divide are in none, and are always trained on."""
        assert self.folds
        if self.groups is None:
            dealt, _ = self._take(self.rows, self.folds * self.test_size, rng)
            folds = np.full(len(self.strata), -1)
            folds[_by_stratum(dealt, self.strata, rng)] = np.resize(rng.permutation(self.folds), len(dealt))
            return folds[self.rows]
        for _ in range(MAX_DEALS):
            folds = self._dealt_groups(rng)
            if self.test_size <= np.bincount(folds).min() and np.bincount(folds).max() <= self.held_out:
                return folds
        return rng.permutation(self.folds)[self.typical_deal]

    def _dealt_groups(self, rng: np.random.Generator) -> np.ndarray:
        """The fold of each of `self.rows`. Class after class, each group goes to the fold with the fewest rows."""
        assert self.folds and self.groups is not None
        listed = _by_stratum(np.unique(self.groups[self.rows]), self.group_strata, rng)
        fold_of_group, loads = np.empty(len(self.group_sizes), int), [(0, fold) for fold in range(self.folds)]
        for group, size in zip(listed.tolist(), self.group_sizes[listed].tolist(), strict=True):
            rows, fold = loads[0]
            fold_of_group[group] = fold
            heapq.heapreplace(loads, (rows + size, fold))
        return rng.permutation(self.folds)[fold_of_group[self.groups[self.rows]]]


def _by_stratum(items: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`items` with those of one stratum together, and otherwise in random order."""
    shuffled = rng.permutation(items)
    return shuffled[np.argsort(rng.permutation(strata.max() + 1)[strata[shuffled]], kind="stable")]


def _stratum_of_each_group(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The class of which a group holds the largest part, so that a rare class decides where it occurs."""
    pairs, counts = np.unique(np.stack([groups, strata]), axis=1, return_counts=True)
    order = np.lexsort((counts / np.bincount(strata)[pairs[1]], pairs[0]))
    is_last_of_group = np.diff(pairs[0, order], append=-1) != 0
    return pairs[1, order][is_last_of_group]
