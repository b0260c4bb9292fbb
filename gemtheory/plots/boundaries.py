"""Decision boundaries of classifiers of points in the plane, whose probes were a grid such as `gt.data.grid()`."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import softmax

from gemtheory.errors import InputError
from gemtheory.plots.style import axes, look, series_label, style
from gemtheory.runs import Runs

DEFAULT_EXTENT = 1.25  # of `gt.data.grid()`
TINT = 0.55  # how much of its class's colour a sure prediction gets


def class_probabilities(runs: Runs) -> np.ndarray:
    """Each finished network's probabilities on the grid, [R, rows, columns, classes]."""
    if not isinstance(runs, Runs) or len(runs.objectives) != 1 or "probe_outputs" not in runs.arrays:
        raise InputError("boundaries need one objective's runs, from a study with probes=gt.data.grid()")
    if runs.diverged.all():
        raise InputError("boundaries need a finished network, and this diverged")
    outputs = np.atleast_3d(np.asarray(runs.select(~runs.diverged).arrays["probe_outputs"]))
    grid = runs.design.probe_grid
    rows, columns = (int(grid[5]), int(grid[2])) if grid else (math.isqrt(outputs.shape[1]),) * 2
    if outputs.ndim != 3 or outputs.shape[1] != rows * columns or runs.design.loss == "mse":
        raise InputError("boundaries need a classifier, and probes on an even grid in the plane, row by row")
    if outputs.shape[2] == 1:  # one logit for two classes
        outputs = np.concatenate([np.zeros_like(outputs), outputs], axis=2)
    return softmax(outputs, axis=2).reshape(len(outputs), rows, columns, -1)


def probability_maps(runs: Runs) -> np.ndarray:
    """Each finished network's probability of class 1 on the grid, [R, rows, columns]."""
    return class_probabilities(runs)[..., 1]


@style()
def boundary(
    runs: Runs, index: int = 0, examples: Any = None, extent: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw one network's decision boundary, with the points that it was trained on.

    Parameters
    ----------
    runs
        One objective's runs, from a study with ``probes=gt.data.grid()``.
    index
        Which of the runs to draw.
    examples
        ``(points, class numbers)`` to draw in place of the training points, or False for none.
    extent
        Half the side of the square that the probes cover. It is needed only if the runs do not record their grid.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
    """
    if isinstance(runs, Runs) and not -len(runs) <= index < len(runs):
        raise InputError(f"index picks one of {len(runs):,} runs, counted from 0, so it cannot be {index}")
    one = runs.select([index]) if isinstance(runs, Runs) and len(runs.objectives) == 1 else runs
    probabilities = class_probabilities(one)[0]
    ax = axes(ax)
    _show(ax, probabilities, _box(runs, extent))
    if examples is None and "train_points" in one.arrays:
        examples = [np.asarray(one.arrays[name])[0] for name in ("train_points", "train_point_labels")]
    if examples:
        points, labels = map(np.asarray, examples)
        for label in range(probabilities.shape[-1]):
            marks = {"color": look(label)["color"], "marker": look(label)["marker"]}
            x, y = points[labels == label].T
            ax.scatter(x, y, s=7, edgecolors="black", linewidths=0.25, **marks)
    ax.set_title(f"{series_label(runs.objectives[0], 0)}: one run")
    return ax


@style()
def mean_boundary(runs: Runs, extent: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw the boundary of the networks' majority vote. Between the dotted lines over 10% of them disagree with it.

    Parameters
    ----------
    runs, extent, ax
        As in `boundary`.

    Returns
    -------
    Axes
    """
    probabilities = class_probabilities(runs)
    choices = probabilities.argmax(axis=-1)
    votes = np.stack([np.mean(choices == label, axis=0) for label in range(probabilities.shape[-1])], axis=-1)
    ax, box = axes(ax), _box(runs, extent)
    _show(ax, votes, box)
    for share in np.moveaxis(votes, -1, 0):
        ax.contour(share, [0.9], extent=box, colors="black", linewidths=0.5, linestyles="dotted")
    ax.set_title(f"{series_label(runs.objectives[0], int(runs.diverged.sum()))}: vote of {len(choices)}")
    return ax


def _box(runs: Runs, extent: float | None) -> tuple[float, float, float, float]:
    """The left, right, bottom and top probes."""
    if runs.design.probe_grid:
        left, right, _, bottom, top, _ = runs.design.probe_grid
        return left, right, bottom, top
    half = extent or DEFAULT_EXTENT
    return -half, half, -half, half


def _show(ax: Axes, shares: np.ndarray, box: tuple[float, float, float, float]) -> None:
    """Each place gets the colour of the leading class, paler the smaller its lead. `shares` is [rows, columns, K]."""
    leader, ranked = shares.argmax(axis=-1), np.sort(shares, axis=-1)
    colours = np.array([look(label)["color"] for label in range(shares.shape[-1])])
    strength = TINT * (ranked[..., -1:] - ranked[..., -2:-1])
    ax.imshow(1 - strength * (1 - colours[leader]), origin="lower", extent=box, interpolation="bilinear")
    for label in np.unique(leader)[1:]:  # the first class's borders are all some other class's too
        lead = shares[..., label] - np.delete(shares, label, axis=-1).max(axis=-1)
        ax.contour(lead, [0], extent=box, colors="black", linewidths=0.9)
    left, right, bottom, top = box
    is_oblong = not 1 / 3 < abs((right - left) / (top - bottom)) < 3
    ax.set(xticks=[], yticks=[], xlim=sorted((left, right)), ylim=sorted((bottom, top)))
    ax.set_aspect("auto" if is_oblong else "equal")
    ax.spines[:].set_visible(False)
