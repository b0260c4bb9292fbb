"""The rows of all sheets as one frame, whose columns are roles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gemtheory.delimited import is_blank, place
from gemtheory.errors import InputError
from gemtheory.readers.columns import CLOCK, IDENTITY, MEASURES, NAMES, Columns, simplified
from gemtheory.readers.histories import TRAINING, is_history
from gemtheory.readers.layouts import Sheet
from gemtheory.readers.sources import naming
from gemtheory.readers.values import labels, times, values_of

HELD_OUT = ("test_loss", "test_losses", "test_accuracy", "test_score", "validation_loss", "validation_accuracy")
HISTORY_ROLES = tuple(
    role for role in NAMES if role not in ("test_losses", "auc", "hypothesis", "train_score", "test_score")
)
TABLE_ROLES = tuple(role for role in NAMES if role not in ("validation_loss", "validation_accuracy", "run", *CLOCK))


@dataclass(frozen=True)
class Rows:
    """`frame` also has the columns `sheet` and `position`, which say where each row came from."""

    frame: pd.DataFrame
    sheets: Sequence[Sheet]
    names: dict[str, str]  # the files' own name for each role
    notices: list[str]
    logged_in_training: bool
    one_row_for_each_split: bool  # as scikit-learn writes

    def places(self) -> np.ndarray:
        """Where each row is, such as "line 3 of runs.csv"."""
        places = []
        for index, positions in self.frame.groupby("sheet")["position"]:
            sheet = self.sheets[index]
            of_file = f" of {sheet.source}" if len(self.sheets) > 1 else ""
            places += [place(sheet.cells, label) + of_file for label in sheet.cells.index[positions].tolist()]
        return np.array(places, object)

    def run_names(self, frame: pd.DataFrame) -> pd.Series:
        """A name for each row's run, for messages."""
        names = frame["sheet"].map(lambda index: self.sheets[index].source if len(self.sheets) > 1 else "")
        for role in frame.columns.intersection(["run", *IDENTITY]):
            if role in self.names:
                names = names + f" {self.names[role]}=" + frame[role].fillna("").astype(str)
        return names.str.strip().replace("", "the run")

    def how_to_tell_apart(self, first: int, second: int) -> str:
        """Offers a column that differs between two rows, and has few values."""
        one, other = (self.frame[["sheet", "position"]].iloc[row] for row in (first, second))
        if one["sheet"] != other["sheet"]:
            return "give each method its files as NAME=PATTERN, or in Python as a dict"
        cells = self.sheets[one["sheet"]].cells
        free = [(name, labels(column)) for name, column in cells.items() if name not in self.names.values()]
        differing = [
            (column.nunique(), name)
            for name, column in free
            if column.iloc[one["position"]] != column.iloc[other["position"]]
        ]
        if not differing or min(differing)[0] > max(2, len(cells) / 2):
            return "add a column named objective or draw that tells them apart"
        name = min(differing)[1]
        return f"tell them apart with --column objective={name} or --column draw={name}"


def holds_histories(sheets: Sequence[Sheet], columns: Columns) -> bool:
    """Whether any sheet does. A history that ended in its first epoch looks like a table of one run."""
    for sheet in sheets:
        with naming(sheet.source):
            if len(sheet.cells) and _is_history(sheet, columns):
                return True
    return False


