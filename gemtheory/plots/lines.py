"""Scores, their differences and the proxy, by epoch or across the points of a sweep."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from gemtheory.analysis.arms import RunsOrPoints, arms_of, with_baselines
from gemtheory.analysis.audit import audit_frame
from gemtheory.analysis.metrics import METRICS, check_metric, to_percent, unit_of
from gemtheory.analysis.pairing import Pairing
from gemtheory.analysis.points import named_points
from gemtheory.analysis.summary import estimate_frame, terms_frame
from gemtheory.analysis.uncertainty import alpha_of
from gemtheory.errors import unknown
from gemtheory.plots.series import add_legend, draw_by_epoch, draw_by_point, in_percent, log_scale
from gemtheory.plots.style import axes, literal, look, series_label, style
from gemtheory.runs import Runs

AXIS_LABELS = {name: metric.label for name, metric in METRICS.items()} | {
    "gamma": "Γ, mean of (test − training loss)²",
    "gap": "test loss − training loss",
    "error_gap": "test error − training error",
}
AUDITED = {"gamma": "Γ", "proxy": "proxy on test data", "training_proxy": "proxy on training batches"}
TERMS = {"gamma": "Γ", "test_variance": "A", "squared_gap": "B + C", "var_train_loss": "Var(training loss)"}


@style()
def curves(runs: RunsOrPoints, metric: str = "gamma", ax: Axes | None = None) -> Axes:
    """Draw a score by epoch for each arm, with 95% bands. Scores on the training set are dashed.

    Parameters
    ----------
    runs
        A study's runs with curves, or a dict of them such as a sweep's points.
    metric
        As in `estimate`; or "loss" or "accuracy", for the training and the test curve together.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
    """
    arms, ax = arms_of(runs), axes(ax)
    if metric in ("loss", "accuracy"):
        return curves(runs, f"test_{metric}", curves(runs, f"train_{metric}", ax))
    side, _, score = metric.partition("_")
    suffix = {"train": ", training", "test": ", test"}.get(side, "")
    frames = {arm.name: estimate_frame(arm.runs, metric) for arm in arms}
    series = {series_label(name, rows["diverged"].max()) + suffix: rows for name, rows in frames.items()}
    draw_by_epoch(ax, series, "--" if side == "train" else "-")
    has_both_sides = suffix and score in ax.get_ylabel() and AXIS_LABELS[metric] not in ax.get_ylabel()
    _name_score(ax, score if has_both_sides else AXIS_LABELS[metric], metric, arms[0].runs)
    return ax


@style()
def sweep(
    points: RunsOrPoints,
    metric: str = "test_accuracy",
    ax: Axes | None = None,
    *,
    x: str | None = None,
    log: bool | None = None,
    m: int | None = None,
) -> Axes:
    """Draw each objective's score against a setting of a sweep, with 95% intervals.

    Parameters
    ----------
    points
        A sweep's points, or any dict of runs, such as those under several shifts.
    metric, m
        As in `estimate`.
    ax
        The axes to draw on; by default those of a new figure.
    x
        The setting on the horizontal axis, such as "data.n_train". By default it is the numeric one with the most
        values. Each combination of the other settings gets a line of its own.
    log
        Whether that axis is logarithmic. By default it is, if that spaces the values more evenly.

    Returns
    -------
    Axes
    """
    frame = estimate_frame(points, metric, m if metric == "gamma" else None)
    groups = frame.groupby("objective", sort=False)
    series = {series_label(str(name), _diverged(rows)): rows for name, rows in groups}
    ax, values = _draw(ax, points, series, x, log), frame["value"].astype(float)
    if metric in ("gamma", "train_loss", "test_loss") and 0 < 20 * values.min() < values.max():
        log_scale(ax, frame)
    _name_score(ax, AXIS_LABELS[metric], metric, arms_of(points)[0].runs)
    return ax


@style()
def sweep_terms(
    points: RunsOrPoints,
    objective: str | None = None,
    m: int | None = None,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    log: bool | None = None,
) -> Axes:
    """Draw Γ, A, B + C and the variance of the training loss against a setting of a sweep, or by epoch.

    The last is an upper bound on B. The vertical axis is logarithmic, so an estimate below zero has only its interval.

    Parameters
    ----------
    points, ax, x, log
        As in `sweep`.
    objective
        Whose terms to draw; by default the first objective's.
    m
        The size of test set that Γ and A are for; by default the runs' own.

    Returns
    -------
    Axes
    """
    objective = objective or arms_of(points)[0].objective
    chosen = of_objective(points, objective)
    return _squares(terms_frame(chosen, m), TERMS, chosen, objective, ax, x, log)


@style()
def audit(
    points: RunsOrPoints,
    objective: str = "erm",
    m: int | None = None,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    log: bool | None = None,
) -> Axes:
    """Draw Γ beside the proxy that GEM penalises in its place, by epoch or across a sweep.

    Parameters
    ----------
    points, objective, m, ax, x, log
        As in `sweep_terms`.

    Returns
    -------
    Axes
    """
    chosen = of_objective(points, objective)
    return _squares(audit_frame(chosen, m), AUDITED, chosen, objective, ax, x, log)


@style()
def differences(
    points: RunsOrPoints,
    metric: str = "test_accuracy",
    baseline: object = "erm",
    ax: Axes | None = None,
    *,
    x: str | None = None,
    log: bool | None = None,
    m: int | None = None,
) -> Axes:
    """Draw each arm's score less its baseline's, by epoch or across a sweep.

    Paired runs make these 95% intervals far narrower than those of `sweep` and `curves`.

    Parameters
    ----------
    points, metric, ax, x, log
        As in `sweep`.
    baseline, m
        As in `compare`.

    Returns
    -------
    Axes
    """
    frame = difference_frame(points, metric, baseline, m)
    arms = arms_of(points)
    names = list(dict.fromkeys(arm.objective for arm in arms))
    # The baseline keeps its empty place, so that colours agree with `sweep`'s.
    rows = {name: frame[frame["objective"] == name] for name in names}
    series = {series_label(name, _diverged(part)): part for name, part in rows.items()}
    ax = axes(ax)
    colour = look(names.index(str(baseline)))["color"] if baseline in names else "grey"
    ax.axhline(0, color=colour, linewidth=0.8, zorder=0)
    _draw(ax, points, series, x, log)
    _name_score(ax, f"change in {METRICS[metric].label}\nfrom {literal(baseline)}", metric, arms[0].runs, True)
    return ax


def difference_frame(points: RunsOrPoints, metric: str, baseline: object, m: int | None) -> pd.DataFrame:
    column, named = named_points(points)
    records = []
    for arm, other in with_baselines(arms_of(named), baseline):
        check_metric(arm.runs, metric)
        check_metric(other.runs, metric)
        change = Pairing(arm, other, m).measure(metric, alpha_of(0.95))[0]
        records.append({column: arm.point, "objective": arm.objective} | vars(change))
    return pd.DataFrame(records)


def of_objective(points: RunsOrPoints, objective: str) -> RunsOrPoints:
    """One objective's runs, at the points that have it."""
    if isinstance(points, Runs):
        return points[objective]
    arms = arms_of(points)
    chosen = {arm.point: arm.runs for arm in arms if arm.objective == objective}
    if not chosen:
        raise unknown("objective", objective, {arm.objective for arm in arms})
    return chosen


