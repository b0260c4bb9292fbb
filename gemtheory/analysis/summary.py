"""Means with intervals: at the end of training, along curves, and over shifts or the points of a sweep."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gemtheory.analysis.arms import RunsOrPoints, arms_of, with_baselines
from gemtheory.analysis.decomposition import decompose
from gemtheory.analysis.estimates import Bracket, Estimate, Result
from gemtheory.analysis.independent_runs import IndependentRuns
from gemtheory.analysis.metrics import METRICS, check_metric, measured_mean, range_of
from gemtheory.analysis.pairing import Pairing
from gemtheory.analysis.points import named_points, setting_columns
from gemtheory.analysis.uncertainty import alpha_of
from gemtheory.errors import InputError, unknown
from gemtheory.runs import Runs

if TYPE_CHECKING:
    import pandas as pd


def estimate(runs: Runs, metric: str, m: int | None = None, level: float = 0.95) -> Estimate:
    """Estimate the mean of a score over one objective's runs.

    Parameters
    ----------
    runs
        The runs of one objective, such as ``runs["erm"]``.
    metric
        "gamma" (the mean squared gap), "gap" (test loss less training loss), "error_gap" (test error rate less
        training error rate), "train_loss", "test_loss", "train_accuracy", "test_accuracy", or for two classes "auc".
    m
        The size of test set that "gamma" is for; by default the runs' own.
    level
        The confidence level.

    Returns
    -------
    Estimate
        The mean and its confidence limits. Diverged runs are counted and left out.

    Examples
    --------
    >>> runs = gt.Runs.from_arrays([0.10, 0.12, 0.11, 0.09], [0.31, 0.35, 0.30, 0.32], draw=range(4))
    >>> round(gt.estimate(runs, "gap").value, 3)
    0.215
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
    """Estimate by how much one arm's mean score exceeds its baseline's.

    Unlike `compare`, this makes no correction for other comparisons, and gives no verdict.

    Parameters
    ----------
    runs
        A study's runs, or a dict of them such as a sweep's points.
    objective
        The arm. In a sweep this is a point's label, or "label/objective" where the points have several objectives.
    metric, m, level
        As in `estimate`.
    baseline
        As in `compare`.

    Returns
    -------
    Estimate
        The arm's mean less the baseline's, from paired runs where they share their data and seeds.

    Examples
    --------
    >>> old = gt.Runs.from_arrays(test_accuracy=[0.90, 0.80, 0.85], draw=range(3))
    >>> new = gt.Runs.from_arrays(test_accuracy=[0.92, 0.81, 0.88], draw=range(3))
    >>> round(gt.difference({"old": old, "new": new}, "new", "test_accuracy", "old").value, 3)
    0.02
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


def estimate_frame(points: RunsOrPoints, metric: str, m: int | None = None, level: float = 0.95) -> "pd.DataFrame":
    """Tabulate `estimate` for every objective, by epoch or across a sweep.

    Parameters
    ----------
    points
        A study's runs with curves, or a dict of runs such as a sweep's points.
    metric, m, level
        As in `estimate`.

    Returns
    -------
    pandas.DataFrame
        The columns "epoch", or "point" and one for each setting of the sweep; then "objective", "value", "low",
        "high", "reason" and "diverged".
    """
    return frame_by_point(points, lambda runs: [vars(estimate(runs, metric, m, level))])


def terms_frame(points: RunsOrPoints, m: int | None = None, level: float = 0.95) -> "pd.DataFrame":
    """Tabulate `decompose` for every objective, by epoch or across a sweep.

    Parameters
    ----------
    points, m, level
        As in `estimate_frame`.

    Returns
    -------
    pandas.DataFrame
        As from `estimate_frame`, with a row for each "quantity" of a `Decomposition`. B and C have only limits.
    """
    return frame_by_point(points, lambda runs: quantity_records(decompose(runs, m, level)))


def quantity_records(result: Result) -> list[dict[str, Any]]:
    """One record for each of a result's estimates and brackets."""
    found = {name: one for name, one in vars(result).items() if isinstance(one, Estimate | Bracket)}
    columns = ("value", "low", "high", "diverged", "reason")
    return [{"quantity": name} | {key: getattr(one, key, None) for key in columns} for name, one in found.items()]


def frame_by_point(points: RunsOrPoints, records_of: Callable[[Runs], list[dict[str, Any]]]) -> "pd.DataFrame":
    """The records of each objective at each point or epoch, after columns that say which."""
    import pandas as pd

    column, named = named_points(points)
    found = [(point, name, records_of(runs[name])) for point, runs in named.items() for name in runs.objectives]
    settings = setting_columns(named, taken=["objective", "quantity", *vars(Estimate(None))])
    return pd.DataFrame(
        {column: point, **settings[point], "objective": objective, **record}
        for point, objective, records in found
        for record in records
    )
