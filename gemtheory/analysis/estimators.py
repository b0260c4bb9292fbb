"""Unbiased per-run estimators. W is a run's training loss; L and s² are the mean and variance of its M test losses."""

import math

import numpy as np

from gemtheory.analysis.estimates import Estimate
from gemtheory.analysis.evidence import Evidence, PerRun
from gemtheory.analysis.uncertainty import DRAWS, Uncertain
from gemtheory.intervals import MIN_VALUES_FOR_VARIANCE, bonett_interval
from gemtheory.runs import Runs

COLUMNS_OF = {
    "gamma": ["train_loss", "test_loss"],
    "gap": ["train_loss", "test_loss"],
    "error_gap": ["train_accuracy", "test_accuracy"],
}


def gamma(evidence: Evidence) -> PerRun:
    """Γ: (W − L)² + s²(1/m − 1/M)."""
    return _square(evidence, evidence.runs.test_loss - evidence.runs.train_loss, evidence.m)


def squared_gap(evidence: Evidence) -> PerRun:
    """S = B + C: (W − L)² − s²/M."""
    return _square(evidence, evidence.runs.test_loss - evidence.runs.train_loss, np.inf)


def proxy(evidence: Evidence) -> PerRun:
    """P: L² + s²(1/m − 1/M)."""
    return _square(evidence, evidence.runs.test_loss, evidence.m)


def _square(evidence: Evidence, difference: np.ndarray, m: float | None) -> PerRun:
    """The square of L less a constant, as it would be on average with a test set of m examples."""
    if evidence.spread is None:
        return PerRun(difference**2)
    assert m and evidence.design.test_size
    correction = 1 / m - 1 / evidence.design.test_size
    return PerRun(difference**2 + correction * evidence.spread, 2 * difference, correction, bend=1)


def testing_variance(evidence: Evidence) -> PerRun:
    """A: s²/m."""
    assert evidence.spread is not None and evidence.m
    return PerRun(evidence.spread / evidence.m, by_spread=1 / evidence.m, cautious=True)


def proxy_error(evidence: Evidence) -> PerRun:
    """P − Γ: W(2L − W)."""
    train = evidence.runs.train_loss
    return PerRun(train * (2 * evidence.runs.test_loss - train), 2 * train)


def has_metric(runs: Runs, metric: str) -> bool:
    return all(name in runs.columns for name in COLUMNS_OF.get(metric, [metric]))


def measured_mean(evidence: Evidence, metric: str) -> Uncertain:
    """The mean of "gamma", "gap" (L − W), "error_gap" (test error − training error), or a loss or accuracy."""
    columns = evidence.runs.columns
    match metric:
        case "gamma":
            return evidence.mean(gamma(evidence))
        case "gap":
            return evidence.mean(PerRun(columns["test_loss"] - columns["train_loss"], 1))
        case "error_gap":
            return evidence.mean(PerRun(columns["train_accuracy"] - columns["test_accuracy"], -1), of="test_correct")
        case "test_accuracy":
            return evidence.mean(PerRun(columns[metric], 1), of="test_correct")
        case _:
            return evidence.mean(PerRun(columns[metric], float(metric == "test_loss")))


def train_loss_variance_by_unit(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Values for each unit whose mean is V (the variance between units plus that within), and each unit's mean W."""
    train = evidence.runs.train_loss - evidence.runs.train_loss[0]  # constant losses then give exactly zero
    means = evidence.unit_means(train)
    within = evidence.unit_means((train - means[evidence.unit]) ** 2)
    return (means - means.mean()) ** 2 * evidence.units / (evidence.units - 1) + within, means


def train_loss_variance(evidence: Evidence, alpha: float) -> Estimate:
    """V = Var(W)."""
    if evidence.units < 2:
        return evidence.unavailable("a variance needs at least 2 independent runs")
    per_unit, means = train_loss_variance_by_unit(evidence)
    return variance_estimate(
        Uncertain(float(per_unit.mean()), {DRAWS: per_unit}, cautious=True), means, alpha, evidence.diverged
    )


def variance_estimate(variance: Uncertain, means: np.ndarray, alpha: float, diverged: int) -> Estimate:
    """The interval of a quantity that is Var(`means`) plus smaller terms.

    Bonett's interval alone covers too seldom when losses are skewed, and the t–Hall hull when there are few units,
    so this is the hull of both.
    """
    if len(means) < MIN_VALUES_FOR_VARIANCE:
        reason = f"an interval for a variance needs at least {MIN_VALUES_FOR_VARIANCE} independent runs"
        return Estimate(variance.value, reason=reason, diverged=diverged)
    rest = variance.value - float(means.var(ddof=1))
    bonett_low, bonett_high = (limit + rest for limit in bonett_interval(means, alpha))
    low, high = variance.interval(alpha)
    if variance.value > 0:  # a variance's errors scale with it, so the lower limit is taken on the log scale
        low = variance.value * math.exp(low / variance.value - 1)
    low, high = min(low, bonett_low), max(high, bonett_high)
    return Estimate(variance.value, min(max(low, 0.0), variance.value), max(high, 0.0), diverged=diverged)
