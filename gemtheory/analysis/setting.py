"""What a result rests on, in words."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gemtheory.intervals import unseen_failure_rate
from gemtheory.runs import LOSSES_AND_ACCURACIES
from gemtheory.symbols import Writable
from gemtheory.tables import counted

if TYPE_CHECKING:
    from gemtheory.analysis.independent_runs import IndependentRuns

APPROXIMATE_BELOW = 30


@dataclass(frozen=True)
class Setting(Writable):
    """The runs behind a result, what was random in them, and what to beware of."""

    objective: str
    random: str
    conditional: bool  # on one training set
    n: int | None
    m: int | None
    runs: int
    draws: int
    diverged: int
    level: float
    cautions: tuple[str, ...]
    draws_known: bool = True  # if not, nothing says that the runs differ in their training sets

    @classmethod
    def of(cls, sample: "IndependentRuns", level: float) -> "Setting":
        design = sample.design
        return cls(
            objective=sample.all_runs.objectives[0],
            random=_what_was_random(sample),
            conditional=sample.conditional,
            n=design.n,
            m=sample.m,
            runs=len(sample.all_runs),
            draws=1 if sample.conditional else sample.draws,
            diverged=sample.diverged,
            level=level,
            cautions=(*design.notices, *_on_training_sets(sample), *_on_test_sets(sample), *_on_runs(sample)),
            draws_known=design.draws_known,
        )

    def notes(self) -> list[str]:
        sizes = ", ".join(f"{k} = {v:,}" if v else f"{k} unknown" for k, v in (("n", self.n), ("m", self.m)))
        counts = counted(self.runs, "run")
        if self.draws_known:
            counts += f" on {counted(self.draws, 'training set')}"
        return [f"{counts}, {self.diverged} diverged; {sizes}.", f"Random: {self.random}.", *self.cautions]

    def titled(self, title: str) -> str:
        return f"{title}, given one training set" if self.conditional else title


def _what_was_random(sample: "IndependentRuns") -> str:
    design, random = sample.design, []
    is_resplit = design.sampling == "resplit" and not sample.conditional
    if design.sampling == "unknown":
        random.append("whatever differed between the recorded runs")
    elif is_resplit:
        kind = f"{design.folds}-fold cross-validation" if design.folds else "repeated splits"
        random.append(f"the split of one table into training and test set ({kind})")
    elif design.sampling == "pool" and not sample.conditional:
        random.append(f"the training set (drawn without replacement from a pool of {design.pool_size or 0:,})")
    elif not sample.conditional:
        random.append("the training set (fresh in each draw)")
    random += design.random
    if sample.shared_test and "test_losses" in sample.runs.arrays:
        random.append("the test set (shared by all runs; its own error is included)")
    elif not (sample.shared_test or is_resplit or design.shared_test is None) and design.draws_known:
        random.append("the test set (fresh in each draw)")
    return ", ".join(random) or "the seed"


def _on_training_sets(sample: "IndependentRuns") -> list[str]:
    design, overlap = sample.design, sample.overlap
    if sample.conditional:
        return ["Conditional on one training set: the variation between training sets is left out."]
    if not design.draws_known:
        return ["No draws are stated. If the runs share their data, the intervals leave out that data's own error."]
    if design.sampling == "resplit" and overlap.ratio:
        return [
            "Splits of one table are not independent. The intervals use Nadeau and Bengio's corrected variance, so "
            "they are about the population behind the table, and more splits narrow them only so far."
        ]
    if overlap.ratio:
        return [
            f"Each draw takes {100 * overlap.train_share:.3g}% of the pool. The intervals include the pool's own "
            "error, so they are about the population behind it, and more draws narrow them only so far."
        ]
    if design.sampling in ("pool", "resplit"):
        return [
            "These results are about this data set, as on a benchmark's own split: the intervals leave out how another "
            "pool of training examples would differ."
        ]
    return []


def _on_test_sets(sample: "IndependentRuns") -> list[str]:
    design, cautions = sample.design, []
    if design.test_groups:
        cautions.append(f"Examples are counted by group; a test set has {counted(design.test_groups, 'group')}.")
    if "test_losses" not in sample.runs.arrays and (sample.shared_test or design.shared_test is None):
        cautions.append(
            "Only mean test scores are known. Where runs share a test set, the intervals leave out its own error."
        )
    parts = design.test_groups or design.test_size
    if sample.shared_test and parts and sample.units > parts / 2:
        cautions.append("The shared test set is small for this many runs: more test data would help more.")
    return cautions


def _on_runs(sample: "IndependentRuns") -> list[str]:
    runs, cautions = sample.runs, []
    if sample.diverged:
        cautions.append(
            f"{sample.diverged} of {len(sample.all_runs)} runs diverged. Every figure describes only the others."
        )
    if sample.units < 2:
        return cautions
    if not sample.diverged:
        cautions.append(
            "No interval, least of all a variance's, allows for rare failed runs; a rate of up to "
            f"{100 * unseen_failure_rate(sample.units):.2g}% could have gone unseen."
        )
    if not np.ptp([runs.columns[name] for name in LOSSES_AND_ACCURACIES if name in runs.columns], axis=1).any():
        cautions.append("Every run has the same losses, so the runs give the intervals no width.")
    elif sample.units < APPROXIMATE_BELOW:
        cautions.append(f"With fewer than {APPROXIMATE_BELOW} independent runs the intervals are approximate.")
    return cautions
