"""A user's table, read and checked: its target, its groups, and what kind of feature each other column is."""

import re
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from gemtheory.delimited import decimal_mark, is_blank, place, read_cells, read_text, refuse_summaries, to_numbers
from gemtheory.digests import digest
from gemtheory.errors import InputError, first_line, unknown
from gemtheory.sharing import shared

Kind = Literal["number", "category", "text"]
MORE_BLANKS = ("nan", "?", "-", "–", "—", ".", "#div/0!", "#num!", "#value!", "#ref!")
NUMBER_LIKE = "'?[-+−]?([.,]?[0-9][0-9.,'’ ]*([eE][-+]?[0-9]+)?%?|inf|Inf|Infinity|∞)"
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
CLEAR_DATE = rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ]{_MONTH}[- ]\d{{4}}|{_MONTH} \d\d?,? \d{{4}})([T ]\d.*)?"
OTHER_DATE = rf"\d\d?[-/.](\d\d?|{_MONTH})[-/.](\d\d)?\d\d( .*)?"
ID_NAME = r"(?i:(.*[_ .-])?(id|uuid|index|idx))|.*[a-z](Id|ID)"
FEW_VALUES = 10  # a column of "1", "2" and "3+" holds categories, not numbers with a slip
MOST_CLASSES_GUESSED = 20
WORDS_OF_A_TEXT = 3
ROWS_TO_JUDGE = 20  # fewer values may all differ by chance


@dataclass(frozen=True, eq=False)
class TypedTable:
    features: pd.DataFrame  # numbers as floats, the rest as text, and NaN for what is missing
    kinds: dict[Any, Kind]
    targets: np.ndarray
    is_classification: bool
    groups: np.ndarray | None  # numbered from 0

    @cached_property
    def digest(self) -> str:
        return digest(frame_digest(self.features), list(self.kinds.values()), self.targets, self.groups)


def frame_digest(frame: pd.DataFrame) -> str:
    cells = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    return digest(cells, list(map(str, frame.columns)), [repr(dtype) for dtype in frame.dtypes])


@shared
def read_table(path: str | PathLike[str], target: Any) -> pd.DataFrame:
    """A CSV file's cells as text, or a Parquet file's values."""
    path = Path(path).expanduser()
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return pd.read_parquet(path)
        if path.suffix.lower() in (".xls", ".xlsx", ".ods", ".json", ".npy", ".npz"):
            raise InputError("a table is read from a CSV or Parquet file")
        cells = read_cells(read_text(path), lambda names: _folded(target) in map(_folded, names))
        refuse_summaries(cells, only_at_end=True)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or first_line(error)}") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"cannot read it as Parquet: {first_line(error)}") from None
    if (short := cells.iloc[:, -1].isna()).any():
        row = cells[short].iloc[0]
        raise InputError(f"line {row.name} has {row.count()} cells, but the header has {len(row)}")
    return cells


def column_named(name: Any, frame: pd.DataFrame, role: str) -> Any:
    """The column with this name, or else the only one that has it in another letter case or spacing."""
    if not types.is_hashable(name):
        raise InputError(f"{role} must be the name of one column, not {type(name).__name__}")
    matches = [one for one in frame.columns if one == name] or [
        one for one in frame.columns if _folded(one) == _folded(name)
    ]
    if not matches:
        raise unknown(f"{role} column", name, map(str, frame.columns))
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns could be the {role} column {name!r}; give them different names")
    return matches[0]


def _folded(name: Any) -> str:
    return re.sub(r"[\s_]+", "", str(name).casefold())


