"""The columns, arrays and design of runs that were made elsewhere."""

from collections import Counter
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from gemtheory.errors import InputError, unknown
from gemtheory.rows import Rows
from gemtheory.runs.scores import IDENTITY, LOSSES_AND_ACCURACIES, SCORES, mean_and_spread

Columns = dict[str, np.ndarray]


class OutsideRuns:
    """Gathers the arguments of `Runs.from_arrays`, one kind at a time. `design` holds the fields of a `Design`."""

    def __init__(self) -> None:
        self.columns: Columns = {}
        self.arrays: dict[str, Rows] = {}
        self.design: dict[str, Any] = {}

    @property
    def count(self) -> int:
        return len(next(iter(self.columns.values())))

    def add_scores(self, train_loss: Any, test_losses: Any, accuracies: Mapping[str, Any], m: int | None) -> None:
        self.design["test_size"] = m
        if test_losses is not None:
            self._add_test_losses(test_losses, m)
        for name, values in {"train_loss": train_loss, **accuracies}.items():
            if values is None:
                continue
            array = _numbers(name, values).astype(float)
            array = array[:, 0] if array.shape[1:] == (1,) else array
            if not self.columns and (array.ndim != 1 or not array.size):
                raise InputError(f"{name} must have shape (R,), with at least one run, but has shape {array.shape}")
            if name == "train_loss" and self.columns and array.shape != (self.count,):
                raise InputError(
                    f"train_loss must have shape (R,) and test_losses (R, M) or (R,); train_loss has shape "
                    f"{array.shape}, and test_losses has {self.count} rows"
                )
            self.columns[name] = _column(name, array, self.count).copy() if self.columns else array
        if not self.columns:
            raise InputError("runs need at least one of train_loss, test_losses, train_accuracy and test_accuracy")

    def _add_test_losses(self, test_losses: Any, m: int | None) -> None:
        if _is_ragged(test_losses):  # as folds are, when their number does not divide the table's rows
            rows = [_numbers("test_losses", row) for row in test_losses]
            if min(map(len, rows)) < 2:
                raise InputError("rows of test_losses that differ in length need at least 2 losses each")
            scores = np.concatenate([mean_and_spread(row[None]) for row in rows])
            self.columns["test_loss"], self.columns["test_loss_spread"] = scores.T
            self.columns["test_size"] = np.array([len(row) for row in rows])
            self.arrays["test_losses"] = Rows.holding(_padded(rows))
            self.design["test_size"] = int(np.median(self.columns["test_size"]))
            return
        test = _numbers("test_losses", test_losses)
        if test.ndim not in (1, 2) or test.size == 0:
            raise InputError(
                f"test_losses must have shape (R, M) or (R,), with at least one run and example, not {test.shape}"
            )
        if test.ndim == 1 or test.shape[1] == 1:
            self.columns["test_loss"] = test.reshape(-1).astype(float)
            return
        if m not in (None, test.shape[1]):
            raise InputError(f"m is {m}, but each run has {test.shape[1]} test losses; give m to decompose instead")
        self.design["test_size"], self.arrays["test_losses"] = test.shape[1], Rows.holding(test)
        self.columns["test_loss"], self.columns["test_loss_spread"] = self.arrays["test_losses"].map(mean_and_spread).T

    def add_columns(self, columns: Mapping[str, Any]) -> None:
        self.columns |= {name: _column(name, value, self.count) for name, value in columns.items() if value is not None}

    def add_sampling(self, shared_test: bool | None, fixed_train: bool, folds: Any, test_share: Any) -> None:
        """Also gives every run a draw, a seed and an order."""
        columns = self.columns
        if folds is not None and not (isinstance(folds, Integral) and int(folds) >= 2):
            raise InputError(f"folds is the k of k-fold cross-validation, a whole number from 2 on, not {folds!r}")
        if test_share is not None and not (isinstance(test_share, Real) and 0 < float(test_share) < 1):
            raise InputError(f"test_share must be between 0 and 1, such as 0.2, not {test_share!r}")
        if folds and test_share:
            raise InputError("give folds for cross-validation or test_share for repeated splits, not both")
        if "fold" in columns:
            labels = len(np.unique(columns["fold"]))
            if not test_share:
                folds = folds or labels
                if folds < 2:
                    raise InputError("these runs hold one fold; say how many the table was cut into, with folds")
            columns["draw"] = _draws_of_folds(columns, max(folds or 0, labels))
        elif "repeat" in columns and "draw" not in columns and (folds or test_share):
            if folds:
                raise InputError("with folds and repeat, also give each run's fold")
            columns["draw"] = columns["repeat"]

        if folds or test_share:
            if shared_test or fixed_train:
                raise InputError(
                    "folds and repeated splits give each draw its own training and test set, so they cannot go with "
                    "shared_test or fixed_train"
                )
            self.design |= {"sampling": "resplit", "shared_test": False}
            self.design |= {"folds": folds and int(folds), "test_share": test_share and float(test_share)}
        elif shared_test and "test_size" in columns:
            raise InputError("runs that share a test set have equally many test losses, but these differ")
        else:
            self.design |= {"sampling": "fixed" if fixed_train else "unknown", "shared_test": shared_test}
            self.design["draws_known"] = fixed_train or "draw" in columns
        _complete_identity(columns, self.count)

    def add_groups(self, groups: Any) -> None:
        if "test_losses" not in self.arrays:
            raise InputError("groups name the test examples, so they need test_losses of shape (R, M)")
        sizes = self.columns.get("test_size", np.full(self.count, self.design["test_size"])).tolist()
        rows = [np.asarray(row) for row in (groups if _is_ragged(groups) else np.atleast_2d(np.asarray(groups)))]
        shapes = [row.shape for row in rows]
        if [(size,) for size in sizes] not in (shapes, shapes * self.count):
            raise InputError(
                f"groups must have shape ({sizes[0]},), or a row for each run with the group of each test loss"
            )
        labels = np.concatenate(rows)
        if any(str(label) in ("None", "nan", "<NA>") for label in set(labels.tolist())):
            raise InputError("some test examples have no group; give each of them a group of its own")
        codes = _codes(labels.astype(str) if labels.dtype == object else labels)
        rows = np.split(codes, np.cumsum([len(row) for row in rows])[:-1])
        if self.design["shared_test"] and any(not np.array_equal(row, rows[0]) for row in rows):
            raise InputError("runs that share a test set have the same groups, but the rows of groups differ")
        counts = [len(np.unique(row)) for row in rows]
        if min(counts) < 2:
            raise InputError("a test set's own error needs at least 2 groups in it; give only its mean loss instead")
        self.design["test_groups"] = int(np.median(counts))
        self.arrays["test_groups"] = Rows.holding(np.broadcast_to(_padded(rows), (self.count, max(sizes))))

    def add_predictions(self, named: Mapping[str, Any]) -> None:
        """`named` may hold "test_outputs", "test_labels", "test_targets" and "test_rows"."""
        if not named:
            return
        if "test_size" in self.columns:
            raise InputError(f"{', '.join(named)} need test sets of one size")
        arrays = {name: _numbers(name, values) for name, values in named.items()}
        if "test_outputs" in arrays:
            outputs = arrays["test_outputs"]
            if outputs.ndim not in (2, 3):
                raise InputError(f"test_outputs must have shape (R, M) or (R, M, outputs), not {outputs.shape}")
            arrays["test_outputs"] = np.atleast_3d(outputs)
            self.design["test_size"] = self.design["test_size"] or outputs.shape[1]
        width = arrays["test_outputs"].shape[2] if "test_outputs" in arrays else 1
        for name, values in arrays.items():
            shape: tuple[Any, ...] = (self.count, self.design["test_size"] or values.shape[-1])
            if name in ("test_outputs", "test_targets"):
                values = values[..., None] if width == 1 and values.shape in (shape, shape[1:]) else values
                shape += (width,)
            elif (values < 0).any() or (values != np.rint(values)).any():
                raise InputError(f"{name} must be whole numbers from 0")
            else:
                values = values.astype(np.intp)
            if values.shape != shape and (values.shape != shape[1:] or name == "test_outputs"):
                raise InputError(f"{name} must have shape {shape}, runs by examples, not {values.shape}")
            self.arrays[name] = Rows.holding(np.broadcast_to(values, shape))
        if "test_labels" in arrays and "test_outputs" in arrays:
            if arrays["test_labels"].max() >= max(width, 2):
                raise InputError(
                    f"test_labels must be below the {max(width, 2)} classes that test_outputs have scores for"
                )
            self.design["classes"] = tuple(map(str, range(max(width, 2))))

    def add_curves(self, curves: Mapping[str, Any]) -> None:
        keys = ("epoch", "measured", *LOSSES_AND_ACCURACIES)
        for name in curves:
            if name not in keys:
                raise unknown("curve", name, keys)
        given = {name: _numbers(name, curves[name]) for name in LOSSES_AND_ACCURACIES if name in curves}
        if not given:
            raise InputError(f"curves need at least one of {', '.join(LOSSES_AND_ACCURACIES)}")
        width = next(iter(given.values())).shape[-1:] or (0,)
        epochs = _numbers("epoch", curves.get("epoch", np.arange(width[0]) + 1))
        if epochs.ndim != 1 or not epochs.size or (np.diff(epochs) <= 0).any() or (epochs != np.rint(epochs)).any():
            raise InputError("the curves' epoch must be whole numbers in rising order, one for each column")
        shape, stated = (self.count, len(epochs)), np.asarray(curves.get("measured", True), bool)
        for name, values in (given | {"measured": stated}).items():
            if values.shape != shape and (name != "measured" or values.ndim):
                raise InputError(f"the curve {name} must have shape {shape}, runs by epochs, not {values.shape}")
        measured = stated if stated.ndim else np.asarray(~np.isnan(list(given.values())).any(axis=0))
        kept = measured.any(axis=0)
        scores = np.stack([given.get(name, np.full(shape, np.nan)) for name in SCORES], axis=2)
        self.arrays |= {
            "curve_scores": Rows.holding(scores[:, kept]),
            "curve_measured": Rows.holding(measured[:, kept]),
        }
        self.design["epochs"] = tuple(epochs[kept].astype(int).tolist())
        self.design["curves_lack"] = tuple(name for name in SCORES if name not in given)


