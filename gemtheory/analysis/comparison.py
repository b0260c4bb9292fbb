"""Whether an arm does better than a baseline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gemtheory.analysis import verdicts
from gemtheory.analysis.arms import RunsOrPoints, arms_of, with_baselines
from gemtheory.analysis.estimates import Estimate, Result
from gemtheory.analysis.metrics import COMPARED, METRICS, has_metric, is_accuracy, to_percent, unit_of
from gemtheory.analysis.notes import notes_once
from gemtheory.analysis.pairing import Pairing, sample_for_comparing, sign_test
from gemtheory.analysis.setting import Setting
from gemtheory.analysis.uncertainty import DRAWS, Uncertain, alpha_of
from gemtheory.analysis.verdicts import Judgement, Verdict
from gemtheory.errors import InputError, unknown
from gemtheory.symbols import Writable
from gemtheory.tables import MISSING, Table, number

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Contrast(Writable):
    """One arm less its baseline, in one metric.

    Attributes
    ----------
    objective, baseline, metric
        The names of the arm, of its baseline and of the score.
    baseline_value, difference
        The baseline's mean, and the arm's mean less that, with its interval.
    p_value, p_holm
        The p-value before and after Holm's correction over the arms.
    verdict, reason
        "better", "worse", "equivalent" or "undecided", and what qualifies it.
    draws_needed
        For an undecided difference, the draws in all that would decide one of its size.
    wins, baseline_wins
        The shares of the paired draws that each side wins. Ties go to neither.
    diverged, baseline_diverged
        How many of each side's runs diverged.
    """

    objective: str
    metric: str
    baseline_value: float | None
    difference: Estimate
    p_value: float | None
    p_holm: float | None
    verdict: Verdict
    reason: str | None
    draws_needed: int | None
    baseline: str
    wins: float | None
    baseline_wins: float | None
    diverged: int
    baseline_diverged: int


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """The result of `compare`. Index it by arm and metric, as in ``comparison["gem", "gamma"]``.

    Attributes
    ----------
    baseline
        The baseline as it was given.
    contrasts
        A `Contrast` for each arm and metric.
    pairing
        For each arm in turn, a sentence on how its runs were paired with the baseline's.
    setting
        The baseline's runs: their number, what was random in them, and what to beware of.
    to_points
        The factor that turns a difference in accuracy into percentage points.
    """

    baseline: str
    contrasts: tuple[Contrast, ...]
    pairing: tuple[str, ...]
    setting: Setting
    to_points: float = 100

    def __getitem__(self, arm_and_metric: tuple[object, ...]) -> Contrast:
        """As in `comparison["gem", "gamma"]`; for a sweep also `comparison[point, "gem", "gamma"]`."""
        found = {(contrast.objective, contrast.metric): contrast for contrast in self.contrasts}
        key = "/".join(map(str, arm_and_metric[:-1])), str(arm_and_metric[-1])
        if key not in found:
            raise unknown("objective and metric", arm_and_metric, map(str, found))
        return found[key]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each contrast. `baseline` is the baseline's mean, and `against` its name."""
        import pandas as pd

        rest = ("p_value", "p_holm", "verdict", "reason", "draws_needed", "wins", "baseline_wins")
        return pd.DataFrame(
            {"objective": c.objective, "metric": c.metric, "baseline": c.baseline_value}
            | {"difference": c.difference.value, "low": c.difference.low, "high": c.difference.high}
            | {name: getattr(c, name) for name in (*rest, "diverged", "baseline_diverged")}
            | {"against": c.baseline}
            for c in self.contrasts
        )

    def scale_of(self, metric: str) -> float:
        """The factor by which a metric is printed."""
        return self.to_points if is_accuracy(metric) else 1

    def table(self) -> Table:
        rows = []
        for c in self.contrasts:
            scale = self.scale_of(c.metric)
            rows.append(
                [
                    c.objective,
                    METRICS[c.metric].label + unit_of(c.metric, is_change=True),
                    MISSING if c.baseline_value is None else f"{scale * c.baseline_value:#.3g}".rstrip("."),
                    *c.difference.cells(scale, signed=True),
                    MISSING if c.wins is None else f"{c.wins:.0%}, {c.baseline_wins:.0%}",
                    "<0.001" if c.p_holm is not None and c.p_holm < 0.001 else number(c.p_holm, 2),
                    f"{c.verdict}: {c.reason}" if c.reason else c.verdict,
                ]
            )
        interval = f"{100 * self.setting.level:g}% interval"
        counts, *rest = self.setting.notes()
        return Table(
            self.setting.titled(f"Differences from {self.baseline}"),
            ["objective", "metric", "baseline", "difference", interval, "won, lost", "p (Holm)", "verdict"],
            rows,
            [*self.method_notes(), f"{self.contrasts[0].baseline}: {counts}", *rest],
            last_has_remarks=True,
        )

    def method_notes(self) -> list[str]:
        """How the arms were paired, and how to read the verdicts."""
        arms = dict.fromkeys(contrast.objective for contrast in self.contrasts)
        notes = notes_once({arm: [note] for arm, note in zip(arms, self.pairing, strict=True)})
        if len(arms) > 1:
            notes.append(
                "Verdicts use Holm's correction over the arms, within each metric. Each interval stands alone."
            )
        if any(contrast.draws_needed for contrast in self.contrasts):
            notes.append(
                "The draws that would decide give 80% power if the true difference is the one seen. Run them with a "
                "new root_seed: adding draws until a verdict appears makes false ones likelier."
            )
        return notes