def _is_history(sheet: Sheet, columns: Columns) -> bool:
    def first(roles: Sequence[str]) -> dict[str, pd.Series]:
        found = {role: columns.candidates(role, sheet.header, bare=True) for role in roles}
        return {role: sheet.cells.iloc[:, at[0]].reset_index(drop=True) for role, at in found.items() if at}

    def filled(roles: Sequence[str]) -> np.ndarray:
        return np.any([np.zeros(len(sheet.cells), bool), *(~is_blank(one) for one in first(roles).values())], axis=0)

    clock = pd.DataFrame({role: times(column) for role, column in first(CLOCK).items()})
    identity = pd.DataFrame({role: labels(column) for role, column in first((*IDENTITY, "method", "run")).items()})
    if clock.empty:  # a data frame of Keras's `history.history`
        is_from_keras = {"loss", "val_loss"} <= set(sheet.header) and "train_loss" not in columns.chosen
        return is_from_keras and identity.empty
    is_from_hugging_face = {"eval_loss", "epoch", "step"} <= set(sheet.header)
    is_first_epoch = len(clock) == 1 and clock.iloc[0, 0] <= 1
    if identity.empty and (is_from_hugging_face or is_first_epoch):
        return True
    run = np.zeros(len(clock), int) if identity.empty else identity.groupby(list(identity)).ngroup().to_numpy()
    return is_history(clock, run, filled(TRAINING), filled(HELD_OUT))


def rows_of(sheets: Sequence[Sheet], columns: Columns, decimal: str | None, history: bool) -> Rows:
    """A log may lack columns that the others have, as a run leaves it that failed before its first evaluation."""
    frames, notices = [], []
    names: dict[str, str] = {}
    for index, sheet in enumerate(sheets):
        with naming(sheet.source):
            if not len(sheet.cells) and (len(sheets) == 1 or not history):
                raise InputError("there are no runs below the header")
            found = _positions(sheet, columns, history)
            own_names = {role: sheet.header[position] for role, position in found.items()}
            if not history:
                _require(own_names, sheet.header, columns)
            frames.append(_frame(sheet, found, decimal, history).assign(sheet=index))
            names = own_names | names
    if history:
        with naming(sheets[0].source):
            _require(names, list(dict.fromkeys(name for sheet in sheets for name in sheet.header)), columns)
    else:
        _require_same_measures(frames, sheets)
    empty = [sheet.source for sheet, frame in zip(sheets, frames, strict=True) if not len(frame)]
    if empty:
        notices.append(f"Files without any rows were left out: {len(empty)}, such as {empty[0]}.")
    frame = pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
    for role in frame.columns.intersection(["fold", "repeat", "method", "run"]):
        if (frame[role].fillna("") == "").all():
            del frame[role]
    splits = any(sheet.named("scoretime") for sheet in sheets)
    notices += _use_method(frame, names, history or splits)
    tracked = any(columns.positions(CLOCK, sheet.header) or sheet.named("runid", "runtime") for sheet in sheets)
    measured_apart = simplified(names.get("train_loss", "")) == "evaltrainloss"
    if not (history or tracked or splits) and _falls_like_a_history(frame):
        notices.append("The training loss falls from row to row. If the rows are epochs and not runs, give --history.")
    return Rows(frame, sheets, names, notices, (history or tracked) and not measured_apart, splits)


def _falls_like_a_history(frame: pd.DataFrame) -> bool:
    if "train_loss" not in frame or frame["train_loss"].dtype == object or len(frame.columns.intersection(IDENTITY)):
        return False
    changes = frame["train_loss"].groupby(frame["sheet"]).diff().dropna()
    return len(changes) >= 5 and (changes < 0).mean() >= 0.8


def _positions(sheet: Sheet, columns: Columns, history: bool) -> dict[str, int]:
    roles = list(HISTORY_ROLES if history else TABLE_ROLES)
    if any(columns.candidates(role, sheet.header) for role in ("test_loss", "test_losses", "test_accuracy")):
        roles = [role for role in roles if not role.endswith("_score")]
    if history and columns.chosen.get("test_loss"):
        # The accuracy must come from the same examples as the loss that was chosen.
        is_validation = any(
            re.fullmatch(name, simplified(columns.chosen["test_loss"])) for name in NAMES["validation_loss"]
        )
        if is_validation and "test_accuracy" not in columns.chosen:
            found = columns.positions(set(roles) - {"test_accuracy", "validation_loss"}, sheet.header, bare=True)
            return {role.replace("validation", "test"): position for role, position in found.items()}
    found = columns.positions(roles, sheet.header, bare=history)
    has_held_out_accuracy = "test_accuracy" in found or "validation_accuracy" in found
    if not has_held_out_accuracy and not columns.candidates("train_accuracy", sheet.header):
        found.pop("train_accuracy", None)  # a lone `accuracy` is the validation set's in fastai's logs
    return found