def _is_ragged(rows: Any) -> bool:
    if not (isinstance(rows, list | tuple) or getattr(rows, "dtype", None) == np.dtype(object)):
        return False
    shapes = {np.shape(row) for row in rows}
    return len(shapes) > 1 and all(len(shape) == 1 for shape in shapes)


def _padded(rows: list[np.ndarray]) -> np.ndarray:
    width = max(map(len, rows))
    return np.stack([np.pad(row, (0, width - len(row))) for row in rows])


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


def _codes(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def _occurrences(*columns: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have the same values."""
    seen: Counter[tuple[Any, ...]] = Counter()
    earlier = []
    for key in zip(*(column.tolist() for column in columns), strict=True):
        earlier.append(seen[key])
        seen[key] += 1
    return np.array(earlier)


def _draws_of_folds(columns: Columns, folds: int) -> np.ndarray:
    """Runs share a draw only if they are known to share a split: averaging other runs would hide their variance."""
    fold = _codes(columns["fold"])
    if "repeat" in columns:
        repeat = columns["repeat"]
    elif "draw" in columns:
        repeat = columns["draw"]
        if len(np.unique(_codes(repeat) * folds + fold)) == len(np.unique(repeat)):
            return repeat  # it already tells the folds apart
    else:
        repeat = columns["seed"] if "seed" in columns else _occurrences(columns["objective"], fold)
    return _codes(repeat) * folds + fold


def _complete_identity(columns: Columns, count: int) -> None:
    """Without draws or seeds every run stands alone, paired with no other."""
    columns.setdefault("order", np.zeros(count, int))
    if "draw" not in columns:
        columns["draw"] = columns.get("seed", np.arange(count))
        columns.setdefault("seed", np.zeros(count, int))
    repeats = _occurrences(*(columns[name] for name in IDENTITY if name in columns))
    if repeats.any() and "seed" in columns:
        objective, draw, seed = (columns[name].tolist()[np.flatnonzero(repeats)[0]] for name in IDENTITY[:3])
        raise InputError(
            f"objective {objective!r}, draw {draw}, seed {seed} appears more than once; each run needs one row "
            "(keep only its last epoch)"
        )
    columns.setdefault("seed", repeats)
