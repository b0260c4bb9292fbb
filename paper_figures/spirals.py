"""Figure 6, and the smoothness and central symmetry that the paper reads from it."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from scipy.special import expit, logsumexp

import gemtheory as gt
from gemtheory.intervals import mean_interval
from gemtheory.plots.boundaries import probability_maps
from gemtheory.report.figures import panels
from gemtheory.tables import Table
from paper_figures.sources import Source
from paper_figures.tables import shown

EXTENT = 1.25
ARM_POINTS = 1000


def spirals_of(source: Source, label: str) -> gt.data.Spirals:
    settings = source.definitions[label]["data"]["spirals"]
    return gt.data.Spirals(**{name: value for name, value in settings.items() if name != "kind"})


def training_points(source: Source, label: str) -> tuple[np.ndarray, np.ndarray]:
    """Those of the first draw, generated again from its seed."""
    train = spirals_of(source, label).open().draw(source.definitions[label]["root_seed"], 0).train
    return np.asarray(train.examples.inputs)[train.rows], train.examples.targets[train.rows]


def figure(source: Source) -> Figure:
    """A row for each setting: the first pair of networks with their training points, then each objective's vote."""
    draws = []
    for label, runs in source.points.items():
        arms, examples = (runs["erm"], runs["gem"]), training_points(source, label)
        draws += [partial(gt.plots.boundary, arm, examples=examples) for arm in arms]
        draws += [partial(gt.plots.mean_boundary, arm) for arm in arms]
    drawn = panels(draws, (2.4, 2.6), len(source.points))
    for label, ax in zip(source.points, drawn.axes[::4], strict=True):
        spirals = spirals_of(source, label)
        ax.set_ylabel(f"{spirals.turns:g} turns, noise {spirals.noise:g}")
    return drawn


def bayes_accuracy(spirals: gt.data.Spirals, points: int = 20_000) -> float:
    """The accuracy of the best possible rule, from each class's density at `points` fresh examples."""
    radius = np.sqrt((np.arange(ARM_POINTS) + 0.5) / ARM_POINTS)
    angle = 2 * np.pi * spirals.turns * radius
    arm = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])  # the other arm is its reflection
    x, _ = spirals.sample(points, np.random.default_rng(1))
    sureness = []
    for part in np.array_split(x, -(-points // 500)):
        squares = [cdist(side * part, arm, "sqeuclidean") for side in (1, -1)]
        first, second = (logsumexp(-one / (2 * spirals.noise**2), axis=1) for one in squares)
        sureness.append(expit(np.abs(first - second)))
    return float(np.concatenate(sureness).mean())


def accuracies(source: Source) -> Table:
    rows = []
    for label, runs in source.points.items():
        spirals = spirals_of(source, label)
        measured = [shown(gt.estimate(runs[name], "test_accuracy"), 100, ".1f") for name in ("erm", "gem")]
        gain = shown(gt.difference(runs, "gem", "test_accuracy"), 100)
        setting = f"{spirals.turns:g} turns, noise {spirals.noise:g}"
        rows.append(
            [setting, f"{100 * bayes_accuracy(spirals):.1f}", *measured, gain, source.scale_of(label, "erm", "gem")]
        )
    return Table("Test accuracy, %", ["spirals", "Bayes rule", "ERM", "GEM", "paired gain", "scale"], rows)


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