def _require(names: dict[str, str], header: Sequence[str], columns: Columns) -> None:
    """`names` holds the columns that were found. A loss may be absent only where no other column could be it."""
    for role, name in columns.chosen.items():
        if name and not columns.candidates(role, header):
            raise columns.missing(role, header)
    spare = [name for name in map(simplified, set(header) - set(names.values())) if "loss" in name]
    has_test_loss = any(role in names for role in ("test_loss", "test_losses", "validation_loss"))
    if not any(role in names for role in HELD_OUT):
        has_accuracy = any("acc" in simplified(name) for name in header)
        raise columns.missing("test_accuracy" if has_accuracy and not spare else "test_loss", header)
    if has_test_loss:
        has_other_scores = names.keys() & {"test_accuracy", "validation_accuracy"} or "_neg_" in "".join(names.values())
        role, doubtful = "train_loss", "train_loss" not in names and (spare or not has_other_scores)
    else:
        role, doubtful = "test_loss", any(not name.startswith(("train", "loss")) for name in spare)
    if doubtful and role not in columns.chosen:
        raise InputError(f"{columns.missing(role, header)}, or give --column {role}= to do without it")


def _require_same_measures(frames: Sequence[pd.DataFrame], sheets: Sequence[Sheet]) -> None:
    for role in ("train_loss", "test_loss", "test_losses", "test_score"):
        have = [role in frame for frame in frames]
        if any(have) and not all(have):
            raise InputError(
                f"{sheets[have.index(True)].source} has {role}, but {sheets[have.index(False)].source} does not"
            )


def _frame(sheet: Sheet, found: dict[str, int], decimal: str | None, history: bool) -> pd.DataFrame:
    cells = sheet.cells
    if not (len(cells) and found):
        return pd.DataFrame({"position": np.arange(0)})
    if cells.index.name == "line":
        needed = [position for role, position in found.items() if role in (*MEASURES, *IDENTITY)]
        short = cells.iloc[:, max(needed, default=0)].isna().to_numpy()
        if history and short[-1]:
            cells, short = cells.iloc[:-1], short[:-1]  # the run was killed while it wrote this line
        if short.any():
            row = cells[short].iloc[0]
            raise InputError(f"line {row.name} has {row.count()} cells, but the header has {len(row)}")
    frame = values_of({role: cells.iloc[:, position] for role, position in found.items()}, decimal, history)
    frame = frame.assign(position=np.arange(len(frame)))
    if history and not any(role in found for role in CLOCK):
        identity = list(frame.columns.intersection([*IDENTITY, "method", "run"]))
        frame["epoch"] = frame.groupby(identity).cumcount() + 1.0 if identity else np.arange(len(frame)) + 1.0
    return frame


def _use_method(frame: pd.DataFrame, names: dict[str, str], needed: bool) -> list[str]:
    """A column such as `model` is the objective where rows cannot be told apart without it."""
    if "method" not in frame or frame["method"].nunique() < 2:
        return []
    identity = list(frame.columns.intersection(IDENTITY))
    repeats = bool({"seed", "draw", "fold"} & set(identity)) and frame.duplicated(identity).any()
    if "objective" not in frame and (needed or repeats):
        frame["objective"], names["objective"] = frame.pop("method"), names.pop("method")
        return [f"The objectives are the values of {names['objective']!r}."]
    if "objective" not in frame and frame["method"].duplicated().any():
        name = names["method"]
        return [f"Runs that differ in {name!r} are pooled. To compare them, give --column objective={name}."]
    return []
