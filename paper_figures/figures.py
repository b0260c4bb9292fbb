"""The paper's figures, each from one source."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import gemtheory as gt
from gemtheory.plots.style import COLOURS
from gemtheory.report.figures import panels
from paper_figures import double_descent, spirals
from paper_figures.sources import Source, number_in, scarcity

Points = Mapping[Any, gt.Runs]
PANEL = (3.3, 2.6)  # two of them fill a page's width
SCARCITY_AXES = {
    "few-shot": "share of the training set",
    "long-tailed imbalance": "long-tailed imbalance factor",
    "step imbalance": "step imbalance factor",
}


def accuracies_and_gains(rows: Mapping[str, Points]) -> Figure:
    """A row for each x axis, named by its key."""
    kinds = (gt.plots.sweep, gt.plots.differences)
    figure = panels([partial(kind, points) for points in rows.values() for kind in kinds], PANEL, len(rows))
    for index, ax in enumerate(figure.axes):
        name = list(rows)[index // 2]
        ax.set_xlabel(name)
        if len(rows[name]) > 1:
            ax.set_xscale("log" if "imbalance" in name else "linear")
            ax.set_xticks(list(rows[name]), [f"{x:g}" for x in rows[name]])
            ax.minorticks_off()
        ax.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
        ax.set_ylabel("gain over ERM, points" if index % 2 else "test accuracy, %")
    return _one_legend(figure)


def _one_legend(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    for ax in figure.axes:
        if legend := ax.get_legend():
            legend.remove()
    figure.legend(handles, labels, loc="outside lower center", ncols=5 if figure.get_figwidth() > 5 else 2)
    return figure


def under_shifts(source: Source, axis: str, left_out: str) -> Figure:
    (runs,) = source.points.values()
    runs = runs.select(~np.char.startswith(runs.columns["objective"].astype(str), left_out))
    return accuracies_and_gains({axis: {number_in(shift): runs.under(shift) for shift in runs.design.shifts}})


def by_scarcity(source: Source) -> dict[str, Points]:
    rows: dict[str, dict[float, gt.Runs]] = {}
    for label in sorted(source.points, key=number_in):
        rows.setdefault(SCARCITY_AXES[scarcity(label)], {})[number_in(label)] = source.points[label]
    return dict(sorted(rows.items()))


def spread(source: Source) -> Figure:
    """Every run, with the mean and one standard deviation."""

    def draw(name: str, points: Points, ax: Axes) -> None:
        frame = pd.concat(runs.to_frame().assign(x=x) for x, runs in points.items())
        frame["test accuracy, %"], count = 100 * frame["test_accuracy"], frame["objective"].nunique()
        shared = {"data": frame, "x": "x", "y": "test accuracy, %", "hue": "objective", "palette": COLOURS[:count]}
        sns.stripplot(**shared, dodge=True, jitter=False, size=2.5, alpha=0.4, legend=False, ax=ax)
        dodge = 0.8 - 0.8 / count  # where stripplot puts them
        sns.pointplot(**shared, errorbar="sd", dodge=dodge, linestyle="none", marker="s", linewidth=1.2, ax=ax)
        ax.set(xlabel=name, title="each run, and mean ± standard deviation")

    return _one_legend(panels([partial(draw, *row) for row in by_scarcity(source).items()], PANEL))


def curves(source: Source) -> Figure | None:
    points = {label: runs for label, runs in source.points.items() if runs.design.epochs}
    draws = [partial(gt.plots.curves, runs, metric) for runs in points.values() for metric in ("gamma", "error_gap")]
    return _titled(panels(draws, PANEL, len(points)), [label for label in points for _ in "ab"]) if points else None


def audit(source: Source) -> Figure:
    draws = [partial(gt.plots.audit, runs) for runs in source.points.values()]
    return _titled(panels(draws, PANEL, -(-len(draws) // 2)), list(source.points))


def _titled(figure: Figure, titles: list[str]) -> Figure:
    for ax, title in zip(figure.axes, titles, strict=False):
        ax.set_title(title)
    return _one_legend(figure)


DRAWINGS: dict[str, Callable[[Source], Figure | None]] = {
    "figure1a": partial(under_shifts, axis="JPEG quality", left_out="stability"),
    "figure1b": partial(under_shifts, axis="blur σ, pixels", left_out="stability"),
    "figure5": partial(under_shifts, axis="JPEG quality", left_out="clean"),
    **dict.fromkeys(("figure2", "figure3"), lambda source: accuracies_and_gains(by_scarcity(source))),
    "figure4": curves,
    "figure6": spirals.figure,
    "figure7": spread,
    "audit": audit,
    "descent": double_descent.figure,
    "terms": lambda source: panels([partial(gt.plots.terms, runs) for runs in source.points.values()], (4.6, 3.0)),
}


@gt.plots.style()
def figure_of(source: Source) -> Figure | None:
    figure = DRAWINGS[source.item](source) if source.item in DRAWINGS else None
    if figure and source.reduced and source.item != "descent":  # the paper has no such figure to be a reduction of
        figure.suptitle(source.scale, fontsize="small", style="italic")
    return figure
