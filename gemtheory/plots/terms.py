"""The decomposition, term by term."""

import math

from matplotlib.axes import Axes

from gemtheory.analysis.arms import RunsOrPoints, arms_of
from gemtheory.analysis.decomposition import decompose
from gemtheory.analysis.estimates import Bracket
from gemtheory.plots.style import axes, look, noting_interval, series_label, style

LABELS = {
    "gamma": "Γ",
    "test_variance": "A: testing variance",
    "train_variance": "B: training variance",
    "squared_bias": "C: squared bias",
    "var_train_loss": "Var(training loss)",
    "proxy": "proxy",
}


@style()
def terms(runs: RunsOrPoints, m: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw Γ, its three terms, the variance of the training loss and the proxy, for each arm.

    Points are estimates with 95% intervals, and pale bars are bounds. A bar that reaches the axis includes zero.

    Parameters
    ----------
    runs
        A study's runs, or a dict of them such as a sweep's points.
    m
        The size of test set that Γ and A are for; by default the runs' own.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
    """
    arms = arms_of(runs)
    ax, count = axes(ax), len(arms)
    results = [decompose(arm.runs, m) for arm in arms]
    limits = [
        x
        for one in results
        for name in LABELS
        for x in vars(getattr(one, name)).values()
        if isinstance(x, float) and x > 0
    ]
    floor = min(limits, default=1.0) / 3
    for index, result in enumerate(results):
        marks = look(index)
        title = noting_interval(series_label(arms[index].name, result.diverged), result.gamma.low is not None)
        for row, name in enumerate(LABELS):
            term, y = getattr(result, name), row + 0.6 * ((index + 0.5) / count - 0.5)
            span = [math.nan if limit is None else max(limit, floor) for limit in (term.low, term.high)]
            if isinstance(term, Bracket):
                ax.plot(
                    span, [y, y], color=marks["color"], alpha=0.45, linewidth=min(5, 10 / count), solid_capstyle="butt"
                )
            else:
                ax.plot(span, [y, y], color=marks["color"])
                label = title if row == 0 else None
                ax.plot(
                    [term.value if term.value and term.value > 0 else math.nan], [y], label=label, linestyle="", **marks
                )
    ax.set(xlim=(floor, 2 * max(limits, default=1.0)), xscale="log", ylim=(len(LABELS) - 0.5, -0.5))
    ax.set_yticks(range(len(LABELS)), list(LABELS.values()))
    sizes = ", ".join(dict.fromkeys(str(result.m or "unknown") for result in results))
    ax.set_xlabel(f"squared loss, m = {sizes}\n(pale bars: bounds only)")
    longest = max(len(label) for label in ax.get_legend_handles_labels()[1])
    # Inside the axes, the legend would pass for data.
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=min(count, max(40 // (longest + 5), 1)))
    return ax