@shared
def typed_table(
    frame: pd.DataFrame,
    target: Any,
    groups: Any,
    drop: Any,
    categorical: Any,
    numeric_columns: Any,
    task: str | None,
    decimal: str | None,
    checked: bool,
) -> TypedTable:
    """The arguments are those of `Table`.

    `checked` is false if the user's own preprocessing decides what becomes of each feature.
    """
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"a Table takes a pandas DataFrame or a path, not {type(frame).__name__}")
    if not len(frame):
        raise InputError("the table has no rows")
    target = column_named(target, frame, "target")
    group = None if groups is None else column_named(groups, frame, "groups")
    if group == target:
        raise InputError(f"{target!r} cannot be both the target and the groups")
    stated = {"drop": drop, "categorical": categorical, "numeric": numeric_columns}
    named = {
        role: [column_named(name, frame, role) for name in (names if types.is_list_like(names) else [names])]
        for role, names in stated.items()
    }
    left_out = [target, group, *named["drop"]]
    columns = [column for name, column in frame.items() if name not in left_out and not _is_saved_index(column)]
    names = pd.Index([column.name for column in columns])
    if names.has_duplicates:
        raise InputError(f"several columns are named {names[names.duplicated()][0]!r}; give them different names")
    if not columns:
        raise InputError("the table has no column besides the target to predict it from")

    cells = {column.name: _tidied(column) for column in [*columns, frame[target]]}
    as_categories = [
        *named["categorical"],
        *(name for name in cells if isinstance(frame[name].dtype, pd.CategoricalDtype)),
    ]
    numeric = [
        name
        for name in cells
        if name in named["numeric"] or (name not in as_categories and _holds_numbers(cells[name]))
    ]
    written = [cells[name].dropna() for name in numeric if cells[name].dtype == object]
    mark = decimal or decimal_mark(
        [text[text.str.fullmatch(NUMBER_LIKE)] for text in written], "set decimal to '.' or ','"
    )

    features, kinds = {}, {}
    for name in names:
        values = (
            _numbers(cells[name], mark, checked)
            if name in numeric
            else _dates_or_text(cells[name], name in as_categories, checked)
        )
        features[name], kinds[name] = values.to_numpy(), _kind(values, name in as_categories)
        if checked and name not in (*named["numeric"], *named["categorical"]):
            _refuse_identifiers(values, kinds[name])
    targets = _numbers(cells[target], mark, True) if target in numeric else _labels(frame[target])
    _refuse_blanks(targets, "target")
    is_classification = _is_classification(targets, task or ("classification" if target in as_categories else None))
    if is_classification and targets.dtype == float:
        targets = targets.astype(np.int64) if (targets % 1 == 0).all() else targets.astype(str)
    return TypedTable(
        pd.DataFrame(features, columns=names),
        kinds,
        targets.to_numpy(None if types.is_numeric_dtype(targets) else str),
        is_classification,
        None if group is None else _group_numbers(frame[group]),
    )


def _is_saved_index(column: pd.Series) -> bool:
    """pandas and R save the row numbers in a column without a name."""
    if not re.fullmatch(r"(Unnamed: \d+)?", str(column.name)):
        return False
    return column.is_unique or bool(is_blank(column).all())


def _tidied(column: pd.Series) -> pd.Series:
    """Floats, with times in days; or text without spaces at its ends. What is missing is NaN."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    column = column.infer_objects()
    if types.is_datetime64_any_dtype(column):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if types.is_timedelta64_dtype(column):
        column = column / pd.Timedelta(days=1)
    if types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=column.name)
    if types.is_complex_dtype(column) or not all(map(types.is_hashable, column)):
        raise InputError(f"the column {column.name!r} holds neither numbers nor text; leave it out with drop")
    text = column.astype(str).str.normalize("NFKC").str.strip()
    return text.astype(object).where(~(column.isna() | is_blank(text) | text.str.casefold().isin(MORE_BLANKS)), np.nan)


def _holds_numbers(cells: pd.Series) -> bool:
    if cells.dtype != object:
        return True
    text = cells.dropna()
    if text.iloc[:ROWS_TO_JUDGE].str.fullmatch(f"{OTHER_DATE}|{CLEAR_DATE}").mean() > 0.5:
        return False
    like = _plain_amounts(text).str.fullmatch(NUMBER_LIKE)
    return bool(like.all() or (like.mean() > 0.5 and text.nunique() > min(FEW_VALUES, len(text) / 2)))


def _plain_amounts(text: pd.Series) -> pd.Series:
    """Without currency signs, and with a leading minus for an accountant's "(1.50)" and "1.50-"."""
    text = text.str.replace(r"\s?[$€£¥]\s?", "", regex=True)
    return text.str.replace(r"^\(([0-9., ]+)\)$|^([0-9., ]+)-$", r"-\1\2", regex=True)


def _numbers(cells: pd.Series, mark: str, checked: bool) -> pd.Series:
    values, unreadable = to_numbers(_plain_amounts(cells) if cells.dtype == object else cells, mark)
    faulty = unreadable if len(unreadable) else cells[np.isinf(values)]
    if len(faulty) and checked:
        raise InputError(
            f"{place(cells, faulty.index[0])}: {cells.name!r} is {str(faulty.iloc[0])!r:.40}, but otherwise holds "
            f"finite numbers; correct or empty that cell, or list the column in categorical or in drop"
        )
    return cells if len(unreadable) else values.rename(cells.name)


