"""`Runs`: what was measured on each trained network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gemtheory.errors import InputError, unknown
from gemtheory.rows import Rows
from gemtheory.runs.design import Design
from gemtheory.runs.joining import joined
from gemtheory.runs.outside import OutsideRuns
from gemtheory.runs.scores import (
    DIVERGED,
    FINISHED,
    GROUPED,
    IDENTITY,
    LOSSES_AND_ACCURACIES,
    SCORES,
    UNNAMED,
    mean_and_spread,
)
from gemtheory.tables import MISSING, Printable, Table, counted, number

if TYPE_CHECKING:
    import pandas as pd

# What stays true of a run at any epoch, under any shift and by any metric.
SETTINGS = (*IDENTITY, "root_seed", "batch_size", "test_size")
# What stays true of the final weights by any metric.
OF_FINAL_WEIGHTS = ("seconds", "hypothesis", "features", "probe_outputs", "train_points", "train_point_labels")
PREDICTIONS = ("test_outputs", "test_labels", "test_targets", "test_rows")
OF_TEST_EXAMPLES = ("test_correct", "test_groups", *PREDICTIONS)


@dataclass(frozen=True, repr=False, eq=False)
class Runs(Printable):
    """What was measured on each trained model: the input of every analysis and plot.

    `gt.run`, `gt.load`, `gt.read_runs` and `Runs.from_arrays` give it. ``runs["gem"]`` picks one objective's runs.

    Attributes
    ----------
    columns
        One value for each run, by name, such as "objective", "draw" and "test_loss". A "spread" is the unbiased
        variance of the examples' losses.
    arrays
        One array for each run, by name, such as "test_losses". They are read from the store when they are needed.
    design
        How the runs were sampled.
    name, settings
        The study's name, and each objective's data, model and recipe as a report shows them.
    own_columns, own_arrays, own_design
        What not all objectives have in common. ``runs[objective]`` has it among its columns, arrays and design.
    """

    columns: Mapping[str, np.ndarray]
    arrays: Mapping[str, Rows] = field(default_factory=dict)
    design: Design = Design()  # noqa: RUF009 (it is frozen)
    name: str = ""
    own_columns: Mapping[str, Rows] = field(default_factory=dict)
    own_arrays: Mapping[str, Rows] = field(default_factory=dict)
    own_design: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        train_loss: Any = None,
        test_losses: Any = None,
        shared_test: bool | None = False,
        *,
        objective: Any = UNNAMED,
        draw: Any = None,
        seed: Any = None,
        n: int | None = None,
        m: int | None = None,
        fixed_train: bool = False,
        groups: Any = None,
        folds: int | None = None,
        test_share: float | None = None,
        curves: Mapping[str, Any] | None = None,
        **columns: Any,
    ) -> "Runs":
        """R runs that were made elsewhere.

        Parameters
        ----------
        train_loss
            [R], or None if it is not known.
        test_losses
            [R, M] for each example, [R] for their mean, or None. Rows may differ in length, as folds do.
        shared_test
            Whether all runs were scored on the same examples; None if that is not known.
        objective
            One name, or one for each run. Objectives are paired by `draw` and `seed`.
        draw, seed
            [R]. Runs with the same draw share a training set.
        n, m
            The size of a training set, and that of the test set behind means.
        fixed_train
            Whether all runs used one training set.
        groups
            [M] or [R, M], the group of each test example, such as its patient.
        folds
            k, if the runs are k-fold cross-validation, perhaps repeated. A column `fold` implies it, and with
            `repeat` takes the place of `draw`.
        test_share
            The test set's share of the table, if the draws are repeated random splits of one.
        curves
            Any of "train_loss", "test_loss", "train_accuracy" and "test_accuracy" as [R, E], and "epoch" [E], by
            default 1 to E. A run counts at the epochs where none is NaN, or where "measured" [R, E] is true.
        **columns
            Further columns [R], such as `test_accuracy`, `auc`, `fold`, `repeat` or `hypothesis`. Also predictions:
            `test_outputs` [R, M, outputs] (logits or values), with `test_labels` (class numbers) or `test_targets`,
            and for splits `test_rows` [R, M], each test example's row in the table.

        Returns
        -------
        Runs

        Examples
        --------
        >>> runs = gt.Runs.from_arrays([0.1, 0.2], [[0.3, 0.5], [0.2, 0.4]], draw=[0, 1])
        >>> runs.test_loss.round(2).tolist()
        [0.4, 0.3]
        """
        outside = OutsideRuns()
        accuracies = {name: columns.pop(name, None) for name in ("train_accuracy", "test_accuracy")}
        outside.add_scores(train_loss, test_losses, accuracies, m)
        per_example = {name: columns.pop(name, None) for name in PREDICTIONS}
        outside.add_predictions({name: values for name, values in per_example.items() if values is not None})
        outside.add_columns({"objective": objective, "draw": draw, "seed": seed, **columns})
        outside.add_sampling(shared_test, fixed_train, folds, test_share)
        if groups is not None:
            outside.add_groups(groups)
        if curves is not None:
            outside.add_curves(curves)
        return cls(outside.columns, outside.arrays, Design(n=n, **outside.design))

    @classmethod
    def concatenate(cls, parts: "Sequence[Runs] | Mapping[str, Runs]") -> "Runs":
        """Runs of one loss and test set size, joined.

        Each objective keeps its own columns, arrays and design, so those of unlike data or root seeds are not paired.
        A mapping's keys become the objectives' names, or "key/objective" where a part has several.
        """
        if isinstance(parts, Mapping):
            parts = [runs._named(str(name)) for name, runs in parts.items()]
        return joined(parts)

    def _named(self, name: str) -> "Runs":
        if "objective" not in self.columns:  # as a store's files are
            return self.with_columns(objective=np.full(len(self), name))
        new = {old: name if len(self.objectives) == 1 else f"{name}/{old}" for old in self.objectives}
        renamed = self.with_columns(objective=np.array([new[old] for old in self.columns["objective"].tolist()], str))
        own_design = {new[old]: own for old, own in self.own_design.items()}
        settings = {new[old]: own for old, own in self.settings.items() if old in new}
        return replace(renamed, own_design=own_design, settings=settings)

    def __len__(self) -> int:
        return len(self.columns["draw"])

    def __getitem__(self, objective: str) -> "Runs":
        if objective not in self.objectives:
            raise unknown("objective", objective, self.objectives)
        return self.select(self.columns["objective"] == objective)

    def __contains__(self, objective: object) -> bool:
        return objective in self.objectives

    @property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys(self.columns["objective"].tolist()))

    @property
    def train_loss(self) -> np.ndarray:
        return self._loss("train_loss")

    @property
    def test_loss(self) -> np.ndarray:
        return self._loss("test_loss")

    def _loss(self, name: str) -> np.ndarray:
        if name not in self.columns:
            raise InputError(f"these runs have no {name}")
        return self.columns[name]

    @property
    def test_losses(self) -> np.ndarray:
        """Every test example's loss, [R, M]. Where test sets differ in size, the shorter rows end in NaN."""
        if not self.has_example_losses:
            raise InputError("these runs do not hold a loss for each test example")
        losses = np.asarray(self.arrays["test_losses"])
        if "test_size" in self.columns:
            losses[np.arange(losses.shape[1]) >= self.columns["test_size"][:, None]] = np.nan
        return losses

    @property
    def has_example_losses(self) -> bool:
        return "test_losses" in self.arrays and "test_squares" not in self.arrays

    @property
    def diverged(self) -> np.ndarray:
        """Whether each run's loss is NaN, infinite, or beyond float32's range, where its square would be."""
        losses = [self.columns[name] for name in ("train_loss", "test_loss") if name in self.columns]
        measured = losses or [self.columns[name] for name in LOSSES_AND_ACCURACIES if name in self.columns]
        if "test_loss_spread" in self.columns:
            measured.append(np.sqrt(self.columns["test_loss_spread"]))
        within_range = np.abs(measured).reshape(len(measured), len(self)) <= np.finfo(np.float32).max
        return np.logical_not(within_range.all(axis=0))

    def select(self, rows: Any) -> "Runs":
        """The runs picked by a mask, indices or a slice."""
        rows = np.arange(len(self))[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        arrays = {name: array.take(rows) for name, array in self.arrays.items()}
        whole_columns, own_columns = _taken(self.own_columns, rows)
        whole_arrays, own_arrays = _taken(self.own_arrays, rows)
        design, own_design = self.design, self.own_design
        if own_design:
            own_design = {name: own_design[name] for name in set(columns["objective"].tolist()) if name in own_design}
            first, *others = [*own_design.values()] or [{}]
            if all(other == first for other in others):
                design, own_design = replace(design, **first), {}
        columns |= {name: np.asarray(column) for name, column in whole_columns.items()}
        arrays |= whole_arrays
        return Runs(columns, arrays, design, self.name, own_columns, own_arrays, own_design, self.settings)

    def in_memory(self) -> "Runs":
        """The same runs with all their arrays read, so that they no longer need the store."""
        return replace(
            self,
            arrays={name: rows.in_memory() for name, rows in self.arrays.items()},
            own_arrays={name: rows.in_memory() for name, rows in self.own_arrays.items()},
        )

    def with_columns(self, **columns: np.ndarray) -> "Runs":
        return replace(self, columns={**self.columns, **columns})

    def at(self, epoch: int) -> "Runs":
        """The runs that were measured after `epoch` epochs, as they were then."""
        if epoch not in self.design.epochs:
            raise InputError(f"epoch {epoch} was not measured; the study's curve epochs are {list(self.design.epochs)}")
        if self.own_arrays or self.own_design:
            return self._by_objective(lambda runs: runs.at(epoch))
        index, runs = list(self.design.epochs).index(epoch), self
        if "curve_measured" in self.arrays:
            runs = self.select(np.asarray(self.arrays["curve_measured"].columns(index), bool))
        return runs._view("curve", index, self.design.curves_lack)

    def under(self, shift: str) -> "Runs":
        """The same runs, scored on the test set as `shift` distorts it."""
        if shift not in self.design.shifts:
            raise unknown("shift", shift, self.design.shifts)
        return self._view("shift", list(self.design.shifts).index(shift))

    def scored_by(self, metric: str) -> "Runs":
        """The same runs with one of the study's metrics in place of the loss, on the training and the test set.

        "zero_one" also works on any runs that have accuracies. Runs that diverged in the loss stay diverged.
        """
        if metric in self.design.metrics:
            scored = self._view("metric", list(self.design.metrics).index(metric))
        elif metric == "zero_one" and "test_accuracy" in self.columns:
            scored = self._zero_one()
        else:
            measured = {*self.design.metrics, *(["zero_one"] if "test_accuracy" in self.columns else [])}
            raise InputError(
                f"these runs were not scored by {metric!r}, only by {', '.join(sorted(measured)) or 'their loss'}; add "
                "it to the study's metrics, which are measured at the end of training on the plain test set"
            )
        columns = {name: column for name, column in self.columns.items() if name in OF_FINAL_WEIGHTS}
        for name in {"train_loss", "test_loss"} & scored.columns.keys():
            columns[name] = np.where(self.diverged, np.nan, scored.columns[name])
        kept = OF_FINAL_WEIGHTS + OF_TEST_EXAMPLES
        return replace(
            scored,
            columns={**scored.columns, **columns},
            arrays={name: rows for name, rows in self.arrays.items() if name in kept} | dict(scored.arrays),
            own_arrays={name: rows for name, rows in self.own_arrays.items() if name in kept},
            design=replace(scored.design, loss=metric),
            own_design={name: {**own, "loss": metric} for name, own in scored.own_design.items()},
        )

    def _zero_one(self) -> "Runs":
        scores: dict[str, np.ndarray] = {}
        arrays = {}
        for side in ("train", "test"):
            if f"{side}_accuracy" in self.columns:
                accuracy = self.columns[f"{side}_accuracy"]
                if (accuracy > 1).any():
                    raise InputError(f"zero_one needs accuracies from 0 to 1, but {side}_accuracy is above 1")
                scores |= {f"{side}_accuracy": accuracy, f"{side}_loss": 1 - accuracy}
        if "test_correct" in self.arrays:
            arrays["test_losses"] = self.arrays["test_correct"].derived(partial(np.subtract, np.float32(1)))
            if "test_squares" in self.arrays:  # bundles do not tell the spread of single examples, so none is given
                arrays["test_squares"] = self.arrays["test_squares"].derived(np.zeros_like)
            elif "test_size" in self.columns:
                scores["test_loss_spread"] = np.nanvar(self._with_scores({}, arrays).test_losses, axis=1, ddof=1)
            else:
                scores["test_loss_spread"] = arrays["test_losses"].map(mean_and_spread)[:, 1]
        return self._with_scores(scores, arrays)

    def _view(self, kind: str, index: int, lacking: Sequence[str] = ()) -> "Runs":
        scores = dict(zip(SCORES, np.asarray(self.arrays[f"{kind}_scores"].columns(index)).T, strict=True))
        grouped = [name for name in GROUPED if f"{kind}_{name}" in self.arrays]
        return self._with_scores(
            {name: values for name, values in scores.items() if name in self.columns and name not in lacking},
            {name: self.arrays[f"{kind}_{name}"].columns(index) for name in grouped},
        )

    def _with_scores(self, scores: Mapping[str, np.ndarray], arrays: Mapping[str, Rows]) -> "Runs":
        unmeasured: dict[str, Any] = {"epochs": (), "shifts": (), "metrics": ()}
        return Runs(
            {name: self.columns[name] for name in SETTINGS if name in self.columns} | dict(scores),
            arrays,
            replace(self.design, **unmeasured),
            self.name,
            own_columns={name: rows for name, rows in self.own_columns.items() if name in SETTINGS},
            own_design={name: {**own, **unmeasured} for name, own in self.own_design.items()},
            settings=self.settings,
        )

    def _by_objective(self, view: Callable[["Runs"], "Runs"]) -> "Runs":
        views = [view(replace(self[name], own_arrays={})) for name in self.objectives]
        return joined([runs for runs in views if len(runs)] or views[:1])

    def to_frame(self) -> "pd.DataFrame":
        """One row for each run. `order` is there only if an initialisation was trained in several batch orders."""
        import pandas as pd

        identity = {name: self.columns[name] for name in IDENTITY if name != "order" or self.columns[name].any()}
        identity |= {name: self.columns[name] for name in ("root_seed", "repeat", "fold") if name in self.columns}
        scores = {name: self.columns.get(name, np.nan) for name in LOSSES_AND_ACCURACIES}
        return pd.DataFrame(identity | {"status": np.where(self.diverged, DIVERGED, FINISHED)} | scores)

    def curves(self) -> "pd.DataFrame":
        """`to_frame` at each measured epoch, with an `epoch` column."""
        import pandas as pd

        self.require_curves()
        return pd.concat([self.at(e).to_frame().assign(epoch=e) for e in self.design.epochs], ignore_index=True)

    def require_curves(self) -> None:
        if not self.design.epochs:
            raise InputError("these runs have no curves; set the study's curve_every or curve_epochs")

    def table(self) -> Table:
        shown = [name for name in LOSSES_AND_ACCURACIES if name in self.columns]
        rows = []
        for objective in self.objectives:
            runs = self[objective]
            good = ~runs.diverged
            means = [_mean_text(name, runs.columns[name][good]) for name in shown]
            rows.append([objective, str(len(runs)), str(np.sum(~good)), *means])
        title = f"{self.name}: {counted(len(self), 'run')}" if self.name else counted(len(self), "run")
        return Table(title, ["objective", "runs", "diverged", *(f"mean {s}" for s in shown)], rows, self.design.notices)


def _taken(named: Mapping[str, Rows], rows: np.ndarray) -> tuple[dict[str, Rows], dict[str, Rows]]:
    """Those that all of the chosen runs have, and those that only some have."""
    taken = {name: array.take(rows) for name, array in named.items()}
    present = {name: array for name, array in taken.items() if array.present.any()}
    whole = {name: array for name, array in present.items() if array.complete}
    return whole, {name: array for name, array in present.items() if name not in whole}


def _mean_text(name: str, values: np.ndarray) -> str:
    if not len(values):
        return MISSING
    if name.endswith("accuracy"):
        return f"{values.mean() * (1 if values.max() > 1 else 100):.1f}%"
    return number(values.mean(), 3)
