"""Means with intervals: at the end of training, along curves, and over shifts or the points of a sweep."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gemtheory.analysis.arms import RunsOrPoints, arms_of, with_baselines
from gemtheory.analysis.estimates import Estimate
from gemtheory.analysis.independent_runs import IndependentRuns
from gemtheory.analysis.metrics import METRICS, check_metric, measured_mean, range_of
from gemtheory.analysis.pairing import Pairing
from gemtheory.analysis.uncertainty import alpha_of
from gemtheory.errors import InputError, unknown
from gemtheory.runs import Runs

if TYPE_CHECKING:
    import pandas as pd


def estimate(runs: Runs, metric: str, m: int | None = None, level: float = 0.95) -> Estimate:
    """One objective's mean `metric`, with its interval at `level`.

    `metric` is "gamma" (for test sets of `m`), "gap", "error_gap", "auc", or the training or test loss or accuracy,
    as "test_loss". "gamma" and "error_gap" are the two kinds of curve in the paper's Figure 4.
    """
    sample = IndependentRuns(runs, m)
    check_metric(runs, metric)
    if not sample.units:
        return sample.unavailable("every run diverged")
    mean = measured_mean(sample, metric)
    if math.isnan(mean.value):
        return sample.unavailable(f"some runs have no {METRICS[metric].label}")
    return mean.estimate(alpha_of(level), sample.diverged, *range_of(sample.runs, metric))


def difference(
    runs: RunsOrPoints,
    objective: object,
    metric: str,
    baseline: object = "erm",
    m: int | None = None,
    level: float = 0.95,
) -> Estimate:
    """One arm's mean `metric` less its baseline's, with an interval that stands alone.

    The arguments are those of `compare` and `estimate`. In a sweep, `objective` is a point, or "point/objective"
    where the points have several.
    """
    arms, name = arms_of(runs), str(objective)
    named = [arm for arm in arms if name in (arm.name, f"{arm.point}/{arm.objective}")]
    if not named:
        raise unknown("objective", name, [arm.name for arm in arms])
    other = next((other for arm, other in with_baselines(arms, baseline) if arm is named[0]), None)
    if other is None:
        raise InputError(f"{name!r} is itself the baseline {baseline!r}, or has no counterpart there")
    for arm in (named[0], other):
        check_metric(arm.runs, metric)
    return Pairing(named[0], other, m).measure(metric, alpha_of(level))[0]


def estimate_frame(
    points: Runs | Mapping[Any, Runs], metric: str, m: int | None = None, level: float = 0.95
) -> "pd.DataFrame":
    """`estimate` for every objective, at each measured epoch of some runs or at each point of a mapping."""
    import pandas as pd

    column, points = named_points(points)
    return pd.DataFrame(
        {column: point, "objective": objective} | vars(estimate(runs[objective], metric, m, level))
        for point, runs in points.items()
        for objective in runs.objectives
    )


def named_points(points: Runs | Mapping[Any, Runs]) -> tuple[str, Mapping[Any, Runs]]:
    """The name of an axis and the runs along it: a mapping as it is, or one study's runs at each measured epoch."""
    if not isinstance(points, Runs):
        return "point", points
    points.require_curves()
    return "epoch", {epoch: points.at(epoch) for epoch in points.design.epochs}
