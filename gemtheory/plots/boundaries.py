"""Decision boundaries of two-class networks whose probes were a `gt.data.grid`."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy.special import softmax

from gemtheory.errors import InputError
from gemtheory.plots.style import COLOURS, MARKERS, axes, series_label, style
from gemtheory.runs import Runs

TWO_CLASSES = LinearSegmentedColormap.from_list("two classes", [COLOURS[0], "white", COLOURS[1]])


def probability_maps(runs: Runs) -> np.ndarray:
    """Each finished network's probability of class 1 on the grid, [R, side, side]."""
    if "probe_outputs" not in runs.arrays or len(runs.objectives) != 1:
        raise InputError("boundaries need one objective's runs, from a study with probes=gt.data.grid()")
    outputs = np.asarray(runs.select(~runs.diverged).arrays["probe_outputs"])
    side = math.isqrt(outputs.shape[1])
    if outputs.shape[1:] != (side * side, 2) or not len(outputs):
        raise InputError("boundaries need finished two-class networks, and probes on a square grid")
    return softmax(outputs, axis=2)[..., 1].reshape(-1, side, side)


@style()
def boundary(runs: Runs, index: int = 0, examples: Any = None, extent: float = 1.25, ax: Axes | None = None) -> Axes:
    """One network's boundary. `examples` are (points, labels) to draw over it."""
    ax = _show(axes(ax), probability_maps(runs.select([index]))[0], extent)
    for label in (0, 1) if examples else ():
        x, y = examples[0][examples[1] == label].T
        ax.scatter(x, y, s=7, color=COLOURS[label], marker=MARKERS[label], edgecolors="black", linewidths=0.25)
    ax.set_title(f"{series_label(runs.objectives[0], 0)}: one network")
    return ax


@style()
def mean_boundary(runs: Runs, extent: float = 1.25, ax: Axes | None = None) -> Axes:
    """The networks' majority boundary. Colour is their vote, and between the dotted lines over 10% dissent."""
    maps = probability_maps(runs)
    votes = (maps > 0.5).mean(axis=0)
    ax = _show(axes(ax), votes, extent)
    ax.contour(votes, [0.1, 0.9], extent=(-extent, extent) * 2, colors="black", linewidths=0.5, linestyles="dotted")
    ax.set_title(f"{series_label(runs.objectives[0], int(runs.diverged.sum()))}: vote of {len(maps)}")
    return ax


def _show(ax: Axes, values: np.ndarray, extent: float) -> Axes:
    box = (-extent, extent, -extent, extent)
    ax.imshow(values, TWO_CLASSES, vmin=-0.35, vmax=1.35, origin="lower", extent=box, interpolation="bilinear")
    ax.contour(values, [0.5], extent=box, colors="black", linewidths=0.9)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    return ax
