"""An estimate with its interval, by epoch or across the points of a sweep."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gemtheory.analysis.arms import RunsOrPoints, arms_of, with_baselines
from gemtheory.analysis.audit import audit_frame
from gemtheory.analysis.metrics import check_metric
from gemtheory.analysis.pairing import Pairing
from gemtheory.analysis.summary import estimate_frame, named_points
from gemtheory.analysis.uncertainty import alpha_of
from gemtheory.plots.style import axes, literal, look, noting_interval, series_label, style
from gemtheory.runs import Runs

METRICS = {
    "gamma": "(test loss − training loss)²",
    "gap": "test loss − training loss",
    "error_gap": "test error − training error",
    "auc": "test AUC",
}
AUDITED = {"gamma": "Γ", "proxy": "proxy on test data", "training_proxy": "proxy on training batches"}


@style()
def curves(runs: RunsOrPoints, metric: str = "gamma", ax: Axes | None = None) -> Axes:
    """Each arm of a study or a sweep by epoch, with 95% bands.

    "gamma" and "error_gap" are the two kinds of curve in the paper's Figure 4.
    """
    frames = [estimate_frame(arm.runs, metric).assign(objective=arm.name) for arm in arms_of(runs)]
    return _estimates(pd.concat(frames), metric, axes(ax))


@style()
def sweep(points: RunsOrPoints, metric: str = "test_accuracy", ax: Axes | None = None) -> Axes:
    """Each objective's `metric` at the points of a sweep, or under shifts, with 95% intervals."""
    return _estimates(estimate_frame(points, metric), metric, axes(ax))


def _estimates(frame: pd.DataFrame, metric: str, ax: Axes) -> Axes:
    groups = frame.groupby("objective", sort=False)
    _draw(ax, frame, {series_label(str(name), rows["diverged"].max()): rows for name, rows in groups})
    ax.set_ylabel(METRICS.get(metric, metric.replace("_", " ")))
    return ax


@style()
def differences(
    points: RunsOrPoints, metric: str = "test_accuracy", baseline: object = "erm", ax: Axes | None = None
) -> Axes:
    """Each arm less its baseline, by epoch or across a sweep. Pairing makes these 95% intervals far narrower.

    `baseline` is an objective, a point or one arm, as in `compare`.
    """
    column, named = named_points(points)
    arms = arms_of(named)
    records = []
    for arm, other in with_baselines(arms, baseline):
        check_metric(arm.runs, metric)
        change = Pairing(arm, other).measure(metric, alpha_of(0.95))[0]
        records.append({column: arm.point, "objective": arm.objective} | vars(change))
    frame, names = pd.DataFrame(records), list(dict.fromkeys(arm.objective for arm in arms))
    ax, rows = axes(ax), {name: frame[frame["objective"] == name] for name in names}
    ax.axhline(0, color=look(names.index(str(baseline)))["color"] if baseline in names else "grey", linewidth=0.8)
    # The baseline keeps its empty place, so that colours agree with `sweep`'s.
    _draw(ax, frame, {series_label(name, max(part["diverged"], default=0)): part for name, part in rows.items()})
    change_in = metric.replace("gamma", "Γ").replace("auc", "AUC").replace("_", " ")
    ax.set_ylabel(f"change in {change_in} from {literal(baseline)}")
    return ax


@style()
def audit(points: RunsOrPoints, objective: str = "erm", m: int | None = None, ax: Axes | None = None) -> Axes:
    """Γ beside the proxy, by epoch or across a sweep."""
    chosen = (
        points[objective] if isinstance(points, Runs) else {label: runs[objective] for label, runs in points.items()}
    )
    ax, frame = axes(ax), audit_frame(chosen, m)
    _draw(ax, frame, {label: frame[frame["quantity"] == name] for name, label in AUDITED.items()})
    ax.set(yscale="log", ylabel=f"squared loss ({series_label(objective, frame['diverged'].max())})")
    return ax


def _draw(ax: Axes, frame: pd.DataFrame, series: Mapping[str, pd.DataFrame]) -> None:
    column = frame.columns[0]
    points = list(dict.fromkeys(frame[column]))
    # A lone number gives no scale by which to set its bars apart, so it is drawn as a name.
    numeric = column == "epoch" or (len(points) > 1 and all(isinstance(point, Real) for point in points))
    for index, (title, rows) in enumerate(series.items()):
        if rows.empty:
            continue
        value, low, high = (rows[name].to_numpy(float) for name in ("value", "low", "high"))
        label = noting_interval(title, not np.isnan(low).all())
        x, marks = np.array([point if numeric else points.index(point) for point in rows[column]], float), look(index)
        if column == "epoch":
            ax.plot(x, value, label=label, markevery=max(len(x) // 8, 1), **marks)
            ax.fill_between(x, low, high, color=marks["color"], alpha=0.2, linewidth=0)
        else:
            room = 0.4 * min(np.diff(sorted(points))) if numeric else 0.5  # so that no bar hides another
            x += room * ((index + 0.5) / len(series) - 0.5)
            ax.plot(x, value, label=label, linestyle="-" if numeric else "", **marks)
            ax.vlines(x, low, high, color=marks["color"])
    if column == "epoch":
        ax.set_xlabel("epoch")
    elif not numeric:
        _name_ticks(ax, [str(point) for point in points])
    ax.legend()


def _name_ticks(ax: Axes, labels: list[str]) -> None:
    """A setting that all labels share, as in "data.n_train=100", names the axis."""
    settings = {label.partition("=")[0] for label in labels}
    if len(settings) == 1 and all(label.count("=") == 1 for label in labels):
        ax.set_xlabel(literal(settings.pop()))
        labels = [label.partition("=")[2] for label in labels]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 30 else {}
    ax.set_xticks(range(len(labels)), [literal(label) for label in labels], **slant)
    ax.set_xlim(-0.5, len(labels) - 0.5)
