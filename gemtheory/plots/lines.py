"""An estimate with its interval, by epoch or across the points of a sweep."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gemtheory.analysis.audit import audit_frame
from gemtheory.analysis.summary import difference, estimate_frame, named_points
from gemtheory.errors import InputError
from gemtheory.plots.style import axes, literal, look, noting_interval, series_label, style
from gemtheory.runs import Runs

METRICS = {
    "gamma": "(test loss − training loss)²",
    "gap": "test loss − training loss",
    "error_gap": "test error − training error",
}
AUDITED = {"gamma": "Γ", "proxy": "proxy on test data", "training_proxy": "proxy on training batches"}


def curves(runs: Runs, metric: str = "gamma", ax: Axes | None = None) -> Axes:
    """With 95% bands. "gamma" and "error_gap" are the two kinds of curve in the paper's Figure 4."""
    return sweep(runs, metric, ax)


@style()
def sweep(points: Runs | Mapping[Any, Runs], metric: str = "test_accuracy", ax: Axes | None = None) -> Axes:
    """Each objective's `metric` at the points of a sweep, or under shifts, with 95% intervals."""
    ax, frame = axes(ax), estimate_frame(points, metric)
    groups = frame.groupby("objective", sort=False)
    _draw(ax, frame, {series_label(str(name), rows["diverged"].max()): rows for name, rows in groups})
    ax.set_ylabel(METRICS.get(metric, metric.replace("_", " ")))
    return ax


@style()
def differences(
    points: Runs | Mapping[Any, Runs], metric: str = "test_accuracy", baseline: str = "erm", ax: Axes | None = None
) -> Axes:
    """Each objective less `baseline`, by epoch or across a sweep. Pairing makes these 95% intervals far narrower."""
    column, named = named_points(points)
    names = dict.fromkeys(name for runs in named.values() for name in runs.objectives)
    if not names.keys() - {baseline}:
        raise InputError(f"there is nothing to compare with {baseline!r}: these runs have no other objective")
    frame = pd.DataFrame(
        {column: point, "objective": name} | vars(difference(runs, name, metric, baseline))
        for point, runs in named.items()
        for name in runs.objectives
        if name != baseline and baseline in runs
    )
    if frame.empty:
        raise InputError(f"no {column} has runs of {baseline!r} and of another objective; there are {list(names)}")
    ax, rows = axes(ax), {name: frame[frame["objective"] == name] for name in names}
    ax.axhline(0, color=look(list(names).index(baseline))["color"], linewidth=0.8)
    # The baseline keeps its empty place, so that colours agree with `sweep`'s.
    _draw(ax, frame, {series_label(name, max(part["diverged"], default=0)): part for name, part in rows.items()})
    ax.set_ylabel(f"change in {metric.replace('gamma', 'Γ').replace('_', ' ')} from {literal(baseline)}")
    return ax


@style()
def audit(
    points: Runs | Mapping[Any, Runs], objective: str = "erm", m: int | None = None, ax: Axes | None = None
) -> Axes:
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
