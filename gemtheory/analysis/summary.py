"""Means with intervals: at the end of training, along curves, and over shifts or the points of a sweep."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gemtheory.analysis.comparison import Pairing
from gemtheory.analysis.estimates import Estimate
from gemtheory.analysis.estimators import COLUMNS_OF, has_metric, measured_mean
from gemtheory.analysis.evidence import Evidence
from gemtheory.analysis.uncertainty import alpha_of
from gemtheory.errors import InputError, unknown
from gemtheory.runs import LOSSES_AND_ACCURACIES, Runs

if TYPE_CHECKING:
    import pandas as pd

METRICS = ("gamma", "gap", "error_gap", *LOSSES_AND_ACCURACIES)


def estimate(runs: Runs, metric: str, m: int | None = None, level: float = 0.95) -> Estimate:
    """One objective's mean `metric`. "gamma" and "error_gap" are the two kinds of curve in the paper's Figure 4."""
    _check_metric(runs, metric)
    evidence = Evidence(runs, m)
    if not evidence.units:
        return evidence.unavailable()
    floor = 0 if metric == "gamma" else -float("inf")
    return measured_mean(evidence, metric).estimate(alpha_of(level), evidence.diverged, floor)


def difference(
    runs: Runs, objective: str, metric: str, baseline: str = "erm", m: int | None = None, level: float = 0.95
) -> Estimate:
    """One objective's mean `metric` less the baseline's, paired by draw and seed."""
    _check_metric(runs, metric)
    pairing = Pairing(runs, objective, baseline, m)
    if not pairing.sides:
        return Estimate(None, reason="no pair of runs finished", diverged=pairing.diverged)
    return pairing.difference(metric)[0].estimate(alpha_of(level), pairing.diverged)


def _check_metric(runs: Runs, metric: str) -> None:
    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    if not has_metric(runs, metric):
        raise InputError(f"{metric} needs {' and '.join(COLUMNS_OF.get(metric, [metric]))}, which these runs lack")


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
    """Runs stand for their curves."""
    if not isinstance(points, Runs):
        return "point", points
    points.require_curves()
    return "epoch", {epoch: points.at(epoch) for epoch in points.design.epochs}