def _dates_or_text(cells: pd.Series, is_category: bool, checked: bool) -> pd.Series:
    present = cells.dropna()
    if cells.dtype != object:
        return cells.astype(str).astype(object).where(cells.notna(), np.nan)
    if is_category or not checked:
        return cells
    if present.str.fullmatch(CLEAR_DATE).all():
        dates = pd.to_datetime(cells, format="mixed", utc=True, errors="coerce")
        if dates.count() == len(present):
            return _tidied(dates)
    if present.str.fullmatch(f"{OTHER_DATE}|{CLEAR_DATE}").mean() > 0.5:
        raise InputError(
            f"the column {cells.name!r} holds dates such as {present.iloc[0]!r}, not all of which can be read in just "
            "one way; write them as 2024-12-31, or list the column in drop"
        )
    return cells


def _kind(values: pd.Series, is_category: bool) -> Kind:
    if values.dtype != object:
        return "number"
    present = values.dropna()
    varied = present.nunique() > max(len(present) / 2, FEW_VALUES)
    return (
        "text" if varied and not is_category and present.str.split().str.len().mean() >= WORDS_OF_A_TEXT else "category"
    )


def _refuse_identifiers(values: pd.Series, kind: Kind) -> None:
    """A learner can memorise them, and in a sorted table row numbers give the target away."""
    present = values.dropna()
    has_id_name = re.fullmatch(ID_NAME, str(values.name)) is not None
    if kind == "text" or len(present) < (2 if has_id_name else ROWS_TO_JUDGE) or present.nunique() < 0.9 * len(present):
        return
    if kind == "number":
        counts_rows = present.is_unique and np.ptp(present.to_numpy()) < 1.1 * len(present)
        if (present % 1 != 0).any() or not (has_id_name or counts_rows):
            return
    raise InputError(
        f"the column {values.name!r} looks like an identifier, with {present.nunique():,} different values in "
        f"{len(present):,} rows; leave it out with drop=[{values.name!r}], or list it in "
        f"{'numeric' if kind == 'number' else 'categorical'} if it is a feature"
    )


def _labels(column: pd.Series) -> pd.Series:
    """As a label, "None" or "-" is more likely a class than a blank."""
    tidied = _tidied(column)
    if tidied.dtype != object:
        return tidied
    text = column.astype(str).str.strip().astype(object)
    labels = tidied.where(~(column.notna() & text.str.casefold().isin(("none", "-"))), text)
    spellings: dict[str, str] = {}
    for label in labels.dropna().unique():
        if spellings.setdefault(label.casefold(), label) != label:
            raise InputError(
                f"the column {column.name!r} has {spellings[label.casefold()]!r} and {label!r}, which differ only in "
                "letter case; spell them alike if they are the same, or less alike if they are not"
            )
    return labels


def _refuse_blanks(values: pd.Series, role: str) -> None:
    blank = values.index[values.isna()]
    if len(blank):
        raise InputError(
            f"the {role} column {values.name!r} has a missing value in {place(values, blank[0])}, and "
            f"{len(blank):,} in all; fill them in, or leave those rows out"
        )


def _is_classification(targets: pd.Series, task: str | None) -> bool:
    counts, name = targets.value_counts(), targets.name
    if len(counts) < 2:
        raise InputError(
            f"the target {name!r} has only one class or value, {counts.index.tolist()[0]!r}; it needs at least two"
        )
    if targets.dtype == object:
        if task == "regression":
            raise InputError(f"regression needs numbers, but the target {name!r} has {counts.index[0]!r:.40}")
        return True
    if task:
        return task == "classification"
    if (targets % 1 != 0).any():
        return False
    numbered_in_turn = targets.min() in (0, 1) and np.ptp(targets.to_numpy()) == len(counts) - 1
    if len(counts) > MOST_CLASSES_GUESSED and numbered_in_turn and counts.min() > 1:
        raise InputError(
            f"the target {name!r} takes every whole number from {targets.min():g} to {targets.max():g}, which could be "
            "classes or amounts; set task to 'classification' or 'regression'"
        )
    return len(counts) <= MOST_CLASSES_GUESSED


def _group_numbers(column: pd.Series) -> np.ndarray:
    """Large whole numbers are not taken through floats, in which two of them could become one."""
    labels = column if types.is_integer_dtype(column) else _labels(column)
    _refuse_blanks(labels, "groups")
    return pd.factorize(labels)[0]
