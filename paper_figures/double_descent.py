"""Γ and its terms across double descent, beside what is known of it from elsewhere."""

from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

import gemtheory as gt
from experiments import double_descent as study
from gemtheory.plots.style import look
from gemtheory.report.figures import panels
from gemtheory.tables import Table
from paper_figures.sources import Source, number_in
from paper_figures.tables import shown

LOSSES = {"train_loss": "training loss", "test_loss": "test loss"}
PARAMETERS: dict[str, Callable[[int], int]] = {
    "double_descent": study.parameters,
    "random_layer": lambda width: width * study.CLASSES,
    "random_features": lambda count: count,
}


def by_size(source: Source) -> dict[int, gt.Runs]:
    """The runs by their number of fitted parameters."""
    sizes = {label: PARAMETERS[source.study](int(number_in(label))) for label in source.points}
    return {sizes[label]: source.points[label] for label in sorted(sizes, key=sizes.__getitem__)}


def figure(source: Source) -> Figure:
    points, is_network = by_size(source), source.study != "random_features"
    draws: list[Callable[..., object]] = [
        partial(_losses, points, not is_network),
        partial(gt.plots.sweep_terms, points, log=is_network),
    ]
    drawn = panels(draws, (3.9, 3.0))
    for ax in drawn.axes:
        threshold = study.NETWORK_N * study.CLASSES if is_network else study.FEATURES_N
        ax.axvline(threshold, color="grey", linestyle="dashed", linewidth=0.8)
        ax.set_xlabel("fitted parameters (dashed: n × classes)" if is_network else "random features (dashed: n)")
    drawn.axes[0].set_xscale("log" if is_network else "linear")
    return drawn


def _losses(points: dict[int, gt.Runs], exact: bool, ax: Axes) -> None:
    for index, (metric, name) in enumerate(LOSSES.items()):
        frame, marks = gt.estimate_frame(points, metric), look(index)
        ax.plot(list(points), frame["value"], label=name, linestyle="" if exact else "-", **marks)
        ax.vlines(list(points), frame["low"], frame["high"], color=marks["color"])
    if exact:
        counts = range(1, study.DIMENSIONS + 1)
        lines = ax.plot(counts, [study.exact_losses(count) for count in counts], color="black", linewidth=0.7)
        lines[0].set_label("exact")
        ax.set_ylim(-0.2, 1.5 * frame["high"].max())
    else:
        ax.set_yscale("symlog", linthresh=1)
        ax.set_ylim(bottom=-0.1)
    ax.set_ylabel("squared error")
    ax.legend()


def table(source: Source) -> Table:
    rows = []
    for size, runs in by_size(source).items():
        terms = gt.decompose(runs)
        estimates = [*(gt.estimate(runs, metric) for metric in LOSSES), terms.gamma, terms.test_variance]
        rows.append([f"{size:,}", *(shown(one, digits=".3g") for one in (*estimates, terms.squared_gap))])
        if source.study == "random_features":
            rows[-1] += [f"{loss:.3g}" for loss in study.exact_losses(size)]
    header = ["parameters", *LOSSES.values(), "Γ", "A", "B + C", "exact training loss", "exact test loss"]
    return Table("", header[: len(rows[0])], rows)
