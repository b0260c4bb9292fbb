"""Figure 6, and the smoothness and central symmetry that the paper reads from it."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.figure import Figure

import gemtheory as gt
from gemtheory.intervals import mean_interval
from gemtheory.plots.boundaries import probability_maps
from gemtheory.report.figures import panels

EXTENT = 1.25


def figure(points: Mapping[str, gt.Runs]) -> Figure:
    """A row for each noise level: the first pair of networks, then each objective's vote."""
    kinds = (gt.plots.boundary, gt.plots.mean_boundary)
    drawn = panels(
        [partial(kind, runs[name]) for runs in points.values() for kind in kinds for name in ("erm", "gem")],
        (1.9, 2.1),
        len(points),
    )
    for label, ax in zip(points, drawn.axes[::4], strict=True):
        ax.set_ylabel(label.removeprefix("data.").replace("=", " "))
    return drawn


def shape_of_boundaries(runs: gt.Runs) -> dict[str, np.ndarray]:
    """For each network, inside the unit disc where the data lies."""
    classes = probability_maps(runs) > 0.5
    axis = np.linspace(-EXTENT, EXTENT, classes.shape[1])
    disc = np.hypot(*np.meshgrid(axis, axis)) <= 1
    crossings = np.diff(classes, axis=1)[:, disc[1:]].sum(axis=1) + np.diff(classes, axis=2)[:, disc[:, 1:]].sum(axis=1)
    return {
        "boundary length": crossings * (axis[1] - axis[0]) * np.pi / 4,  # Crofton's formula, for two directions
        "asymmetric area, %": 100 * (classes == classes[:, ::-1, ::-1])[:, disc].mean(axis=1),
    }


def shape_differences(runs: gt.Runs) -> dict[str, tuple[float, gt.Estimate]]:
    """ERM's mean, and GEM's paired difference from it."""
    erm, gem = (shape_of_boundaries(runs[name]) for name in ("erm", "gem"))
    results = {}
    for name in erm:
        change = gem[name] - erm[name]
        results[name] = erm[name].mean(), gt.Estimate(change.mean(), *mean_interval(change, kind="paired"))
    return results
