"""One look for every figure: colour-blind safe, and readable at the width of a column."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes

COLOURS = sns.color_palette("colorblind")
MARKERS = "osD^vP*Xph"
COLUMN = (3.5, 2.7)  # inches


@contextmanager
def style() -> Iterator[None]:
    """Give your own figures the look of gemtheory's, as in ``with gt.plots.style():``.

    Returns
    -------
    context manager
        It also works as a decorator.
    """
    settings: Any = {**sns.axes_style("ticks"), **sns.plotting_context("paper", font_scale=0.9)}
    settings |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    settings |= {"font.sans-serif": ["DejaVu Sans"], "figure.figsize": COLUMN, "figure.constrained_layout.use": True}
    # A notebook's first figure turns interactive mode on. If that were undone, no later figure would be shown.
    is_interactive = mpl.is_interactive()
    try:
        with mpl.rc_context(settings | {"savefig.dpi": 200, "pdf.fonttype": 42}):
            try:
                yield
            finally:
                is_interactive = mpl.is_interactive()
    finally:
        mpl.interactive(is_interactive)


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots()[1]


def literal(text: object) -> str:
    """A user's name as a label: not mathematics between dollar signs, nor hidden by a leading underscore."""
    label = str(text).replace("$", r"\$")
    return "\u200b" + label if label.startswith("_") else label


def look(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)], "markersize": 3.5}


def noting_interval(label: str, has_interval: bool) -> str:
    """Unremarked, a missing interval would pass for a very narrow one."""
    return label if has_interval else f"{label} (no interval)"


def series_label(objective: str, diverged: int) -> str:
    return f"{literal(objective)} ({diverged} diverged)" if diverged else literal(objective)
