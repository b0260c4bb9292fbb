"""Unbiased per-run estimators. W is a run's training loss; L and s² are the mean and variance of its M test losses."""

import math
from dataclasses import replace

import numpy as np

from gemtheory.analysis.estimates import Estimate
from gemtheory.analysis.independent_runs import IndependentRuns, PerRun
from gemtheory.analysis.noise import sizes_of_test_sets
from gemtheory.analysis.uncertainty import Uncertain, within_range
from gemtheory.intervals import ASSUMED_KURTOSIS, MIN_VALUES_FOR_VARIANCE, bonett_interval, long_tail_factor


def gamma(sample: IndependentRuns) -> PerRun:
    """Γ: (W − L)² + s²(1/m − 1/M)."""
    return _square(sample, sample.runs.test_loss - sample.runs.train_loss, sample.m)


def squared_gap(sample: IndependentRuns) -> PerRun:
    """S = B + C: (W − L)² − s²/M."""
    return _square(sample, sample.runs.test_loss - sample.runs.train_loss, np.inf)


def proxy(sample: IndependentRuns) -> PerRun:
    """P: L² + s²(1/m − 1/M)."""
    return _square(sample, sample.runs.test_loss, sample.m)


def _square(sample: IndependentRuns, difference: np.ndarray, m: float | None) -> PerRun:
    """The square of L less a constant, as it would be on average with a test set of m examples."""
    if sample.spread is None:
        return PerRun(difference**2, 2 * difference, bend=1)
    assert m
    correction = 1 / m - 1 / sizes_of_test_sets(sample.runs)
    return PerRun(difference**2 + correction * sample.spread, 2 * difference, correction, bend=1)


def testing_variance(sample: IndependentRuns) -> PerRun:
    """A: s²/m."""
    assert sample.spread is not None and sample.m
    return PerRun(sample.spread / sample.m, by_spread=1 / sample.m, kind="term")


def proxy_error(sample: IndependentRuns) -> PerRun:
    """P − Γ: W(2L − W)."""
    train = sample.runs.train_loss
    return PerRun(train * (2 * sample.runs.test_loss - train), 2 * train)


def train_loss_variance_by_unit(sample: IndependentRuns) -> tuple[np.ndarray, np.ndarray]:
    """Values for each unit whose mean is V (the variance between units plus that within), and each unit's mean W."""
    train = sample.runs.train_loss - sample.runs.train_loss[0]  # constant losses then give exactly zero
    means = sample.unit_means(train)
    within = sample.unit_means((train - means[sample.unit]) ** 2)
    return (means - means.mean()) ** 2 * sample.units / (sample.units - 1) + within, means


def train_loss_variance(sample: IndependentRuns, alpha: float) -> Estimate:
    """V = Var(W)."""
    if sample.units < 2:
        return sample.unavailable("a variance needs at least 2 independent runs")
    per_unit, means = train_loss_variance_by_unit(sample)
    seen = variance_estimate(sample.over_draws(per_unit, "term"), means, alpha, sample.diverged)
    # Draws that overlap vary less than fresh ones, but only in the part of V that comes from the data. One run to a
    # draw does not show that part: the value and upper limit take it to be all of V, and the lower limit none.
    assert seen.value is not None
    scale = 1 + sample.overlap.ratio_for_training_scores * _share_from_data(sample, seen.value, means)
    if seen.high is None:
        return replace(seen, value=scale * seen.value)
    high = max(seen.high, seen.value * long_tail_factor(sample.units, alpha))
    return replace(seen, value=scale * seen.value, high=high / (1 - sample.overlap.train_share))


def _share_from_data(sample: IndependentRuns, variance: float, means: np.ndarray) -> float:
    if not variance or (sample.unit_sizes < 2).any():
        return 1.0
    sizes = sample.unit_sizes
    from_seeds = (variance - means.var(ddof=1)) / np.mean((sizes - 1) / sizes)
    return float(np.clip(1 - from_seeds / variance, 0, 1))


def variance_assumptions(sample: IndependentRuns) -> list[str]:
    """What `train_loss_variance` takes for granted."""
    if sample.units < MIN_VALUES_FOR_VARIANCE:
        return []
    assumptions = [
        f"The upper limit of Var(Ω(D,θ̂)) allows for training losses with a kurtosis of {ASSUMED_KURTOSIS}, or the "
        "runs' own if that is larger. With a longer tail that the runs did not show, it is too low."
    ]
    if sample.overlap.train_share:
        assumptions.append(
            f"The data's part of Var(Ω(D,θ̂)) is divided by 1 − {sample.overlap.train_share:.3g}, as overlapping "
            "training sets vary less than fresh ones. Without several seeds to a draw, all of it counts as the data's."
        )
    return assumptions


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
    return within_range(variance.value, min(low, variance.value), high, diverged, floor=0.0)
