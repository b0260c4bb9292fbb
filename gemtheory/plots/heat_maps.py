"""A score over two settings of a sweep."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize

from gemtheory.analysis.arms import arms_of
from gemtheory.analysis.metrics import METRICS, to_percent, unit_of
from gemtheory.analysis.points import main_setting, settings_of, values_by_setting
from gemtheory.analysis.summary import estimate_frame
from gemtheory.errors import InputError, unknown
from gemtheory.plots.lines import difference_frame, of_objective
from gemtheory.plots.series import tick_text
from gemtheory.plots.style import axes, literal, series_label, style
from gemtheory.runs import Runs
from gemtheory.tables import MISSING, with_limits

MOST_CELLS_WRITTEN = 8  # along either side
MOST_INTERVALS_WRITTEN = 5


@style()
def heat_map(
    points: Mapping[Any, Runs],
    metric: str = "gamma",
    objective: str | None = None,
    ax: Axes | None = None,
    *,
    baseline: object = None,
    x: str | None = None,
    m: int | None = None,
) -> Axes:
    """Draw one objective's score over a sweep's two settings.

    Each cell also gives its value and, where there is room, its 95% interval.

    Parameters
    ----------
    points
        The points of a sweep in which two settings vary.
    metric, m
        As in `estimate`.
    objective
        Whose score to draw; by default that of the first objective that is not the baseline.
    ax
        The axes to draw on; by default those of a new figure.
    baseline
        As in `compare`. If it is given, the difference from it is drawn, in bold where the interval leaves out zero.
    x
        The setting on the horizontal axis.

    Returns
    -------
    Axes
    """
    arms = arms_of(points)
    values = values_by_setting([arm.point for arm in arms])
    varying = [name for name in values if len(values[name]) > 1]
    if len(varying) != 2:
        raise InputError(f"a heat map needs points in which two settings vary, and in these {len(varying)} do")
    x = main_setting(points, x)
    if x not in varying:
        raise unknown("varying setting", x, varying)
    (y,) = set(varying) - {x}
    objective = objective or next((arm.objective for arm in arms if arm.objective != baseline), arms[0].objective)
    chosen, title = of_objective(points, objective), METRICS[metric].label if metric in METRICS else metric
    if baseline is None:
        frame = estimate_frame(chosen, metric, m)
    else:
        frame, title = difference_frame(points, metric, baseline, m), f"change in {title} from {literal(baseline)}"
        frame = frame[frame["objective"] == objective]

    cells, settings = np.full((3, len(values[y]), len(values[x])), np.nan), settings_of(points)
    numbers = frame[["value", "low", "high"]].to_numpy(float) * to_percent(arms[0].runs, metric)
    for point, found in zip(frame["point"], numbers, strict=True):
        cells[:, values[y].index(settings[point][y]), values[x].index(settings[point][x])] = found
    ax = axes(ax)
    _draw_cells(ax, cells, is_change=baseline is not None)
    ax.set_xticks(range(len(values[x])), list(map(tick_text, values[x])))
    ax.set_yticks(range(len(values[y])), list(map(tick_text, values[y])))
    label = series_label(objective, int(frame["diverged"].sum()))
    ax.set(xlabel=literal(x), ylabel=literal(y), title=f"{label}: {title}{unit_of(metric, baseline is not None)}")
    return ax


def _draw_cells(ax: Axes, cells: np.ndarray, is_change: bool) -> None:
    """`cells` holds the values, the lower and the upper limits."""
    known = cells[0][np.isfinite(cells[0])]
    spans_decades = known.size and 0 < 20 * known.min() < known.max()
    norm = CenteredNorm() if is_change else LogNorm() if spans_decades else Normalize()
    image = ax.imshow(cells[0], "RdBu_r" if is_change else "viridis", norm, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax)
    if max(cells.shape[1:]) > MOST_CELLS_WRITTEN:
        return
    for row, column in np.ndindex(cells.shape[1:]):
        value, low, high = cells[:, row, column]
        text, is_dark = MISSING, False
        if np.isfinite(value):
            text, *limits = with_limits(value, low, high)
            if np.isfinite(low) and max(cells.shape[1:]) <= MOST_INTERVALS_WRITTEN:
                text += "\n[{},\n{}]".format(*limits)
            is_dark = np.dot(image.to_rgba(value)[:3], [0.3, 0.59, 0.11]) < 0.5
        weight = "bold" if is_change and (low > 0 or high < 0) else "normal"
        font = {"color": "white" if is_dark else "black", "size": min(6.5, 26 / cells.shape[2]), "weight": weight}
        ax.text(column, row, text.replace("-", "−"), font, ha="center", va="center")
