"""GEM against ERM once both are tuned."""

from collections.abc import Mapping
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gemtheory.plots.style import look
from gemtheory.report.figures import panels
from paper_figures import scores
from paper_figures.sources import Source


def figure(source: Source, frames: Mapping[str, pd.DataFrame]) -> Figure:
    """A row for each network: the candidates that tuning tried, and what GEM's winner changes."""
    draws = []
    for label, runs in source.points.items():
        draws += [partial(_candidates, label, frames[f"tuning-{label}"]), partial(scores.draw, runs)]
    drawn = panels(draws, (3.9, 2.9), len(source.points))
    drawn.suptitle(source.scale, fontsize="small", style="italic")
    return drawn


def _candidates(network: str, tried: pd.DataFrame, ax: Axes) -> None:
    for index, (_, rows) in enumerate(tried.groupby(["arm", "lam"], dropna=False, sort=False)):
        first = rows.iloc[0]
        label = "ERM" if first["arm"] == "erm" else f"GEM, λ = {first['lam']:g}, β = {first['beta']:g}"
        ax.plot(rows["lr"], 100 * rows["validation_accuracy"], label=label, **look(index))
    chosen = tried[tried["chosen"]]
    accuracies = 100 * chosen["validation_accuracy"]
    ax.scatter(chosen["lr"], accuracies, s=70, facecolors="none", edgecolors="black", label="chosen", zorder=3)
    ax.set(xscale="log", xlabel="learning rate", ylabel="validation accuracy, %", title=network)
    ax.set_ylim(accuracies.max() - 6, accuracies.max() + 0.5)  # a candidate that failed would flatten the rest
    ax.legend(loc="lower left")