def compare(
    runs: RunsOrPoints,
    baseline: object = "erm",
    m: int | None = None,
    level: float = 0.95,
    *,
    margin: Mapping[str, float] | None = None,
) -> Comparison:
    """Each arm less its baseline in Γ, signed gap, test loss, accuracy and AUC, as far as the runs have them.

    Parameters
    ----------
    runs
        A study's runs, or a dict of them such as a sweep's points. Runs are paired by draw and seed where they have
        the same data and root seed.
    baseline
        An objective, which in a sweep is compared within each point; a point, whose objectives are compared with
        their namesakes at the other points; or one arm for all, as "point/objective".
    m
        The size of test set that Γ is for; by default the baseline's.
    level
        The confidence level.
    margin
        For any of the metrics, the largest difference that does not matter, as ``{"test_accuracy": 0.002}``.

    Returns
    -------
    Comparison
        A verdict for each arm and metric: "better", "worse", "equivalent" (only with a margin) or "undecided".

    Examples
    --------
    >>> old = gt.Runs.from_arrays(test_accuracy=[0.90, 0.80, 0.85, 0.87], draw=range(4))
    >>> new = gt.Runs.from_arrays(test_accuracy=[0.92, 0.81, 0.87, 0.89], draw=range(4))
    >>> gt.compare({"old": old, "new": new}, baseline="old")["new", "test_accuracy"].verdict
    'better'
    """
    alpha = alpha_of(level)
    pairings = [Pairing(arm, other, m) for arm, other in with_baselines(arms_of(runs), baseline)]
    having = {
        metric: [one for one in pairings if has_metric(one.arm.runs, metric) and has_metric(one.baseline.runs, metric)]
        for metric in COMPARED
    }
    having = {metric: those for metric, those in having.items() if those}
    if not having:
        raise InputError("a comparison needs a test loss or a test accuracy that both arms have")
    margins = _checked(margin, list(having))
    p_divergence = _holm([pairing.p_divergence() for pairing in pairings])
    diverges = {pairing: p is not None and p < alpha for pairing, p in zip(pairings, p_divergence, strict=True)}
    contrasts = [
        contrast
        for metric, those in having.items()
        for contrast in _contrasts(those, metric, alpha, margins.get(metric), diverges)
    ]
    compared = [one for one in pairings if any(one in those for those in having.values())]
    order = {pairing.arm.name: place for place, pairing in enumerate(compared)}
    return Comparison(
        str(baseline),
        tuple(sorted(contrasts, key=lambda contrast: order[contrast.objective])),
        tuple(pairing.note() for pairing in compared),
        sample_for_comparing(pairings[0].baseline.runs, m).setting(level),
        to_percent(having.get("test_accuracy", pairings)[0].baseline.runs, "test_accuracy"),
    )


