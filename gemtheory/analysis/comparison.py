"""Whether an objective does better than a baseline."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gemtheory.analysis.estimates import Estimate, Result
from gemtheory.analysis.estimators import has_metric, measured_mean
from gemtheory.analysis.evidence import Evidence, Setting
from gemtheory.analysis.uncertainty import DRAWS, Uncertain, alpha_of
from gemtheory.errors import InputError, unknown
from gemtheory.runs import Runs
from gemtheory.tables import Table, counted, number

if TYPE_CHECKING:
    import pandas as pd

FEW_PAIRS = 6
METRICS = {"gamma": "Γ", "gap": "gap (test − train)", "test_loss": "test loss", "test_accuracy": "test accuracy"}


@dataclass(frozen=True)
class Contrast:
    """One objective less the baseline, in one metric."""

    objective: str
    metric: str
    baseline_value: float | None
    difference: Estimate
    p_value: float | None = None
    p_holm: float | None = None
    verdict: str = "inconclusive"


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    baseline: str
    contrasts: tuple[Contrast, ...]
    pairing: tuple[str, ...]
    setting: Setting

    def __getitem__(self, objective_and_metric: tuple[str, str]) -> Contrast:
        """As in `comparison["gem", "gamma"]`."""
        found = {(contrast.objective, contrast.metric): contrast for contrast in self.contrasts}
        if objective_and_metric not in found:
            raise unknown("objective and metric", objective_and_metric, map(str, found))
        return found[objective_and_metric]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(
            {"objective": c.objective, "metric": c.metric, "baseline": c.baseline_value}
            | {"difference": c.difference.value, "low": c.difference.low, "high": c.difference.high}
            | {"p_value": c.p_value, "p_holm": c.p_holm, "verdict": c.verdict}
            for c in self.contrasts
        )

    def table(self) -> Table:
        interval = f"{100 * self.setting.level:g}% interval"
        rows = [
            [
                c.objective,
                METRICS[c.metric],
                number(c.baseline_value),
                *c.difference.cells(),
                number(c.p_holm, 2),
                c.verdict,
            ]
            for c in self.contrasts
        ]
        method = "Verdicts use Holm's correction over the whole table. Each interval stands alone."
        counts, *rest = self.setting.notes()
        return Table(
            f"Differences from {self.baseline}" + ", given one training set" * self.setting.conditional,
            ["objective", "metric", self.baseline, "difference", interval, "p (Holm)", "verdict"],
            rows,
            [*self.pairing, method, f"{self.baseline}: {counts}", *rest],
        )


class Pairing:
    """An objective's runs beside the baseline's: those that share a draw and seed, or all of them if none do."""

    def __init__(self, runs: Runs, objective: str, baseline: str, m: int | None = None) -> None:
        ours, theirs = runs[objective], runs[baseline]
        our_rows, their_rows = _rows_by_identity(ours), _rows_by_identity(theirs)
        common = [key for key in our_rows if key in their_rows]
        self.paired = bool(common)
        self.diverged = int(ours.diverged.sum() + theirs.diverged.sum())
        if self.paired:
            a, b = np.array([our_rows[key] for key in common]), np.array([their_rows[key] for key in common])
            usable = ~(ours.diverged[a] | theirs.diverged[b])
            alone = len(ours) + len(theirs) - 2 * len(common)
            self.note = f"{objective}: {counted(int(usable.sum()), 'pair')}"
            self.note += f", {counted(alone, 'run')} without a partner left out" * bool(alone)
        else:
            self.note = f"{objective}: not paired, as no run shares a draw and seed with one of {baseline}"
        self.note += f"; diverged: {ours.diverged.sum()} of {objective}, {theirs.diverged.sum()} of {baseline}."
        self.sides: tuple[Evidence, Evidence] | None = None
        if self.paired and usable.any():
            self.sides = Evidence(ours.select(a[usable]), m), Evidence(theirs.select(b[usable]), m)
        elif not (self.paired or ours.diverged.all() or theirs.diverged.all()):
            self.sides = Evidence(ours, m), Evidence(theirs, m)

    def difference(self, metric: str) -> tuple[Uncertain, Uncertain]:
        """The objective's mean less the baseline's, and the baseline's."""
        assert self.sides
        ours, theirs = (measured_mean(side, metric) for side in self.sides)
        difference = ours - (theirs if self.paired else theirs.unpaired())
        if self.paired and np.count_nonzero(difference.sources[DRAWS]) < min(FEW_PAIRS, len(theirs.sources[DRAWS]) / 2):
            difference = difference.allowing_for_unseen(float(theirs.sources[DRAWS].std()))  # nearly all pairs tie
        return difference, theirs


def compare(runs: Runs, baseline: str = "erm", m: int | None = None, level: float = 0.95) -> Comparison:
    """Each objective less `baseline` in Γ, signed gap, test loss and accuracy, paired by draw and seed."""
    from statsmodels.stats.multitest import multipletests

    alpha, setting = alpha_of(level), Evidence(runs[baseline], m).setting(level)
    pairings = {name: Pairing(runs, name, baseline, m) for name in runs.objectives if name != baseline}
    if not pairings:
        raise InputError(f"there is nothing to compare with {baseline!r}: these runs have no other objective")
    metrics = [metric for metric in METRICS if has_metric(runs, metric)]
    contrasts = [_contrast(pairing, name, metric, alpha) for name, pairing in pairings.items() for metric in metrics]

    tested = [index for index, contrast in enumerate(contrasts) if contrast.p_value is not None]
    adjusted = multipletests([contrasts[index].p_value for index in tested], method="holm")[1] if tested else []
    for index, p_holm in zip(tested, adjusted, strict=True):
        verdict = _verdict(contrasts[index], significant=p_holm < alpha)
        contrasts[index] = replace(contrasts[index], p_holm=float(p_holm), verdict=verdict)
    return Comparison(baseline, tuple(contrasts), tuple(pairing.note for pairing in pairings.values()), setting)


def _contrast(pairing: Pairing, objective: str, metric: str, alpha: float) -> Contrast:
    reason = "no pair of runs finished"
    if pairing.sides:
        difference, baseline = pairing.difference(metric)
        if np.isfinite(difference.value):
            estimate = difference.estimate(alpha, pairing.diverged)
            if not difference.has_interval:
                return Contrast(objective, metric, baseline.value, estimate, verdict=f"inconclusive: {estimate.reason}")
            return Contrast(objective, metric, baseline.value, estimate, difference.p_value())
        reason = f"some runs have no {METRICS[metric]}"
    missing = Estimate(None, reason=reason, diverged=pairing.diverged)
    return Contrast(objective, metric, None, missing, verdict=f"inconclusive: {reason}")


def _verdict(contrast: Contrast, significant: bool) -> str:
    change, low, high = contrast.difference.value, contrast.difference.low, contrast.difference.high
    assert change is not None and low is not None and high is not None and contrast.baseline_value is not None
    if not significant:
        return f"no difference larger than {number(max(abs(low), abs(high)), 2)}"
    if contrast.metric == "gap":
        return "better" if abs(contrast.baseline_value + change) < abs(contrast.baseline_value) else "worse"
    return "better" if (change > 0) == (contrast.metric == "test_accuracy") else "worse"


def _rows_by_identity(runs: Runs) -> dict[tuple[object, ...], int]:
    keys = zip(*(runs.columns[name].tolist() for name in ("draw", "seed", "order")), strict=True)
    return {key: row for row, key in enumerate(keys)}
