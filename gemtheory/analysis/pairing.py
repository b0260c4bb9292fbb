"""Two arms side by side: which of their runs are pairs, and the difference of their means."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import bdtr

from gemtheory.analysis.arms import Arm
from gemtheory.analysis.estimates import Estimate
from gemtheory.analysis.independent_runs import IndependentRuns, draw_columns
from gemtheory.analysis.metrics import METRICS, depends_on_loss, measured_mean, range_of
from gemtheory.analysis.noise import spread_of_test_losses
from gemtheory.analysis.uncertainty import DRAWS, TEST_SET, Uncertain
from gemtheory.errors import InputError
from gemtheory.runs import Runs
from gemtheory.tables import counted

FEW_PAIRS = 6


class Pairing:
    """An arm's runs beside the baseline's: those that share their data, draw and seed, or all of them if none do."""

    def __init__(self, arm: Arm, baseline: Arm, m: int | None = None) -> None:
        self.arm, self.baseline = arm, baseline
        ours, theirs = arm.runs, baseline.runs
        self.diverged = int(ours.diverged.sum() + theirs.diverged.sum())
        self.same_data = ours.design.data == theirs.design.data
        our_rows, their_rows = _rows_by_identity(ours), _rows_by_identity(theirs)
        common = [key for key in our_rows if key in their_rows and self.same_data]
        self.paired = bool(common)
        if self.paired:
            ours = ours.select([our_rows[key] for key in common])
            theirs = theirs.select([their_rows[key] for key in common])
        self.compared = ours, theirs
        if self.paired and self.diverged:
            finished = ~(ours.diverged | theirs.diverged)
            ours, theirs = ours.select(finished), theirs.select(finished)

        # Γ depends on the test set's size, so both arms get the baseline's where their losses allow it.
        self.sizes_differ = ours.design.test_size != theirs.design.test_size
        if m is None and self.sizes_differ and spread_of_test_losses(ours) is not None:
            m = theirs.design.test_size
        self.sides: tuple[IndependentRuns, IndependentRuns] | None = None
        if not (ours.diverged.all() or theirs.diverged.all()):
            self.sides = sample_for_comparing(ours, m), sample_for_comparing(theirs, m)

    @property
    def same_test_set(self) -> bool:
        ours, theirs = self.arm.runs.design, self.baseline.runs.design
        if ours.test_set and theirs.test_set:
            return ours.test_set == theirs.test_set
        return self.same_data and not self.sizes_differ

    def check_losses(self, metric: str) -> None:
        losses = {self.arm.runs.design.loss, self.baseline.runs.design.loss} - {None}
        if len(losses) > 1 and depends_on_loss(metric):
            raise InputError(
                f"{self.arm.name} and {self.baseline.name} were scored by different losses, so their "
                f"{METRICS[metric].label} cannot be compared; score both alike, as in runs.scored_by('zero_one')"
            )

    def difference(self, metric: str) -> tuple[Uncertain, Uncertain]:
        """The arm's mean less the baseline's, and the baseline's."""
        assert self.sides
        self.check_losses(metric)
        ours, theirs = (measured_mean(side, metric) for side in self.sides)
        other = theirs if self.paired else theirs.apart(DRAWS)
        has_other_rows = not (self.paired or self.sides[0].shared_test)
        if has_other_rows or not (self.same_test_set and self._examples_line_up(ours, theirs)):
            other = other.apart(TEST_SET)
        difference = replace(ours - other, kind="paired")
        if self.paired and self._hides_differences(difference.sources[DRAWS]):
            difference = difference.allowing_for_unseen(float(theirs.sources[DRAWS].std()))
        return difference, theirs

    def _hides_differences(self, by_draw: np.ndarray) -> bool:
        """Whether all pairs tie, or the arms learn the very same in nearly all.

        Networks that differ often tie in accuracy, but only as it is coarse, and the other pairs show its spread.
        """
        assert self.sides
        unlike = by_draw != 0
        for loss in ("train_loss", "test_loss"):
            if all(loss in side.runs.columns for side in self.sides):
                ours, theirs = (side.unit_means(side.runs.columns[loss]) for side in self.sides)
                unlike |= np.abs(ours - theirs) > 0  # a missing loss shows no difference
        return not by_draw.any() or unlike.sum() < min(FEW_PAIRS, len(by_draw) / 2)

    def _examples_line_up(self, ours: Uncertain, theirs: Uncertain) -> bool:
        """They do not if one arm holds single examples and the other bundles."""
        bundled = {"test_squares" in runs.arrays for runs in self.compared}
        return len(bundled) == 1 and len(ours.sources.get(TEST_SET, ())) == len(theirs.sources.get(TEST_SET, ()))

    def measure(self, metric: str, alpha: float) -> tuple[Estimate, tuple[Uncertain, Uncertain] | None]:
        """The difference with its interval and, unless it is missing, what `difference` gives."""
        self.check_losses(metric)
        if not self.sides:
            return Estimate(None, reason="no pair of runs finished", diverged=self.diverged), None
        if metric == "gamma" and self.sides[0].m != self.sides[1].m:
            reason = "Γ depends on the test set's size, which differs, and these runs hold only mean losses"
            return Estimate(None, reason=reason, diverged=self.diverged), None
        difference, baseline = self.difference(metric)
        if not np.isfinite(difference.value):
            return Estimate(None, reason=f"some runs have no {METRICS[metric].label}", diverged=self.diverged), None
        most = np.inf
        if not depends_on_loss(metric) or self.baseline.runs.design.loss == "zero_one":
            most = max(high - low for low, high in (range_of(side.runs, metric) for side in self.sides))
        return difference.estimate(alpha, self.diverged, -most, most), (difference, baseline)

    @property
    def excess_divergence(self) -> float:
        """The arm's share of diverged runs less the baseline's."""
        ours, theirs = self.compared
        return float(ours.diverged.mean() - theirs.diverged.mean())

    @cached_property
    def diverged_more(self) -> np.ndarray:
        """For each draw of paired arms: 1 if more of the arm's runs diverged, −1 if more of the baseline's, or 0."""
        ours, theirs = self.compared
        return np.sign(np.bincount(self._unit, ours.diverged.astype(int) - theirs.diverged))

    @cached_property
    def _unit(self) -> np.ndarray:
        return _units(self.compared[0])

    def p_divergence(self) -> float:
        """That both arms diverge equally often: a sign test over paired draws, or else Fisher's exact test."""
        if not self.diverged:
            return 1.0
        if self.paired:
            return sign_test(int(np.sum(self.diverged_more > 0)), int(np.sum(self.diverged_more < 0)))
        from scipy.stats import fisher_exact

        struck = [np.bincount(_units(runs), runs.diverged) > 0 for runs in self.compared]
        return float(fisher_exact([[draws.sum(), (~draws).sum()] for draws in struck]).pvalue)

    def wins(self, leads: np.ndarray | None) -> tuple[int, int, int]:
        """How many paired draws the arm wins, how many the baseline wins, and how many there are.

        `leads` has the arm's advantage in each draw with a finished pair. A draw is lost by diverging more often.
        """
        outcome = np.zeros(len(self.diverged_more))
        finished = np.unique(self._unit[~(self.compared[0].diverged | self.compared[1].diverged)])
        if leads is not None and len(leads) == len(finished):
            outcome[finished] = leads
        outcome = np.where(self.diverged_more == 0, outcome, -self.diverged_more)
        return int(np.sum(outcome > 0)), int(np.sum(outcome < 0)), len(outcome)

    def note(self) -> str:
        arm, baseline = self.arm, self.baseline
        if self.paired:
            ours, theirs = self.compared
            note = f"Compared in {counted(int(np.sum(~(ours.diverged | theirs.diverged))), 'pair')} of finished runs"
            if alone := len(arm.runs) + len(baseline.runs) - 2 * len(ours):
                note += f", leaving out {counted(alone, 'run')} without a partner"
        elif not self.same_data:
            note = "The runs are not paired, as their data or sizes are not the baseline's"
        elif arm.runs.design.root_seed != baseline.runs.design.root_seed:
            note = "The runs are not paired, as their root seed is not the baseline's"
        else:
            note = "The runs are not paired, as none shares a draw and seed with one of the baseline's"
        if not self.same_test_set:
            note += "; the test sets differ"
        if self.sizes_differ and self.sides and self.sides[0].m and self.sides[0].m == self.sides[1].m:
            note += f", and Γ is for m = {self.sides[0].m:,} in both"
        return f"{note}."


def sample_for_comparing(runs: Runs, m: int | None) -> IndependentRuns:
    """A comparison on a data set's own split is by custom about that data set, so a pool's error is left out."""
    return IndependentRuns(runs, m, population=runs.design.sampling != "pool")


def sign_test(wins: int, losses: int) -> float:
    return min(2 * float(bdtr(min(wins, losses), wins + losses, 0.5)), 1.0) if wins + losses else 1.0


def _units(runs: Runs) -> np.ndarray:
    """`IndependentRuns.unit`, but of diverged runs too."""
    identity = {name: runs.columns[name] for name in ("objective", "seed", *draw_columns(runs))}
    return IndependentRuns(Runs(identity, design=runs.design)).unit


def _rows_by_identity(runs: Runs) -> dict[tuple[object, ...], int]:
    root_seeds = (
        runs.columns["root_seed"].tolist() if "root_seed" in runs.columns else [runs.design.root_seed] * len(runs)
    )
    keys = zip(root_seeds, *(runs.columns[name].tolist() for name in ("draw", "seed", "order")), strict=True)
    return {key: row for row, key in enumerate(keys)}