def _checked(margin: Mapping[str, float] | None, metrics: list[str]) -> Mapping[str, float]:
    if margin is None:
        return {}
    if not isinstance(margin, Mapping):
        raise InputError(f"a margin belongs to one metric; give it as in margin={{{metrics[-1]!r}: {margin!r}}}")
    for metric, size in margin.items():
        if metric not in metrics:
            raise unknown("metric in margin", metric, metrics)
        if not (isinstance(size, Real) and 0 < float(size) < math.inf):
            raise InputError(f"the margin for {metric} must be a number above 0, in that metric's units, not {size!r}")
    return margin


def _contrasts(
    pairings: Sequence[Pairing], metric: str, alpha: float, margin: float | None, diverges: Mapping[Pairing, bool]
) -> list[Contrast]:
    """One metric's contrasts, which Holm's correction treats as one family."""
    measured = [pairing.measure(metric, alpha) for pairing in pairings]
    tested = [means[0] if means and means[0].has_interval else None for _, means in measured]
    p_values = [difference.p_value() if difference else None for difference in tested]
    p_holm = _holm(p_values)
    p_within = _holm([difference.p_within(margin) if difference and margin else None for difference in tested])
    family = sum(difference is not None for difference in tested)

    contrasts = []
    for pairing, (estimate, means), p, holm, within in zip(pairings, measured, p_values, p_holm, p_within, strict=True):
        won = lost = draws = 0
        if pairing.paired and (means or not pairing.sides):
            won, lost, draws = pairing.wins(_leads(metric, *means) if means else None)
        if means is None or p is None or holm is None:
            judgement = Judgement("undecided", estimate.reason)
        elif margin and within is not None and within < alpha:
            shown = number(margin * to_percent(pairing.baseline.runs, metric))
            judgement = verdicts.equivalent(f"{shown} points" if is_accuracy(metric) else shown, differs=p < alpha)
        elif holm < alpha:
            judgement = Judgement("better" if _lead(metric, means[0].value, means[1].value) > 0 else "worse")
        else:
            judgement = verdicts.undecided(means[0], alpha / family, margin)
            if p < alpha:
                judgement = _explained(judgement, "not after Holm's correction")
            elif sign_test(won, lost) < alpha / family:
                judgement = _explained(
                    judgement, f"{'wins' if won > lost else 'loses'} most draws, but not clearly in the mean"
                )
        judgement = verdicts.counting_divergence(judgement, pairing, diverges[pairing])
        contrasts.append(
            Contrast(
                objective=pairing.arm.name,
                metric=metric,
                baseline_value=means[1].value if means else None,
                difference=estimate,
                p_value=p,
                p_holm=holm,
                verdict=judgement.verdict,
                reason=judgement.reason,
                draws_needed=judgement.draws_needed,
                baseline=pairing.baseline.name,
                wins=won / draws if draws else None,
                baseline_wins=lost / draws if draws else None,
                diverged=int(pairing.arm.runs.diverged.sum()),
                baseline_diverged=int(pairing.baseline.runs.diverged.sum()),
            )
        )
    return contrasts


def _explained(judgement: Judgement, remark: str) -> Judgement:
    return replace(judgement, reason=f"{remark}; {judgement.reason}")


def _lead(metric: str, change: Any, baseline: Any) -> Any:
    """Above zero where the arm is better. A gap is better nearer to zero."""
    if metric == "gap":
        return abs(baseline) - abs(baseline + change)
    return change if METRICS[metric].is_share else -change


def _leads(metric: str, difference: Uncertain, baseline: Uncertain) -> np.ndarray:
    return np.asarray(_lead(metric, difference.sources[DRAWS], baseline.sources[DRAWS]))


def _holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction. A missing p-value is no part of the family."""
    tested = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    adjusted, least = list(p_values), 0.0
    for rank, (p, place) in enumerate(tested):
        adjusted[place] = least = min(max(least, (len(tested) - rank) * p), 1.0)
    return adjusted
