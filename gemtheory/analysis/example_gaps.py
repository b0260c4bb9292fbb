"""The test examples that several runs were scored on, and those that carry most of the gap."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from gemtheory.analysis.estimates import Estimate, Result
from gemtheory.analysis.independent_runs import NO_EXAMPLE_LOSSES, IndependentRuns
from gemtheory.analysis.metrics import range_of
from gemtheory.analysis.setting import Setting
from gemtheory.analysis.uncertainty import alpha_of
from gemtheory.errors import InputError
from gemtheory.runs import Runs
from gemtheory.tables import MISSING, Table, counted

if TYPE_CHECKING:
    import pandas as pd


class CommonExamples:
    """Numbers the distinct test examples. `ids` [R, M] has each one's number, and `rows` each number's row."""

    def __init__(self, sample: IndependentRuns) -> None:
        self.runs = runs = sample.runs
        size = runs.design.test_size or 0
        if sample.shared_test:
            self.ids = np.broadcast_to(np.arange(size), (len(runs), size))
            self.rows = self._of_first_run("test_rows") if "test_rows" in runs.arrays else np.arange(size)
        elif "test_rows" in runs.arrays:
            self.rows, ids = np.unique(np.asarray(runs.arrays["test_rows"]), return_inverse=True)
            self.ids = ids.reshape(len(runs), size)
        else:
            raise InputError(
                "this needs runs that were scored on the same examples, and each of these draws has a test set of its "
                "own. With a generator, sample a large training pool and one test set, and give them to "
                "gt.data.Arrays with n_train; for runs made elsewhere, set shared_test or give test_rows"
            )
        self.shared, self.count = sample.shared_test, len(self.rows)
        self.groups = self.gathered("test_groups") if "test_groups" in runs.arrays else None

    def gathered(self, name: str) -> np.ndarray:
        """An array of which each example has one value in all runs, by the examples' numbers."""
        if self.shared:
            return self._of_first_run(name)
        values = np.asarray(self.runs.arrays[name])
        gathered = np.zeros((self.count, *values.shape[2:]), values.dtype)
        gathered[self.ids] = values
        return gathered

    def total(self, name: str, weights: np.ndarray) -> np.ndarray:
        """Each example's sum, over the runs that tested it, of the array `name` times the run's weight."""
        total = np.zeros(self.count)
        for rows, block in self.runs.arrays[name].blocks():
            total += np.bincount(self.ids[rows].ravel(), (block * weights[rows, None]).ravel(), self.count)
        return total

    def _of_first_run(self, name: str) -> np.ndarray:
        return np.asarray(np.asarray(self.runs.arrays[name].take(np.arange(1)))[0])


@dataclass(frozen=True)
class Example:
    """One test example. `row` counts from 0 in the user's table or test set."""

    row: int
    label: str | None
    loss: Estimate  # over the draws that tested it
    error_rate: float | None
    share_of_gap: float | None


@dataclass(frozen=True, repr=False)
class ExampleGaps(Result):
    """The test examples that add most to the gap, worst first.

    Attributes
    ----------
    examples
        The worst few.
    share_of_worst
        The share of the gap that the worst "1%" and "10%" of the examples carry.
    setting
        The objective, the runs and the confidence level that this rests on.
    every_example
        The columns of `to_frame()`.
    """

    examples: tuple[Example, ...]
    share_of_worst: dict[str, float | None]
    setting: Setting
    every_example: dict[str, Any] = field(default_factory=dict, compare=False)

    def to_frame(self) -> "pd.DataFrame":
        """Every test example, worst first."""
        import pandas as pd

        return pd.DataFrame(self.every_example)

    def table(self) -> Table:
        rows = [
            [str(one.row), one.label or MISSING, *one.loss.cells(), percent(one.error_rate), percent(one.share_of_gap)]
            for one in self.examples
        ]
        shares = " and ".join(f"the worst {name} carry {percent(share)}" for name, share in self.share_of_worst.items())
        notes = [
            f"Of the gap on {counted(len(self.every_example['row']), 'example')}, {shares}. An example's part is its "
            "loss less the training loss, so easy examples have negative parts and shares can exceed 100%.",
            "These were picked for their high losses, so with few runs their means are too high.",
        ]
        return Table(
            self.setting.titled(f"Test examples that carry the gap for {self.setting.objective}"),
            ["row", "class", "mean loss", f"{100 * self.setting.level:g}% interval", "wrong in", "share of the gap"],
            rows,
            [*notes, self.setting.notes()[0]],
        )


def percent(share: float | None) -> str:
    return MISSING if share is None else f"{share:.1%}"


def gap_by_example(runs: Runs, top: int = 10, level: float = 0.95) -> ExampleGaps:
    """The `top` test examples that add most to one objective's gap; `to_frame()` has them all.

    The runs need a shared test set, or to be resplits of one table.

    Parameters
    ----------
    runs
        One objective's runs, as in `runs["erm"]`.
    top
        The number of examples to show.
    level
        The confidence level.

    Returns
    -------
    ExampleGaps
        Those examples, and the share of the gap that the worst ones carry.
    """
    alpha, sample = alpha_of(level), IndependentRuns(runs, population=False)
    if not isinstance(top, Integral) or int(top) < 1:
        raise InputError(f"top is the number of examples to show, at least 1, not {top!r}")
    if sample.obstacle or not runs.has_example_losses:
        raise InputError(f"the gap cannot be split by example: {sample.obstacle or NO_EXAMPLE_LOSSES}")
    runs, common = sample.runs, CommonExamples(sample)
    size = common.ids.shape[1]
    weights = np.bincount(common.ids.ravel(), sample.weights.repeat(size))
    total = common.total("test_losses", sample.weights)
    parts = (total - np.bincount(common.ids.ravel(), (sample.weights * runs.train_loss).repeat(size))) / size
    gap, order = float(parts.sum()), np.argsort(-parts, kind="stable")

    columns = {"row": common.rows}
    if runs.design.classes and "test_labels" in runs.arrays:
        columns["label"] = np.array(runs.design.classes)[common.gathered("test_labels")]
    columns["loss"] = total / weights
    if "test_correct" in runs.arrays:
        columns["error_rate"] = np.maximum(1 - common.total("test_correct", sample.weights) / weights, 0)
    if gap > 0:
        columns["share_of_gap"] = parts / gap
    every = {name: values[order].tolist() for name, values in columns.items()}

    losses, limits, examples = runs.test_losses, range_of(runs, "test_loss"), []
    for rank, number in enumerate(order[:top]):
        tested, position = np.nonzero(common.ids == number)
        those = IndependentRuns(runs.select(tested), population=False)
        loss = those.over_draws(those.unit_means(losses[tested, position])).estimate(alpha, sample.diverged, *limits)
        found = {name: values[rank] for name, values in every.items()}
        examples.append(
            Example(found["row"], found.get("label"), loss, found.get("error_rate"), found.get("share_of_gap"))
        )
    worst = {
        f"{share}%": float(parts[order[: -(-len(order) * share // 100)]].sum()) / gap if gap > 0 else None
        for share in (1, 10)
    }
    return ExampleGaps(tuple(examples), worst, sample.setting(level), every)
