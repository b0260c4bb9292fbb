"""From a sheet's cells to numbers and labels, under the names of their roles."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gemtheory.delimited import decimal_mark, is_blank, place, to_numbers
from gemtheory.errors import InputError
from gemtheory.readers.columns import ACCURACIES, CLOCK, LOSSES, MEASURES, Columns, simplified

NUMBERS = (*MEASURES, "auc", "seconds")
UNFINISHED = "crashed|running|killed|failed|fail|error|errored|scheduled|pending|queued|preempt.*|pruned|cancell?ed|"
UNFINISHED += "aborted|interrupted|timeout|waiting|unfinished|incomplete"
_HIGHER_IS_BETTER = r"(mean|split\d+)?(train|test|val|valid|validation|eval)(score|acc|accuracy|top1|r2|f1|(roc)?auc)"


def values_of(cells: Mapping[str, pd.Series], decimal: str | None, history: bool) -> pd.DataFrame:
    """`cells` maps roles to columns. In a history, a blank is NaN, and a NaN that was logged becomes infinity."""
    per_example = {role for role in ("train_loss", "test_loss", "test_losses") if _holds_arrays(cells.get(role))}
    if "test_losses" in cells and "test_losses" not in per_example:
        if "test_loss" not in cells:
            raise InputError("a CSV holds one test_loss for each run; give each example's loss in Parquet or NPZ")
        cells = {role: column for role, column in cells.items() if role != "test_losses"}
    numeric = [role for role in cells if role in NUMBERS and role not in per_example]
    mark = decimal or decimal_mark([cells[role] for role in numeric], "give --decimal")
    values = {}
    for role, column in cells.items():
        if role in per_example:
            values[role] = column.to_numpy()
        elif role in CLOCK:
            values[role] = times(column).to_numpy()
        elif role in numeric:
            values[role] = _numbers(role, column, mark, history).to_numpy()
        else:
            values[role] = labels(column, whole_numbers=role not in ("objective", "method")).to_numpy()
    return pd.DataFrame(values, index=next(iter(cells.values())).index)


def _holds_arrays(column: pd.Series | None) -> bool:
    return column is not None and column.dtype == object and any(isinstance(cell, np.ndarray | list) for cell in column)


def _numbers(role: str, column: pd.Series, mark: str, history: bool) -> pd.Series:
    values, unreadable = to_numbers(column, mark)
    if len(unreadable):
        where, cell = place(column, unreadable.index[0]), unreadable.iloc[0]
        raise InputError(f"{where}: {role} is {cell!r:.40}, which is not a number")
    if role in (*ACCURACIES, "auc") and not column.astype(str).str.endswith("%").any():
        # timm's first epochs may score below 1%.
        in_percent = 1 < values.max() <= 100 or simplified(str(column.name)) == "evaltop1" or "%" in str(column.name)
        values = values / 100 if in_percent else values
    if history and role in LOSSES:
        values = values.where(np.isfinite(values) | is_blank(column), np.inf)
    return values


def times(column: pd.Series) -> pd.Series:
    """Epochs or steps, also where they are written as "Epoch 3/10". What is not a number is NaN."""
    if not pd.api.types.is_numeric_dtype(column):
        column = labels(column, whole_numbers=False).str.replace(r"^[A-Za-z]+ ?(?=\d)| ?/ ?\d+$", "", regex=True)
    values, unreadable = to_numbers(column, ".")
    return to_numbers(column, ",")[0].fillna(values) if len(unreadable) else values


def labels(column: pd.Series, whole_numbers: bool = True) -> pd.Series:
    """As text, with "" for a blank. A spreadsheet may write one draw as 7, 07 or 7.0."""
    text = column.astype(object).where(column.notna(), "").astype(str).str.strip()
    if whole_numbers:
        text = text.str.replace(r"^(-?)0*(\d+)(?:[.,]0*)?$", r"\1\2", regex=True)
    return text.astype(object)


def is_unfinished(status: pd.Series) -> pd.Series:
    return status.astype(str).str.fullmatch(UNFINISHED, case=False).fillna(False).astype(bool)


def oriented(frame: pd.DataFrame, names: Mapping[str, str], columns: Columns) -> tuple[pd.DataFrame, list[str]]:
    """The frame with losses in which less is better, and accuracies in which more is; and notices of what was done.

    `names` holds the file's own name for each role.
    """
    frame, notices = frame.copy(), []
    losses = [role for role in LOSSES if role in frame and frame[role].dtype != object]
    negated = [role for role in losses if columns.chosen.get(role, "").startswith("-") and names[role][0] != "-"]
    scores = [role for role in losses if role not in negated and _is_score(names[role])]
    if scores and _finite(frame, scores).max(initial=0) <= 0:
        negated += scores
    elif doubtful := [role for role in scores if re.fullmatch(_HIGHER_IS_BETTER, simplified(names[role]))]:
        _refuse_scores_as_losses(frame, doubtful, names)
    for role in negated:
        frame[role] = frame[role].where(np.isinf(frame[role]), -frame[role])
    if negated:
        notices.append(f"The losses are {_listed(negated, names)} with the sign changed, so that less is better.")
    elif "test_loss" in losses and len(found := _finite(frame, losses)) and found.max() < 0:
        notices.append(
            "All losses are negative, and less is taken to be better. If they are negated scores, give "
            f"--column test_loss=-{names['test_loss']}, and the like for train_loss."
        )

    scores = [role for role in ("train_score", "test_score") if role in frame]
    if scores:
        highest = _finite(frame, scores).max(initial=0)
        if highest > 1 + 1e-9:
            raise InputError(
                f"{_listed(scores, names)} could be a loss or a score in which more is better; choose with --column "
                f"test_loss={names[scores[-1]]} or --column test_accuracy={names[scores[-1]]}, and the like for train"
            )
        kind, sign = ("accuracy", 1) if highest > 0 else ("loss", -1)
        for role in scores:
            frame[role.replace("score", kind)] = sign * frame.pop(role)
        reading = "accuracies, as more is better" if highest > 0 else "losses with the sign changed, so less is better"
        notices.append(f"The scores in {_listed(scores, names)} stand as {reading}.")
    return frame, notices


def _is_score(name: str) -> bool:
    """Whether scikit-learn may have negated it. A negative log-likelihood is a loss as it stands."""
    name = simplified(name)
    return bool(re.search("score|neg", name) or re.fullmatch(_HIGHER_IS_BETTER, name)) and "likelihood" not in name


def _refuse_scores_as_losses(frame: pd.DataFrame, roles: Sequence[str], names: Mapping[str, str]) -> None:
    """Such a column passes only if it behaves as a loss does: above 1 somewhere, and lower on the training set."""
    lower_in_training = len(roles) == 2 and frame[roles[0]].median() < frame[roles[1]].median()
    if not (lower_in_training and _finite(frame, roles).max(initial=0) > 1):
        raise InputError(
            f"more is usually better in {_listed(roles, names)}, but less is better in a loss; use --column "
            f"test_accuracy={names[roles[-1]]}, or rename the column if it does hold a loss"
        )


def _finite(frame: pd.DataFrame, roles: Sequence[str]) -> np.ndarray:
    values = frame[list(roles)].to_numpy(float)
    return values[np.isfinite(values)]


def _listed(roles: Sequence[str], names: Mapping[str, str]) -> str:
    return " and ".join(repr(names[role]) for role in roles)
