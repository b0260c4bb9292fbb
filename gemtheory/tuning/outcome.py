"""What tuning found: each candidate's validation scores, the winners, and what each arm was allowed to spend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gemtheory.tables import Printable, Table, counted, duration, number
from gemtheory.tuning.grids import Candidate

if TYPE_CHECKING:
    import pandas as pd

HIGHER_IS_BETTER = ("accuracy", "auc")
ROWS_FOR_AN_ARM = 12


@dataclass(frozen=True, eq=False)
class Trials:
    """One arm's candidates. Each score is an array [candidates, draws], with NaN where the run diverged."""

    candidates: Sequence[Candidate]
    scores: dict[str, np.ndarray]
    by: str
    seconds: float

    @property
    def costs(self) -> np.ndarray:
        """The deciding score, with its sign such that lower is better."""
        return -self.scores[self.by] if self.by in HIGHER_IS_BETTER else self.scores[self.by]

    @cached_property
    def ranking(self) -> list[int]:
        """Best first, and those that ever diverged last. Ties go to the lower loss, and then to the earlier."""
        # Rounded, as equal accuracies can add up to means that differ in the last bit.
        costs = self.costs.mean(axis=1).round(12) if self.by != "loss" else self.costs.mean(axis=1)
        return np.lexsort((self.scores["loss"].mean(axis=1), costs)).tolist()

    @property
    def winner(self) -> Candidate:
        return self.candidates[self.ranking[0]]

    @cached_property
    def diverged(self) -> np.ndarray:
        """The number of each candidate's runs that diverged."""
        return np.isnan(self.scores["loss"]).sum(axis=1)

    @cached_property
    def wins(self) -> np.ndarray:
        """The number of draws in which no other candidate did better."""
        return (self.costs == np.nanmin(self.costs, axis=0)).sum(axis=1)

    def remarks(self) -> Iterator[str]:
        """Settings that had no effect, and winning values with none tried beyond them."""
        for name, value in self.winner.settings.items():
            if self._has_no_effect(name):
                yield f"{name} made no difference to any validation loss."
                continue
            tried = {one.settings[name] for one in self.candidates if _is_number(one.settings.get(name))}
            if len(tried) < 2 or not _is_number(value) or min(tried) < value < max(tried):
                continue
            edge = f"{name}={self.winner.labels[name]} lies on the edge of its grid"
            if value == 0:
                yield f"{edge}."
            else:
                yield f"{edge}; a {'larger' if value == max(tried) else 'smaller'} value may do better."

    def _has_no_effect(self, name: str) -> bool:
        """Whether the candidates that differ from the winner in this setting alone all have its very losses."""
        best, losses = self.winner.labels, self.scores["loss"]
        neighbours = [
            index
            for index, one in enumerate(self.candidates)
            if one.labels != best and one.labels | {name: best[name]} == best
        ]
        return bool(neighbours) and bool((losses[neighbours] == losses[self.ranking[0]]).all())


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Printable):
    """What `gt.tune` tried and chose. It prints as a table.

    Attributes
    ----------
    chosen
        For each arm that was tuned, the winning settings.
    budgets
        For each arm of the study, the number of candidates that were tried.
    name, arms
        The study's name, and those of its arms.
    trials
        Each arm's candidates with their scores; `to_frame()` has them as one table.
    draws, validation_size
        The draws that each candidate was trained on, and the examples that scored it.
    notices
        What is printed under the table.
    """

    name: str
    arms: Sequence[str]
    trials: dict[str, Trials]
    draws: int
    validation_size: int
    notices: Sequence[str] = ()

    @property
    def chosen(self) -> dict[str, dict[str, Any]]:
        return {arm: dict(trials.winner.settings) for arm, trials in self.trials.items()}

    @property
    def budgets(self) -> dict[str, int]:
        return {arm: len(self.trials[arm].candidates) if arm in self.trials else 0 for arm in self.arms}

    def to_frame(self) -> "pd.DataFrame":
        """One row for each candidate, in the grids' order, with its settings and its mean validation scores."""
        import pandas as pd

        rows = []
        for arm, trials in self.trials.items():
            for index, candidate in enumerate(trials.candidates):
                scores = {f"validation_{name}": values[index].mean() for name, values in trials.scores.items()}
                counts = {"wins": trials.wins[index], "diverged": trials.diverged[index]}
                rows.append({"arm": arm, "chosen": candidate is trials.winner} | scores | counts | candidate.settings)
        return pd.DataFrame(rows)

    def table(self) -> Table:
        first = next(iter(self.trials.values()))
        rows = []
        for arm, trials in self.trials.items():
            for index in trials.ranking[:ROWS_FOR_AN_ARM]:
                means = [values[index].mean() for values in trials.scores.values()]
                scores = [number(None if np.isnan(mean) else mean) for mean in means]
                verdict = "chosen" if index == trials.ranking[0] else ""
                if trials.diverged[index]:
                    verdict = f"diverged in {counted(trials.diverged[index], 'draw')}"
                rows.append([arm, str(trials.candidates[index]), *scores, str(trials.wins[index]), verdict])
        title = (
            f"{self.name}: settings chosen by their {first.by} on {self.validation_size:,} validation examples, "
            f"averaged over {counted(self.draws, 'draw')}"
        )
        return Table(title, ["arm", "settings", *first.scores, "draws won", ""], rows, list(self._notes()))

    def _notes(self) -> Iterator[str]:
        for arm, count in self.budgets.items():
            if not count:
                yield f"Budget of {arm}: none, as it has no grid. It keeps its settings."
                continue
            spent = f"{counted(count * self.draws, 'run')}, {duration(self.trials[arm].seconds)} of training"
            hidden = f" The best {ROWS_FOR_AN_ARM} are shown." if count > ROWS_FOR_AN_ARM else ""
            yield f"Budget of {arm}: {counted(count, 'candidate')}, {spent}.{hidden}"
        if len({max(count, 1) for count in self.budgets.values()}) > 1:
            yield "The budgets differ, which favours the arms with more candidates."
        for arm, trials in self.trials.items():
            yield from (f"{arm}: {remark}" for remark in trials.remarks())
        yield from self.notices


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
