"""`Runs`: what was measured on each trained network. All that training and analysis share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gemtheory.errors import InputError, unknown
from gemtheory.rows import Rows
from gemtheory.tables import Printable, Table, counted, number

if TYPE_CHECKING:
    import pandas as pd

FINISHED, DIVERGED = "finished", "diverged"
UNNAMED = "runs"
IDENTITY = ("objective", "draw", "seed", "order")
LOSSES_AND_ACCURACIES = ("train_loss", "test_loss", "train_accuracy", "test_accuracy")
# One measurement of a network on D and T. Curves and shifts hold the same numbers, in this order.
SCORES = (*LOSSES_AND_ACCURACIES, "train_loss_spread", "test_loss_spread")
# Curves and shifts keep sums over groups of test examples in place of every example's loss.
GROUPED = ("test_losses", "test_squares", "test_correct")
TRAIN_LOSSES_KEPT = 128

Sampling = Literal["fresh", "pool", "fixed", "unknown"]


@dataclass(frozen=True)
class Design:
    """What was random, and how large the samples were."""

    sampling: Sampling = "unknown"  # of D: from a generator, from a pool without replacement, or always the same
    shared_test: bool | None = False  # whether all draws were scored on one test set; None if that is not known
    n: int | None = None
    test_size: int | None = None
    pool_size: int | None = None
    batch_size: int | None = None
    random: Sequence[str] = ()  # besides the data
    notices: Sequence[str] = ()
    epochs: Sequence[int] = ()  # at which curves were measured
    shifts: Sequence[str] = ()
    # What must agree for runs to be compared or paired. None if it is not known, as for runs made elsewhere.
    loss: str | None = None  # a loss's name, or a hash of the user's own
    data: str | None = None  # a hash of the source and its sizes
    test_set: str | None = None  # a hash of the test set, where all draws share one
    root_seed: int | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Runs(Printable):
    """`columns` holds one number for each run, and `arrays` one array, read from the store when it is needed.

    A spread is the unbiased variance of the per-example losses.
    """

    columns: Mapping[str, np.ndarray]
    arrays: Mapping[str, Rows] = field(default_factory=dict)
    design: Design = Design()
    name: str = ""

    @classmethod
    def from_arrays(
        cls,
        train_loss: Any,
        test_losses: Any,
        shared_test: bool | None = False,
        *,
        objective: Any = UNNAMED,
        draw: Any = None,
        seed: Any = None,
        n: int | None = None,
        m: int | None = None,
        fixed_train: bool = False,
        **columns: Any,
    ) -> "Runs":
        """Runs made elsewhere: `train_loss` is [R], and `test_losses` [R, M] for each example or [R] for their mean.

        Runs with the same `draw` share a training set. Objectives are paired by `draw` and `seed`. `m` is the size of
        the test set behind means. Other keywords, such as `test_accuracy` or `hypothesis`, are further columns [R].
        """
        train, test = _numbers("train_loss", train_loss), _numbers("test_losses", test_losses)
        train = train[:, 0] if train.shape[1:] == (1,) else train
        if train.ndim != 1 or test.ndim not in (1, 2) or len(test) != len(train) or test.size == 0:
            raise InputError(
                f"train_loss must have shape (R,) and test_losses (R, M) or (R,), with at least one run and example; "
                f"they have {train.shape} and {test.shape}"
            )
        table = {"train_loss": train.astype(float)}
        arrays = {}
        if test.ndim == 2 and test.shape[1] > 1:
            if m not in (None, test.shape[1]):
                raise InputError(f"m is {m}, but each run has {test.shape[1]} test losses; give m to decompose instead")
            m, arrays["test_losses"] = test.shape[1], Rows.holding(test)
            table["test_loss"], table["test_loss_spread"] = arrays["test_losses"].map(mean_and_spread).T
        else:
            table["test_loss"] = test.reshape(-1).astype(float)
        given = {"objective": objective, "draw": draw, "seed": seed, **columns}
        table |= {name: _column(name, value, len(train)) for name, value in given.items() if value is not None}
        _complete_identity(table)
        return cls(table, arrays, Design("fixed" if fixed_train else "unknown", shared_test, n, m))

    @classmethod
    def concatenate(cls, parts: "Sequence[Runs] | Mapping[str, Runs]") -> "Runs":
        """Runs of one design, joined. A mapping's keys become the objectives' names."""
        if isinstance(parts, Mapping):
            parts = [runs.with_columns(objective=np.full(len(runs), name)) for name, runs in parts.items()]
        first = parts[0]
        if len({(part.design.test_size, part.design.shared_test, tuple(part.design.epochs)) for part in parts}) > 1:
            raise InputError("these runs differ in their test sets or measured epochs, so they cannot be joined")
        columns = [name for name in first.columns if all(name in part.columns for part in parts)]
        arrays = [name for name in first.arrays if all(name in part.arrays for part in parts)]
        return replace(
            first,
            columns={name: np.concatenate([part.columns[name] for part in parts]) for name in columns},
            arrays={name: Rows.joining([part.arrays[name] for part in parts]) for name in arrays},
        )

    def __len__(self) -> int:
        return len(self.train_loss)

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
        return self.columns["train_loss"]

    @property
    def test_loss(self) -> np.ndarray:
        return self.columns["test_loss"]

    @property
    def test_losses(self) -> np.ndarray:
        """Every test example's loss, [R, M]."""
        if not self.has_example_losses:
            raise InputError("these runs do not hold a loss for each test example")
        return np.asarray(self.arrays["test_losses"])

    @property
    def has_example_losses(self) -> bool:
        return "test_losses" in self.arrays and "test_squares" not in self.arrays

    @property
    def diverged(self) -> np.ndarray:
        """Whether each run's loss is NaN, infinite, or beyond float32's range, where its square would be."""
        measured = [self.train_loss, self.test_loss, np.sqrt(self.columns.get("test_loss_spread", self.test_loss**0))]
        return np.logical_not(np.all(np.abs(measured) <= np.finfo(np.float32).max, axis=0))

    def select(self, rows: Any) -> "Runs":
        """The runs picked by a mask, indices or a slice."""
        rows = np.arange(len(self))[rows]
        return replace(
            self,
            columns={name: column[rows] for name, column in self.columns.items()},
            arrays={name: array.take(rows) for name, array in self.arrays.items()},
        )

    def in_memory(self) -> "Runs":
        """The same runs with all their arrays read, so that they no longer need the store."""
        return replace(self, arrays={name: Rows.holding(np.asarray(rows)) for name, rows in self.arrays.items()})

    def with_columns(self, **columns: np.ndarray) -> "Runs":
        return replace(self, columns={**self.columns, **columns})

    def at(self, epoch: int) -> "Runs":
        """The same runs as they were measured after `epoch` epochs."""
        if epoch not in self.design.epochs:
            raise InputError(f"epoch {epoch} was not measured; the study's curve epochs are {list(self.design.epochs)}")
        return self._view("curve", list(self.design.epochs).index(epoch))

    def under(self, shift: str) -> "Runs":
        """The same runs, scored on the test set as `shift` distorts it."""
        if shift not in self.design.shifts:
            raise unknown("shift", shift, self.design.shifts)
        return self._view("shift", list(self.design.shifts).index(shift))

    def _view(self, kind: str, index: int) -> "Runs":
        scores = dict(zip(SCORES, np.asarray(self.arrays[f"{kind}_scores"].columns(index)).T, strict=True))
        kept = {name: self.columns[name] for name in IDENTITY}
        grouped = [name for name in GROUPED if f"{kind}_{name}" in self.arrays]
        return Runs(
            kept | {name: values for name, values in scores.items() if name in self.columns},
            {name: self.arrays[f"{kind}_{name}"].columns(index) for name in grouped},
            replace(self.design, epochs=(), shifts=()),
            self.name,
        )

    def to_frame(self) -> "pd.DataFrame":
        """One row for each run. `order` is there only if an initialisation was trained in several batch orders."""
        import pandas as pd

        identity = {name: self.columns[name] for name in IDENTITY if name != "order" or self.columns[name].any()}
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
            means = [number(runs.columns[name][good].mean() if good.any() else None) for name in shown]
            rows.append([objective, str(len(runs)), str(np.sum(~good)), *means])
        title = f"{self.name}: " * bool(self.name) + counted(len(self), "run")
        return Table(title, ["objective", "runs", "diverged", *(f"mean {s}" for s in shown)], rows, self.design.notices)


