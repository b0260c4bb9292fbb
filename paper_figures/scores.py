"""What GEM changes under each loss that a study measured, beside ERM and the control that takes GEM's step sizes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

import gemtheory as gt
from gemtheory.plots.style import look
from gemtheory.tables import Table, counted
from paper_figures import ratios
from paper_figures.sources import Source, point_name
from paper_figures.tables import NAMES, shown

RIVALS = ("erm", "step_matched_erm")
# Each score's name, the metric that takes the place of the loss, and what is estimated.
SCORES = {
    "test loss": (None, "test_loss"),
    "calibrated test loss": ("calibrated", "test_loss"),
    "test error rate": ("zero_one", "test_loss"),
    "Γ": (None, "gamma"),
    "Γ, calibrated": ("calibrated", "gamma"),
    "Γ, 0-1 loss": ("zero_one", "gamma"),
    "Γ, D augmented": ("augmented", "gamma"),
}


class Change(NamedTuple):
    score: str
    of_erm: gt.Estimate
    from_rivals: dict[str, gt.Estimate]  # GEM's score less each rival's, as a share of ERM's


def changes(runs: gt.Runs) -> Iterator[Change]:
    for score, (loss, metric) in SCORES.items():
        if loss in (None, "zero_one", *runs.design.metrics):
            scored = runs.scored_by(loss) if loss else runs
            of_erm = gt.estimate(scored["erm"], metric)
            found = {NAMES[rival]: gt.difference(scored, "gem", metric, rival) for rival in RIVALS if rival in runs}
            yield Change(score, of_erm, {rival: ratios.in_units_of(one, of_erm) for rival, one in found.items()})


def table(source: Source) -> Table:
    rows, rivals = [], []
    for label, runs in source.points.items():
        setting = f"{point_name(label)}, {counted(source.finished(label, 'erm', 'gem'), 'pair')}"
        for score, of_erm, from_rivals in changes(runs):
            cells = [shown(change, 100, "+.1f") for change in from_rivals.values()]
            rows.append([setting, score, f"{of_erm.value:.3g}", *cells])
            rivals = list(from_rivals)
    return Table(
        source.scale, ["setting", "score", "ERM's", *(f"GEM less {rival}, % of ERM's" for rival in rivals)], rows
    )


def draw(runs: gt.Runs, ax: Axes) -> None:
    found = list(changes(runs))
    ax.axvline(0, color="grey", linewidth=0.8)
    for row, one in enumerate(found):
        for index, (rival, change) in enumerate(one.from_rivals.items()):
            y, marks = row + 0.3 * index - 0.15, look(4 + 3 * index)  # colours that no objective has
            value, low, high = 100 * np.array([change.value, change.low, change.high], float)
            ax.plot([value], [y], linestyle="", label=None if row else f"from {rival}", **marks)
            ax.hlines(y, low, high, color=marks["color"])
    ax.set_yticks(range(len(found)), [one.score for one in found])
    ax.set(ylim=(len(found) - 0.5, -0.5), xlabel="GEM's change, % of ERM's score")
    ax.legend(loc="lower center", bbox_to_anchor=(0.4, 1), ncols=2, columnspacing=0.5, handletextpad=0)
