"""The figures that suit some runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from gemtheory import plots
from gemtheory.analysis.metrics import has_metric
from gemtheory.plots.style import COLUMN
from gemtheory.report.findings import baseline_of
from gemtheory.runs import LOSSES_AND_ACCURACIES, Runs


def panels(draws: Sequence[Callable[..., Any]], size: tuple[float, float] = COLUMN, rows: int = 1) -> Figure:
    """Each function draws on one `ax`."""
    columns = -(-len(draws) // rows)
    with plots.style():
        figure = Figure((size[0] * columns, size[1] * rows))
        for draw, ax in zip(draws, figure.subplots(rows, columns, squeeze=False).flat, strict=False):
            draw(ax=ax)
    return figure


def of_study(runs: Runs, m: int | None = None) -> Iterator[tuple[str, Figure]]:
    if has_metric(runs, "gamma"):
        yield "terms", panels([partial(plots.terms, runs, m)], (4.6, 3.0))
    if runs.design.epochs:
        last = runs.at(runs.design.epochs[-1])
        kinds = [kind for kind in ("gamma", "error_gap") if has_metric(last, kind)]
        kinds = kinds or [kind for kind in LOSSES_AND_ACCURACIES if has_metric(last, kind)]
        if kinds:
            yield "curves", panels([partial(plots.curves, runs, kind) for kind in kinds])
        if "gamma" in kinds:
            yield "proxy", panels([partial(plots.audit, runs, baseline_of(runs), m)])
    if runs.design.shifts:
        yield "shifts", of_sweep({"none": runs} | {shift: runs.under(shift) for shift in runs.design.shifts})


def of_sweep(points: Mapping[str, Runs]) -> Figure:
    accuracy = all("test_accuracy" in runs.columns for runs in points.values())
    return panels(
        [partial(plots.sweep, points, metric) for metric in ("gamma", "test_accuracy" if accuracy else "test_loss")]
    )
