"""The gap within each class."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gemtheory.analysis.estimates import Estimate, Result
from gemtheory.analysis.example_gaps import percent
from gemtheory.analysis.independent_runs import NO_EXAMPLE_LOSSES, IndependentRuns, PerRun
from gemtheory.analysis.setting import Setting
from gemtheory.analysis.uncertainty import alpha_of
from gemtheory.errors import InputError, unknown
from gemtheory.rows import Rows
from gemtheory.runs import Runs
from gemtheory.symbols import Writable
from gemtheory.tables import Table, number

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ClassGap(Writable):
    """The means are over the runs that have the class in both their training and their test set."""

    label: str
    train_examples: float  # in a draw, on average
    test_examples: float
    train_loss: float | None
    test_loss: float | None
    gap: Estimate
    part_of_gap: float  # the class's part of the test loss less its part of the training loss


@dataclass(frozen=True, repr=False)
class ClassGaps(Result):
    """One `ClassGap` for each class, the largest part of the gap first. Index it by a class's label.

    Attributes
    ----------
    classes
        Each class's losses and its part of the gap.
    setting
        The objective, the runs and the confidence level that this rests on.
    """

    classes: tuple[ClassGap, ...]
    setting: Setting

    def __getitem__(self, label: object) -> ClassGap:
        found = {one.label: one for one in self.classes}
        if str(label) not in found:
            raise unknown("class", label, found)
        return found[str(label)]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(
            vars(one) | {"gap": one.gap.value, "low": one.gap.low, "high": one.gap.high} for one in self.classes
        )

    def table(self) -> Table:
        gap = sum(one.part_of_gap for one in self.classes)
        rows = [
            [
                one.label,
                *map(number, (one.train_examples, one.test_examples, one.train_loss, one.test_loss)),
                *one.gap.cells(),
                percent(one.part_of_gap / gap if gap > 0 else None),
            ]
            for one in self.classes
        ]
        header = ["class", "in D", "in T", "training loss", "test loss", "gap"]
        reasons = dict.fromkeys(f"n/a: {one.gap.reason}." for one in self.classes if one.gap.reason)
        return Table(
            self.setting.titled(f"The gap by class for {self.setting.objective}"),
            [*header, f"{100 * self.setting.level:g}% interval", "share of the whole gap"],
            rows,
            [
                "Each interval stands alone, with no correction for the number of classes.",
                *self.setting.notes(),
                *reasons,
            ],
        )


def gap_by_class(runs: Runs, level: float = 0.95) -> ClassGaps:
    """One objective's test loss less its training loss within each class, and each class's part of the whole gap.

    Parameters
    ----------
    runs
        One objective's runs, as in `runs["erm"]`.
    level
        The confidence level.

    Returns
    -------
    ClassGaps
        The classes, with the largest part first.
    """
    alpha, sample = alpha_of(level), IndependentRuns(runs)
    if sample.obstacle or not runs.has_example_losses:
        raise InputError(f"the gap cannot be split by class: {sample.obstacle or NO_EXAMPLE_LOSSES}")
    if not {"test_labels", "class_train_losses", "class_train_counts"} <= runs.arrays.keys():
        raise InputError(
            "the gap by class needs each class's training loss. A study records that where each example has one class "
            "label, for its own loss at the end of training"
        )
    runs = sample.runs
    losses, labels = runs.test_losses, np.asarray(runs.arrays["test_labels"])
    train_losses, train_counts = (
        np.asarray(runs.arrays[f"class_train_{name}"], float) for name in ("losses", "counts")
    )
    train_sums = np.where(train_counts > 0, train_losses, 0) * train_counts
    size = train_counts.shape[1]
    test_counts = np.array([np.bincount(row, minlength=size) for row in labels])
    test_sums = np.array([np.bincount(row, values, size) for row, values in zip(labels, losses, strict=True)])
    parts = sample.weights @ (test_sums / labels.shape[1] - train_sums / train_counts.sum(axis=1, keepdims=True))
    groups = np.asarray(runs.arrays["test_groups"].take(np.arange(1)))[0] if "test_groups" in runs.arrays else None

    classes = []
    for index, label in enumerate(runs.design.classes or map(str, range(size))):
        counts = (float(sample.weights @ one[:, index]) for one in (train_counts, test_counts))
        found = ClassGap(label, next(counts), next(counts), None, None, Estimate(None), float(parts[index]))
        rows = np.flatnonzero((train_counts[:, index] > 0) & (test_counts[:, index] > 0))
        if not len(rows):
            classes.append(replace(found, gap=sample.unavailable("no draw has this class on both sides")))
            continue
        train, test = train_losses[rows, index], test_sums[rows, index] / test_counts[rows, index]
        arrays = {}
        if sample.shared_test:
            is_of_class = labels[0] == index
            arrays["test_losses"] = Rows.holding(losses[np.ix_(rows, is_of_class)])
            if groups is not None:
                arrays["test_groups"] = Rows.holding(np.tile(groups[is_of_class], (len(rows), 1)))
        within = IndependentRuns(replace(runs.select(rows), arrays=arrays))
        gap = within.mean(PerRun(test - train, 1)).estimate(alpha, sample.diverged)
        if gap.low is None and within.units > 1:
            gap = replace(gap, reason="an interval needs at least 2 independent test examples of the class")
        classes.append(
            replace(found, train_loss=float(within.weights @ train), test_loss=float(within.weights @ test), gap=gap)
        )
    return ClassGaps(tuple(sorted(classes, key=lambda one: -one.part_of_gap)), sample.setting(level))
