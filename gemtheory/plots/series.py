"""Drawing estimates with their intervals, by epoch or along one setting of a sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from gemtheory.analysis.points import POINT, are_numbers, main_setting, settings_of, values_by_setting
from gemtheory.errors import InputError
from gemtheory.plots.style import literal, look, noting_interval

LINE_STYLES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
MOST_TICKS = 8
LEGEND_WIDTH = 58  # characters


def draw_by_epoch(ax: Axes, series: Mapping[str, pd.DataFrame], line_style: str = "-") -> None:
    """Each frame has the columns "epoch", "value", "low" and "high"; an empty one only takes up its colour."""
    for index, (title, rows) in enumerate(series.items()):
        if rows.empty:
            continue
        epochs, value, low, high = (rows[name].to_numpy(float) for name in ("epoch", "value", "low", "high"))
        label, marks = noting_interval(title, not np.isnan(low).all()), look(index)
        if line_style != "-":
            marks["markerfacecolor"] = "white"
        ax.plot(epochs, value, label=label, markevery=max(len(epochs) // 8, 1), linestyle=line_style, **marks)
        ax.fill_between(epochs, low, high, color=marks["color"], alpha=0.2, linewidth=0)
        if len(epochs) == 1:  # a band would have no width
            ax.vlines(epochs, low, high, color=marks["color"], linewidth=1)
    ax.set_xlabel("epoch")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def draw_by_point(
    ax: Axes, series: Mapping[str, pd.DataFrame], labels: Sequence[Any], x: str | None, log: bool | None
) -> None:
    """Like `draw_by_epoch`, with a column "point" that holds `labels`. Settings other than `x` get a line each."""
    x, settings = main_setting(labels, x), settings_of(labels)
    values = values_by_setting(labels)[x]
    numeric = len(values) > 1 and are_numbers(values)
    if numeric:
        _numeric_axis(ax, values, log)
    else:
        _named_axis(ax, values)
    if x != POINT:
        ax.set_xlabel(literal(x))
    places = dict(zip(values, values if numeric else range(len(values)), strict=True))
    scale = ax.xaxis.get_transform()
    room = 0.5
    if numeric:
        steps = np.diff(scale.transform(np.array(values, float)))
        room = min(0.3 * steps.min(), 0.05 * steps.sum())

    rest = rest_of_settings(labels, x)
    levels = list(dict.fromkeys(rest.values()))
    lines = [(index, title, level) for index, title in enumerate(series) for level in levels]
    for position, (index, title, level) in enumerate(lines):
        rows = series[title].loc[[rest[point] == level for point in series[title][POINT]]]
        if rows.empty:
            continue
        at = np.array([places[settings[point][x]] for point in rows[POINT]], float)
        order = np.argsort(at)
        value, low, high = (rows[name].to_numpy(float)[order] for name in ("value", "low", "high"))
        # Series are moved apart a little, so that no bar hides another.
        at = scale.inverted().transform(scale.transform(at[order]) + room * ((position + 0.5) / len(lines) - 0.5))
        marks, line_style = look(index), LINE_STYLES[levels.index(level) % len(LINE_STYLES)]
        if level and (len(series) == 1 or not numeric):
            marks = look(position)
        label = noting_interval(f"{title}, {literal(level)}" if level else title, not np.isnan(low).all())
        ax.plot(at, value, label=label, linestyle=line_style if numeric else "", **marks)
        ax.vlines(at, low, high, color=marks["color"], linewidth=1)


def add_legend(ax: Axes) -> None:
    """Above the data, in room that is made for it: among the data, its marks would pass for estimates."""
    labels = ax.get_legend_handles_labels()[1]
    if not labels:
        return
    columns = max(1, min(len(labels), LEGEND_WIDTH // (max(map(len, labels)) + 7)))
    rows = -(-len(labels) // columns)
    spacing = {"columnspacing": 1, "labelspacing": 0.25, "handletextpad": 0.5, "borderaxespad": 0}
    ax.legend(loc="upper center", ncols=columns, fontsize=6.5 if rows < 7 else 4.5, **spacing)
    scale = ax.yaxis.get_transform()
    bottom, top = scale.transform(np.array(ax.get_ylim()))
    room = min(0.02 + 0.055 * rows, 0.45)
    ax.set_ylim(*scale.inverted().transform(np.array([bottom, top + (top - bottom) * room / (1 - room)])), auto=None)


def log_scale(ax: Axes, frame: pd.DataFrame) -> None:
    """For a frame with some value above zero. An interval that reaches zero runs off the axis."""
    known = frame[["value", "high"]].astype(float)
    positive = known["value"][known["value"] > 0]
    # A model that fits its data exactly leaves a variance of rounding, which would flatten all else.
    lowest = max(positive.min() / 4, positive.quantile(0.75) * 1e-8)
    ax.set(yscale="log", ylim=(lowest, 1.3 * np.nanmax(known)))


def rest_of_settings(labels: Sequence[Any], *shown: str) -> dict[Any, str]:
    """For each point, a text of its settings that vary and are not among `shown`."""
    varying = [name for name, values in values_by_setting(labels).items() if len(values) > 1 and name not in shown]
    return {
        label: ", ".join(str(settings[name]) if name == POINT else f"{name}={settings[name]}" for name in varying)
        for label, settings in settings_of(labels).items()
    }


def in_percent(axis: Any) -> None:
    """Label shares as percentages, and leave the data as it is. The legend's room above 100% gets no labels."""

    def label(share: float, _: object) -> str:
        return "" if share > 1 + 1e-9 else f"{round(100 * share, 8):g}".replace("-", "−")

    axis.set_major_formatter(FuncFormatter(label))


def tick_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else literal(value)


def _numeric_axis(ax: Axes, values: Sequence[float], log: bool | None) -> None:
    """Logarithmic by default if that spaces the values more evenly. Zero then gets a place at the left."""
    positive = np.array([value for value in values if value > 0], float)
    if log and (values[0] < 0 or not len(positive)):
        raise InputError(f"a logarithmic axis cannot show the value {values[0]}")
    if log is None:
        log = values[0] >= 0 and len(positive) > 2 and _unevenness(np.log(positive)) < _unevenness(positive) / 2
    if log and values[0] == 0:
        ax.set_xscale("symlog", linthresh=positive[0], linscale=0.6)
    elif log:
        ax.set_xscale("log")
    steps = np.diff(ax.xaxis.get_transform().transform(np.array(values, float)))
    if len(values) <= MOST_TICKS and steps.min() > 0.08 * steps.sum():
        ax.set_xticks(values, list(map(tick_text, values)))
        ax.xaxis.set_minor_locator(NullLocator())


def _unevenness(values: np.ndarray) -> float:
    return float(np.diff(values).max() / np.diff(values).min())


def _named_axis(ax: Axes, values: Sequence[Any]) -> None:
    texts = list(map(tick_text, values))
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, texts)) > 30 else {}
    ax.set_xticks(range(len(texts)), texts, **slant)
    ax.set_xlim(-0.5, len(texts) - 0.5)