def _name_score(ax: Axes, label: str, metric: str, runs: Runs, is_change: bool = False) -> None:
    ax.set_ylabel(label + unit_of(metric, is_change))
    if to_percent(runs, metric) != 1:
        in_percent(ax.yaxis)
    add_legend(ax)


def _squares(
    frame: pd.DataFrame,
    quantities: Mapping[str, str],
    points: RunsOrPoints,
    objective: str,
    ax: Axes | None,
    *axis: Any,
) -> Axes:
    frame = frame.astype({"value": float, "low": float, "high": float})
    frame["value"] = frame["value"].where(frame["value"] > 0)
    series = {label: frame[frame["quantity"] == name] for name, label in quantities.items()}
    ax = _draw(
        ax, points, {label: rows.dropna(subset=["value", "high"], how="all") for label, rows in series.items()}, *axis
    )
    ax.set_ylabel(f"squared loss, {series_label(objective, _diverged(series['Γ']))}")
    drawn = pd.concat(series.values())
    if drawn["value"].notna().any():
        log_scale(ax, drawn)
    add_legend(ax)
    return ax


def _diverged(rows: pd.DataFrame) -> int:
    """Points have runs of their own, and epochs show the same runs again."""
    return int(max(rows["diverged"], default=0) if "epoch" in rows else rows["diverged"].sum())


def _draw(
    ax: Axes | None, points: RunsOrPoints, series: Mapping[str, pd.DataFrame], x: str | None, log: bool | None
) -> Axes:
    ax = axes(ax)
    if isinstance(points, Runs):
        draw_by_epoch(ax, series)
    else:
        draw_by_point(ax, series, list(points), x, log)
    return ax
