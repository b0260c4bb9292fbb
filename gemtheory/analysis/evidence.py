"""Which runs count, which of them are independent, and how a mean over them errs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np

from gemtheory.analysis.estimates import Estimate
from gemtheory.analysis.uncertainty import DRAWS, TEST_SET, Uncertain
from gemtheory.errors import InputError
from gemtheory.intervals import unseen_failure_rate
from gemtheory.runs import LOSSES_AND_ACCURACIES, Runs
from gemtheory.tables import counted

APPROXIMATE_BELOW = 30
LARGE_POOL_SHARE = 0.1
NO_EXAMPLE_LOSSES = "this needs each test example's loss, and these runs hold only the mean"


@dataclass(frozen=True)
class PerRun:
    """A function of each run's test loss L and spread s²: its values [R], and its derivatives."""

    values: np.ndarray
    by_loss: np.ndarray | float = 0.0
    by_spread: np.ndarray | float = 0.0
    bend: float = 0.0  # half the second derivative by L
    cautious: bool = False  # see MeanError.distances


@dataclass(frozen=True)
class Setting:
    """What a result rests on."""

    objective: str
    random: str
    conditional: bool  # on one training set
    n: int | None
    m: int | None
    runs: int
    draws: int
    diverged: int
    level: float
    cautions: tuple[str, ...]
    draws_known: bool = True  # if not, nothing says that the runs differ in their training sets

    def notes(self) -> list[str]:
        sizes = ", ".join(f"{k} = {v:,}" if v else f"{k} unknown" for k, v in (("n", self.n), ("m", self.m)))
        counts = counted(self.runs, "run")
        if self.draws_known:
            counts += f" on {counted(self.draws, 'training set')}"
        return [f"{counts}, {self.diverged} diverged; {sizes}.", f"Random: {self.random}.", *self.cautions]


class Evidence:
    """The finished runs of one objective, grouped into independent units."""

    def __init__(self, runs: Runs, m: int | None = None) -> None:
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
        self.spread = self.runs.columns.get("test_loss_spread")
        self.m = self._checked(m)

        self.draws = len(np.unique(runs.columns["draw"]))
        one_draw = self.draws == 1 and len(runs) > 1
        self.conditional = self.design.sampling == "fixed" or one_draw
        self.shared_test = bool(self.design.shared_test) or (one_draw and self.design.sampling != "unknown")
        self.unit = self.groups("draw", "seed") if self.conditional else self.groups("draw")
        self.unit_sizes = np.bincount(self.unit)
        self.units = len(self.unit_sizes)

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

    def means(self, statistics: Sequence[PerRun], of: str = "test_losses") -> list[Uncertain]:
        """Each statistic's mean, with the error of the draws and of a shared test set. One pass serves them all."""
        per_unit = [self.unit_means(statistic.values) for statistic in statistics]
        if not (self.shared_test and of in self.runs.arrays):
            return [
                Uncertain(float(v.mean()), {DRAWS: v}, 0.0, s.cautious)
                for s, v in zip(statistics, per_unit, strict=True)
            ]

        by_loss = np.stack([self.weights * s.by_loss for s in statistics] + [self.weights])
        by_spread = np.stack([self.weights * s.by_spread for s in statistics] + [0 * self.weights])
        influence = self._influence(by_loss, by_spread, of)
        squared_error = float(influence[-1].var(ddof=1)) / influence.shape[1]
        return [
            Uncertain(float(values.mean()), {DRAWS: values, TEST_SET: examples}, s.bend * squared_error, s.cautious)
            for s, values, examples in zip(statistics, per_unit, influence, strict=False)
        ]

    def mean(self, statistic: PerRun, of: str = "test_losses") -> Uncertain:
        return self.means([statistic], of)[0]

    def _influence(self, by_loss: np.ndarray, by_spread: np.ndarray, of: str) -> np.ndarray:
        """ψ[s, j] = Σ_r by_loss[s, r]·e[r, j] + by_spread[s, r]·e[r, j]², where e is a loss less its run's mean."""
        grouped_squares = self.runs.arrays.get("test_squares")
        influence = 0.0 if grouped_squares is None else by_spread @ np.asarray(grouped_squares)
        for rows, block in self.runs.arrays[of].blocks():
            deviations = block - block.mean(axis=1, dtype=float, keepdims=True)
            influence = influence + by_loss[:, rows] @ deviations
            if grouped_squares is None:
                influence += by_spread[:, rows] @ np.square(deviations, out=deviations)
        return np.asarray(influence)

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
        return Setting(
            objective=self.all_runs.objectives[0],
            random=self._what_was_random(),
            conditional=self.conditional,
            n=self.design.n,
            m=self.m,
            runs=len(self.all_runs),
            draws=1 if self.conditional else self.draws,
            diverged=self.diverged,
            level=level,
            cautions=(*self.design.notices, *self._cautions()),
            draws_known=self.design.draws_known,
        )

    def _what_was_random(self) -> str:
        train = {
            "fresh": ["the training set (fresh in each draw)"],
            "pool": [f"the training set (drawn without replacement from a pool of {self.design.pool_size or 0:,})"],
        }.get(self.design.sampling, ["whatever differed between the recorded runs"])
        train = [] if self.conditional and self.design.sampling != "unknown" else train
        if self.shared_test and "test_losses" in self.runs.arrays:
            test = ["the test set (shared by all runs; its own error is included)"]
        else:
            test = [] if self.shared_test or self.design.shared_test is None else ["the test set (fresh in each draw)"]
        return ", ".join([*train, *self.design.random, *test]) or "the seed"

    def _cautions(self) -> list[str]:
        design, cautions = self.design, []
        if self.conditional:
            cautions.append("Conditional on one training set: the variation between training sets is left out.")
        elif design.n and design.pool_size and design.n > LARGE_POOL_SHARE * design.pool_size:
            cautions.append(
                f"Each draw takes {design.n / design.pool_size:.0%} of the pool, so draws overlap, and vary less than "
                "fresh training sets would."
            )
        if "test_losses" not in self.runs.arrays and (self.shared_test or design.shared_test is None):
            cautions.append(
                "Only mean test losses are known. Where runs share a test set, the intervals leave out its own error."
            )
        if self.diverged:
            cautions.append(
                f"{self.diverged} of {len(self.all_runs)} runs diverged. Every figure describes only the others."
            )
        elif self.units > 1:
            cautions.append(
                "No interval, least of all a variance's, allows for rare failed runs; a rate of up to "
                f"{unseen_failure_rate(self.units):.2%} could have gone unseen."
            )
        scores = [self.runs.columns[name] for name in LOSSES_AND_ACCURACIES if name in self.runs.columns]
        if self.units > 1 and not np.ptp(scores, axis=1).any():
            cautions.append("Every run has the same losses, so the runs give the intervals no width.")
        elif 1 < self.units < APPROXIMATE_BELOW:
            cautions.append(f"With fewer than {APPROXIMATE_BELOW} independent runs the intervals are approximate.")
        if self.shared_test and design.test_size and self.units > design.test_size / 2:
            cautions.append("The shared test set is small for this many runs: more test data would help more.")
        return cautions
