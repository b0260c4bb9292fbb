"""The figures that suit a study or a sweep."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gemtheory import plots
from gemtheory.analysis.metrics import has_metric
from gemtheory.analysis.points import are_numbers, main_setting, values_by_setting
from gemtheory.plots.series import rest_of_settings
from gemtheory.plots.style import COLUMN, literal
from gemtheory.report.subjects import Subject
from gemtheory.runs import LOSSES_AND_ACCURACIES, Runs

TERMS_SIZE, BOUNDARY_SIZE = (4.6, 3.0), (2.2, 2.4)
MOST_PANELS = 4  # in a row or a column
MOST_ARMS_DRAWN = 6  # where each arm needs a colour of its own


@dataclass(frozen=True)
class Picture:
    """Functions that each draw on one `ax`. A file has them side by side, and a page lets them wrap."""

    caption: str
    draws: Sequence[Callable[..., Any]]
    size: tuple[float, float] = COLUMN
    rows: int = 1

    def whole(self) -> Figure:
        return panels(self.draws, self.size, self.rows)

    def parts(self) -> Iterator[Figure]:
        return (panels([draw], self.size) for draw in self.draws)


def panels(draws: Sequence[Callable[..., Any]], size: tuple[float, float] = COLUMN, rows: int = 1) -> Figure:
    """Each function draws on one `ax`."""
    columns = -(-len(draws) // rows)
    with plots.style():
        figure = Figure((size[0] * columns, size[1] * rows))
        for place, draw in enumerate(draws, 1):
            draw(ax=figure.add_subplot(rows, columns, place))
    return figure


def pictures_of(subject: Subject) -> dict[str, Picture]:
    """By the names of their files."""
    found = (
        _of_study(subject, subject.runs) if isinstance(subject.runs, Runs) else _of_sweep(subject, dict(subject.runs))
    )
    return {name: picture for name, picture in found if picture.draws}


def _of_study(subject: Subject, runs: Runs) -> Iterator[tuple[str, Picture]]:
    if has_metric(runs, "gamma"):
        yield "terms", _terms(subject)
    if runs.design.epochs:
        last = runs.at(runs.design.epochs[-1])
        kinds = [kind for kind in ("gamma", "error_gap") if has_metric(last, kind)]
        kinds = kinds or [kind for kind in LOSSES_AND_ACCURACIES if has_metric(last, kind)]
        kinds = ["loss", *kinds] if "gamma" in kinds else kinds
        caption = "Scores during training, with 95% bands."
        yield "curves", Picture(caption, [partial(plots.curves, runs, kind) for kind in kinds])
        if "gamma" in kinds:
            caption = "Γ beside the proxy that GEM penalises in its place."
            yield "proxy", Picture(caption, [partial(plots.audit, runs, subject.baseline, subject.m)])
    if runs.design.shifts:
        shifted = {"no shift": runs} | {shift: runs.under(shift) for shift in runs.design.shifts}
        draws = [partial(plots.sweep, shifted, metric) for metric in _scores(subject)]
        yield "shifts", Picture("Scores on each distorted copy of the test set.", draws)
    drawn = [arm.runs for arm in subject.arms if _has_boundary(arm.runs)][:MOST_PANELS]
    single = [partial(plots.boundary, one, int(one.diverged.argmin())) for one in drawn]
    caption = "One model's decision boundary with its training points, then the vote of all runs."
    yield (
        "boundaries",
        Picture(caption, [*single, *(partial(plots.mean_boundary, one) for one in drawn)], BOUNDARY_SIZE, 2),
    )


def _of_sweep(subject: Subject, points: dict[Any, Runs]) -> Iterator[tuple[str, Picture]]:
    scores, m, values = _scores(subject), subject.m, values_by_setting(points)
    draws = [partial(plots.sweep, points, metric, m=m) for metric in scores]
    yield "sweep", Picture("Means across the sweep, with 95% intervals.", draws)
    if subject.comparison:
        draws = [partial(plots.differences, points, metric, subject.baseline, m=m) for metric in scores]
        yield "differences", Picture(f"Differences from {subject.baseline}, with 95% intervals.", draws)
    if "gamma" in scores and are_numbers(values[main_setting(points)]):
        yield "terms", _terms_along_setting(subject, points)
    elif "gamma" in scores and len(subject.arms) <= MOST_ARMS_DRAWN:
        yield "terms", _terms(subject)
    if sum(len(found) > 1 for found in values.values()) == 2:
        names = subject.objectives[:MOST_PANELS]
        draws = [partial(plots.heat_map, points, metric, name, m=m) for name in names for metric in scores]
        caption = "Means over the two settings, with 95% intervals."
        yield "heat-map", Picture(caption, draws, rows=len(names))


def _scores(subject: Subject) -> list[str]:
    """Γ and the best measure of quality, as far as every arm has them."""
    known = [
        name
        for name in ("gamma", "test_accuracy", "test_loss")
        if all(has_metric(arm.runs, name) for arm in subject.arms)
    ]
    return known[:2]


def _terms(subject: Subject) -> Picture:
    caption = (
        "Γ and its terms, with 95% intervals. B and C have only bounds; a bar that reaches the axis includes zero."
    )
    return Picture(caption, [partial(plots.terms, subject.runs, subject.m)], TERMS_SIZE)


def _terms_along_setting(subject: Subject, points: dict[Any, Runs]) -> Picture:
    """A row of panels for each objective, and a column for each value of the other settings."""
    x = main_setting(points)
    rest = rest_of_settings(list(points), x)
    levels, names = list(dict.fromkeys(rest.values())), subject.objectives[:MOST_PANELS]
    caption = "Γ = A + (B + C) across the sweep. The variance of the training loss is an upper bound on B."
    if len(levels) > MOST_PANELS:
        levels, caption = [levels[0], levels[-1]], f"{caption} Only the first and last of the other settings are shown."

    def draw(name: str, level: str, ax: Axes) -> None:
        chosen = {label: runs for label, runs in points.items() if rest[label] == level}
        plots.sweep_terms(chosen, name, subject.m, ax, x=x).set_title(literal(level))

    present = {(arm.objective, rest[arm.point]) for arm in subject.arms}
    draws = [partial(draw, name, level) for name in names for level in levels if (name, level) in present]
    return Picture(caption, draws, rows=len(names) if len(levels) > 1 else 1)


def _has_boundary(runs: Runs) -> bool:
    return (
        bool(runs.design.probe_grid and runs.design.classes and "probe_outputs" in runs.arrays)
        and not runs.diverged.all()
    )
