"""Which runs count, which of them are independent, and how a mean over them errs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np

from gemtheory.analysis.estimates import Estimate
from gemtheory.analysis.noise import has_groups, noise_blocks, spread_of_test_losses
from gemtheory.analysis.overlap import Overlap
from gemtheory.analysis.setting import Setting
from gemtheory.analysis.uncertainty import DRAWS, Uncertain, table_rows
from gemtheory.errors import InputError
from gemtheory.intervals import Kind
from gemtheory.runs import Runs

NO_EXAMPLE_LOSSES = "this needs each test example's loss, and these runs hold only the mean"


@dataclass(frozen=True)
class PerRun:
    """A function of each run's test loss L and spread s²: its values [R], and its derivatives."""

    values: np.ndarray
    by_loss: np.ndarray | float = 0.0
    by_spread: np.ndarray | float = 0.0
    bend: float = 0.0  # half the second derivative by L
    kind: Kind = "mean"


def draw_columns(runs: Runs) -> list[str]:
    """The columns that tell one training set from another."""
    return ["root_seed", "draw"] if "root_seed" in runs.columns else ["draw"]


class IndependentRuns:
    """The finished runs of one objective, grouped into units: draws, or seeds where there is one draw.

    With `population`, intervals are about the law behind a pool or table; without, about that set of examples.
    """

    def __init__(self, runs: Runs, m: int | None = None, population: bool = True) -> None:
        if not isinstance(runs, Runs):
            raise InputError(f"expected Runs, not {type(runs).__name__}; pick one point of a sweep by its name")
        if len(runs.objectives) != 1:
            raise InputError(
                f"these runs hold the objectives {runs.objectives}; pick one, as in runs[{runs.objectives[0]!r}]"
                if len(runs)
                else "there are no runs to analyse"
            )
        self.all_runs, self.design = runs, runs.design
        self.diverged = int(runs.diverged.sum())
        self.runs = runs.select(~runs.diverged) if self.diverged else runs
        self.m = self._checked(m)

        draw = draw_columns(runs)
        self.draws = len(set(zip(*(runs.columns[name].tolist() for name in draw), strict=True)))
        one_draw = self.draws == 1 and len(runs) > 1
        self.conditional = self.design.sampling == "fixed" or one_draw
        self.shared_test = bool(self.design.shared_test) or (one_draw and self.design.sampling != "unknown")
        self.population = population
        self.overlap = Overlap.of(self.design) if population and not self.conditional else Overlap()
        self.unit = self.groups(*draw, "seed") if self.conditional else self.groups(*draw)
        self.unit_sizes = np.bincount(self.unit)
        self.units = len(self.unit_sizes)

    @cached_property
    def spread(self) -> np.ndarray | None:
        return spread_of_test_losses(self.runs)

    def _checked(self, m: int | None) -> int | None:
        if m is None:
            return self.design.test_size
        if not isinstance(m, Integral) or m < 1:
            raise InputError(f"m, the size of a test set, must be a whole number of at least 1, not {m!r}")
        if self.spread is None and self.design.test_size not in (None, m):
            raise InputError(f"m = {m} is not the size of the runs' test set: {NO_EXAMPLE_LOSSES}")
        return int(m)

    def groups(self, *names: str) -> np.ndarray:
        """A number 0, 1, … for each run, equal where the named columns are, in their sorted order."""
        codes = np.zeros(len(self.runs), np.intp)
        for name in names:
            labels, within = np.unique(self.runs.columns[name], return_inverse=True)
            codes = np.unique(codes * len(labels) + within, return_inverse=True)[1]
        return codes

    def unit_means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.unit, values) / self.unit_sizes

    @cached_property
    def weights(self) -> np.ndarray:
        """Each run's part in a mean in which every unit counts equally."""
        return 1 / (self.units * self.unit_sizes[self.unit])

    def over_draws(self, per_unit: np.ndarray, kind: Kind = "mean") -> Uncertain:
        """The mean of one value for each unit, with the error of the draws alone."""
        return Uncertain(float(per_unit.mean()), {DRAWS: per_unit}, overlap={DRAWS: self.overlap.ratio}, kind=kind)

    def mean_on_training_sets(self, values: np.ndarray) -> Uncertain:
        """The mean of a score in which the test set plays no part."""
        mean = self.over_draws(self.unit_means(values))
        return replace(mean, overlap={DRAWS: self.overlap.ratio_for_training_scores})

    def means(self, statistics: Sequence[PerRun], of: str = "test_losses") -> list[Uncertain]:
        """Each statistic's mean, with the error of the draws and of a shared test set. One pass serves them all."""
        means = [self.over_draws(self.unit_means(statistic.values), statistic.kind) for statistic in statistics]
        if of not in self.runs.arrays:
            return means
        lesser = self.overlap.lesser_ratio
        if self.shared_test:
            tables, squared_error = self._influence(statistics, of)
        elif lesser is not None and "test_rows" in self.runs.arrays and not has_groups(self.runs):
            # The larger ratio belongs to the test rows alone, and their error can be measured. The lesser one, which
            # the draws keep, already allows for a part of it.
            means = [replace(mean, overlap={DRAWS: lesser}) for mean in means]
            tables, squared_error = (
                self._influence_of_rows(statistics, of) * math.sqrt(1 - lesser / self.overlap.ratio),
                0.0,
            )
        else:
            return means
        return [
            replace(mean.on_shared_test_set(table), bend=statistic.bend * squared_error)
            for mean, statistic, table in zip(means, statistics, tables, strict=True)
        ]

    def mean(self, statistic: PerRun, of: str = "test_losses") -> Uncertain:
        return self.means([statistic], of)[0]

    def _influence(self, statistics: Sequence[PerRun], of: str) -> tuple[np.ndarray, float]:
        """Each statistic's two-way table of by_loss·e + by_spread·e², where e is a loss less its run's mean.

        Also the variance that the test set gives the mean of `of`.
        """
        by_loss = np.stack([self.weights * statistic.by_loss for statistic in statistics])
        by_spread = np.stack([self.weights * statistic.by_spread for statistic in statistics])
        squares = None
        if by_spread.any() and "test_squares" in self.runs.arrays and not has_groups(self.runs):
            squares = np.asarray(self.runs.arrays["test_squares"])
        tables, of_mean = np.zeros(0), np.zeros(1)
        for runs, noise in noise_blocks(self.runs, of, shared=True):
            width = noise.shape[1]
            row_of_unit = table_rows(self.units, width)
            if not tables.size:
                tables = np.zeros((len(statistics), row_of_unit[-1] + 1, width))
            rows, row_of_run = np.unique(row_of_unit[self.unit[runs]], return_inverse=True)
            is_in_row = row_of_run == np.arange(len(rows))[:, None]
            of_mean = of_mean + self.weights[runs] @ noise
            tables[:, rows] += (is_in_row * by_loss[:, None, runs] * math.sqrt(width * (width - 1))) @ noise
            if squares is not None:
                tables[:, rows] += (is_in_row * by_spread[:, None, runs]) @ squares[runs]
            elif by_spread.any():
                scale = (width - 1) * (self.design.test_size or 0)
                tables[:, rows] += (is_in_row * by_spread[:, None, runs] * scale) @ np.square(noise, out=noise)
        return tables, float(of_mean @ of_mean)

    def _influence_of_rows(self, statistics: Sequence[PerRun], of: str) -> np.ndarray:
        """`_influence` for splits: the whole table is the shared test set, and a row adds nothing where it sat out."""
        tested = np.asarray(self.runs.arrays["test_rows"]).astype(np.intp)
        tested = np.unique(tested, return_inverse=True)[1].reshape(tested.shape)
        width = int(tested.max()) + 1
        row_of_unit = table_rows(self.units, width)
        tables = np.zeros((len(statistics), row_of_unit[-1] + 1, width))
        for runs, noise in noise_blocks(self.runs, of):
            squares = (noise.shape[1] - 1) * (noise**2 - np.mean(noise**2, axis=1, keepdims=True))
            for table, statistic in zip(tables, statistics, strict=True):
                by_loss, by_spread = (
                    (self.weights * by)[runs, None] for by in (statistic.by_loss, statistic.by_spread)
                )
                cells = row_of_unit[self.unit[runs], None], tested[runs]
                np.add.at(table, cells, width * (by_loss * noise + by_spread * squares))
        return tables

    @property
    def obstacle(self) -> str | None:
        """Why these runs say nothing about Γ, if they do not."""
        missing = [name for name in ("train_loss", "test_loss") if name not in self.runs.columns]
        if missing:
            return f"Γ and its terms need both losses, and these runs have no {' or '.join(missing)}"
        return None if self.units else "every run diverged"

    def unavailable(self, reason: str | None = None) -> Estimate:
        return Estimate(None, reason=reason or self.obstacle, diverged=self.diverged)

    def setting(self, level: float) -> Setting:
        return Setting.of(self, level)
