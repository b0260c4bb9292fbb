"""Draws from one finite set of examples share that set's error, which more draws do not remove."""

import math
from dataclasses import dataclass

from gemtheory.runs import Design


@dataclass(frozen=True)
class Overlap:
    """A mean over R draws whose variance is s² errs, about the population's value, with variance s²(1/R + ratio)."""

    train_share: float = 0.0  # of the pool or table that a training set takes
    ratio: float = 0.0
    # Where a table's training sets are smaller than its test sets, they overlap less, and only this ratio is theirs.
    lesser_ratio: float | None = None

    @classmethod
    def of(cls, design: Design) -> "Overlap":
        train, test, whole = design.n, design.test_size, design.pool_size
        if design.train_groups and design.pool_groups:
            train, test, whole = design.train_groups, design.test_groups, design.pool_groups
        if design.sampling == "pool" and train and whole and train < whole:
            return cls(train / whole, train / (whole - train))
        if design.sampling != "resplit":
            return cls()
        test_share = 1 / design.folds if design.folds else design.test_share
        if test_share is None:
            assert train and test
            test_share = test / (whole or train + test)
        train_share = min(train / whole, 1 - test_share) if train and whole else 1 - test_share
        # This is Nadeau and Bengio's n_test/n_train where a split uses the whole table. Where it uses less, training
        # sets overlap no more than a pool's do.
        of_training = min(test_share / train_share, train_share / (1 - train_share))
        of_testing = test_share / (1 - test_share)
        is_less = of_training < of_testing and not math.isclose(of_training, of_testing)
        return cls(train_share, max(of_testing, of_training), of_training if is_less else None)

    @property
    def ratio_for_training_scores(self) -> float:
        """Training sets of folds differ in few examples, so their scores vary far less than fresh ones would."""
        return self.train_share / (1 - self.train_share)