def mean_and_spread(losses: np.ndarray) -> np.ndarray:
    """The mean and unbiased variance of each row of `losses` [R, M], as [R, 2]."""
    with np.errstate(all="ignore"):  # diverged runs
        mean = losses.mean(axis=1, dtype=float)
        deviations = losses - mean[:, None]
        return np.stack([mean, np.einsum("rj,rj->r", deviations, deviations) / max(losses.shape[1] - 1, 1)], axis=1)


def _numbers(name: str, values: Any) -> np.ndarray:
    values = values.detach().cpu().double() if hasattr(values, "detach") else values
    try:
        array = np.asarray(values)
        return array if array.dtype.kind == "f" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, equally many for each run: {error}") from error


def _column(name: str, values: Any, count: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape not in ((), (count,)):
        raise InputError(f"{name} must have one value for each of the {count} runs, but has shape {array.shape}")
    return np.broadcast_to(array.astype(str) if name == "objective" or array.dtype == object else array, count)


def _complete_identity(table: dict[str, np.ndarray]) -> None:
    """Without draws or seeds every run stands alone, paired with no other."""
    count = len(table["train_loss"])
    table.setdefault("order", np.zeros(count, int))
    if "draw" not in table:
        table["draw"] = table.get("seed", np.arange(count))
        table.setdefault("seed", np.zeros(count, int))
    seen: dict[tuple[Any, ...], int] = {}
    repeats = np.zeros(count, int)
    for row, key in enumerate(zip(*(table[name].tolist() for name in IDENTITY if name in table), strict=True)):
        repeats[row] = seen[key] = seen.get(key, -1) + 1
        if repeats[row] and "seed" in table:
            raise InputError(
                f"objective {key[0]!r}, draw {key[1]}, seed {key[2]} appears more than once; each run needs one row "
                "(keep only its last epoch)"
            )
    table.setdefault("seed", repeats)
