"""A user's table, read and checked: its target, its groups, and what kind of feature each other column is."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from gemtheory.data.table_dates import looks_like_dates, read_dates
from gemtheory.delimited import (
    NO_VALUE,
    decimal_mark,
    is_blank,
    place,
    read_cells,
    read_text,
    refuse_summaries,
    to_numbers,
)
from gemtheory.digests import digest
from gemtheory.errors import InputError, first_line, unknown
from gemtheory.sharing import shared

Kind = Literal["number", "category", "text"]
STATED_KINDS: dict[str, Kind] = {"categorical": "category", "numeric": "number", "text": "text"}
STATED_ROLES = ("drop", *STATED_KINDS)
TASK_OF_KIND: dict[Kind | None, str] = {"category": "classification", "number": "regression"}
BLANKS = (*NO_VALUE, "nan", "?", "-", "–", "—", ".", "#div/0!", "#num!", "#value!", "#ref!")
TEXT = pd.StringDtype("pyarrow")  # its patterns and comparisons run many times faster than Python's
TRUTH = {"false": 0.0, "true": 1.0}
NUMBER_LIKE = "'?[-+−]?([.,]?[0-9][0-9.,'’ ]*([eE][-+]?[0-9]+)?%?|inf|Inf|Infinity|∞)"
ID_NAME = r"(?i:(.*[_ .-])?(id|uuid|index|idx))|.*[a-z](Id|ID)"
FEW_VALUES = 10  # a column of "1", "2" and "3+" holds categories, not numbers with a slip
MOST_CLASSES_GUESSED = 20
WORDS_OF_A_TEXT, SAMPLE_OF_TEXT = 3, 10_000
ROWS_TO_JUDGE = 20  # fewer values may all differ by chance


@dataclass(frozen=True, eq=False)
class TypedTable:
    features: pd.DataFrame  # numbers as floats, the rest as text, and NaN for what is missing
    kinds: dict[Any, Kind]
    target_name: Any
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


def typed_table(
    frame: pd.DataFrame,
    target: Any,
    groups: Any,
    stated: Mapping[str, Any],
    task: str | None,
    decimal: str | None,
    checked: bool,
) -> TypedTable:
    """The arguments are those of `Table`, with its `drop`, `categorical`, `numeric` and `text` in `stated`.

    `checked` is false if the user's own preprocessing decides what becomes of each feature.
    """
    return _typed_table(frame, target, groups, task, decimal, checked, *(stated.get(role, ()) for role in STATED_ROLES))


@shared
def _typed_table(
    frame: pd.DataFrame, target: Any, groups: Any, task: str | None, decimal: str | None, checked: bool, *stated: Any
) -> TypedTable:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"a Table takes a pandas DataFrame or a path, not {type(frame).__name__}")
    if not len(frame):
        raise InputError("the table has no rows")
    target_cells = _column_or_values(target, frame, "target")
    group_cells = None if groups is None else _column_or_values(groups, frame, "groups")
    if group_cells is not None and group_cells.name == target_cells.name:
        raise InputError(f"{target_cells.name!r} cannot be both the target and the groups")
    named = _named_roles(frame, stated)
    left_out = [target_cells.name, *named["drop"]] + ([] if group_cells is None else [group_cells.name])
    columns = [column for name, column in frame.items() if name not in left_out and not _is_saved_index(column)]
    names = pd.Index([column.name for column in columns])
    if names.has_duplicates:
        raise InputError(f"several columns are named {names[names.duplicated()][0]!r}; give them different names")
    if not columns:
        raise InputError("the table has no column besides the target to predict it from")

    cells = {column.name: _truths_as_numbers(_tidied(column)) for column in columns}
    cells[target_cells.name] = _tidied(target_cells)
    kinds: dict[Any, Kind] = {name: kind for role, kind in STATED_KINDS.items() for name in named[role]}
    for column in [*columns, target_cells]:
        if isinstance(column.dtype, pd.CategoricalDtype):
            kinds.setdefault(column.name, "category")
    numeric = [name for name in cells if kinds.get(name, "number") == "number" and _holds_numbers(cells[name])]
    numeric += [name for name in named["numeric"] if name in cells and not _holds_dates(cells[name])]
    mark = decimal or _decimal_mark([cells[name].dropna() for name in numeric if cells[name].dtype == TEXT])

    features = {}
    for column in columns:
        name, dates = column.name, None
        if name in numeric:
            values = _numbers(cells[name], mark, checked)
        else:
            values = _as_text(cells[name])
            dates = read_dates(values) if checked and kinds.get(name, "number") == "number" else None
            values = values if dates is None else _tidied(dates)
        features[name] = values.to_numpy()
        kinds[name] = kinds.get(name) or _kind(values)
        is_time = dates is not None or _is_time(column)
        if checked and not is_time and not any(name in some for some in named.values()):
            _refuse_identifiers(values, kinds[name])

    name = target_cells.name
    targets = _numbers(cells[name], mark, True) if name in numeric else _labels(target_cells)
    _refuse_blanks(targets, "target")
    is_classification = _is_classification(targets, task or TASK_OF_KIND.get(kinds.get(name)))
    if is_classification and targets.dtype == float:
        targets = targets.astype(np.int64) if (targets % 1 == 0).all() else targets.astype(str)
    return TypedTable(
        pd.DataFrame(features, columns=names),
        {name: kinds[name] for name in features},
        name,
        targets.to_numpy(None if types.is_numeric_dtype(targets) else str),
        is_classification,
        None if group_cells is None else _group_numbers(group_cells),
    )


def _column_or_values(given: Any, frame: pd.DataFrame, role: str) -> pd.Series:
    """The column or the level of the index that `given` names; or `given` itself, if it has a value for each row."""
    if types.is_hashable(given):
        if given is not None and given in frame.index.names and given not in frame.columns and not _is_file(frame):
            return frame.index.get_level_values(given).to_series(frame.index)
        return frame[column_named(given, frame, role)]
    if np.ndim(given) != 1 or len(given) != len(frame):
        raise InputError(f"{role} must be the name of one column, or one value for each of the {len(frame):,} rows")
    if isinstance(given, pd.Series) and not given.index.equals(frame.index):
        raise InputError(f"the {role} Series has another index than the table; align them, or give its to_numpy()")
    values = pd.Series(given, frame.index)
    # A column of the table, given by its values, must not also be a feature.
    if values.name in frame.columns and values.equals(frame[values.name]):
        return values
    return values.rename(f"({role})")


def _is_file(frame: pd.DataFrame) -> bool:
    """Whether these are a CSV file's cells, whose index numbers its lines."""
    return frame.index.name == "line" and all(map(types.is_string_dtype, frame.dtypes))


def _named_roles(frame: pd.DataFrame, stated: Sequence[Any]) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    for role, names in zip(STATED_ROLES, stated, strict=True):
        listed = () if names is None else names if types.is_list_like(names) else [names]
        columns = [column_named(name, frame, role) for name in listed]
        for other, some in named.items():
            if other != "drop" and (both := [name for name in columns if name in some]):
                raise InputError(f"{both[0]!r} is listed in both {other} and {role}")
        named[role] = columns
    return named


def _is_saved_index(column: pd.Series) -> bool:
    """pandas and R save the row numbers in a column without a name."""
    if not re.fullmatch(r"(Unnamed: \d+)?", str(column.name)):
        return False
    return column.is_unique or bool(is_blank(column).all())


def _is_time(column: pd.Series) -> bool:
    return column.dtype.kind in "Mm" or isinstance(column.dtype, pd.PeriodDtype)


def _tidied(column: pd.Series) -> pd.Series:
    """Floats, with times in days; or text without spaces at its ends. What is missing is NaN or NA."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    column = column.infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    if column.dtype.kind in "biuf":
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=column.name)
    kinds_of_cell = set(map(type, column.to_numpy(object))) if not isinstance(column.dtype, pd.StringDtype) else set()
    if any(issubclass(kind, complex | bytes | tuple) or kind.__hash__ is None for kind in kinds_of_cell):
        raise InputError(f"the column {column.name!r} holds neither numbers nor text; leave it out with drop")
    text = column.astype(TEXT)
    if text.str.contains("[^ -~]").any():
        text = text.str.normalize("NFKC").astype(TEXT)
    text = text.str.strip()
    return text.mask(text.str.lower().isin(BLANKS))


def _truths_as_numbers(cells: pd.Series) -> pd.Series:
    """A file, or a column with blanks, holds booleans as text."""
    if cells.dtype != TEXT or not all(cells.dropna().iloc[:ROWS_TO_JUDGE].str.lower().isin(TRUTH)):
        return cells
    values = _as_text(cells.str.lower()).map(TRUTH).astype(float)
    return values if values.count() == cells.count() else cells


def _holds_dates(cells: pd.Series) -> bool:
    return cells.dtype == TEXT and looks_like_dates(cells.dropna())


def _holds_numbers(cells: pd.Series) -> bool:
    if cells.dtype != TEXT:
        return True
    if _holds_dates(cells):
        return False
    text = cells.dropna()
    like = len(_number_like(text))
    return like == len(text) or (like > len(text) / 2 and text.nunique() > min(FEW_VALUES, len(text) / 2))


def _plain_amounts(text: pd.Series) -> pd.Series:
    """Without currency signs, and with a leading minus for an accountant's "(1.50)" and "1.50-"."""
    if not text.str.contains(r"[$€£¥(]|-$").any():
        return text
    text = text.str.replace(r"\s?[$€£¥]\s?", "", regex=True)
    return text.str.replace(r"^\(([0-9., ]+)\)$", r"-\1", regex=True).str.replace(r"^([0-9., ]+)-$", r"-\1", regex=True)


def _number_like(text: pd.Series) -> pd.Series:
    plain = _plain_amounts(text)
    return plain[plain.str.fullmatch(NUMBER_LIKE).to_numpy(bool)]


def _decimal_mark(written: Sequence[pd.Series]) -> str:
    if not any(text.str.contains(",").any() for text in written):
        return "."
    return decimal_mark([_number_like(text) for text in written], "set decimal to '.' or ','")


def _numbers(cells: pd.Series, mark: str, checked: bool) -> pd.Series:
    values, unreadable = to_numbers(_plain_amounts(cells) if cells.dtype == TEXT else cells, mark)
    faulty = unreadable if len(unreadable) else cells[np.isinf(values)]
    if len(faulty) and checked:
        raise InputError(
            f"{place(cells, faulty.index[0])}: {cells.name!r} is {str(faulty.iloc[0])!r:.40}, but otherwise holds "
            f"finite numbers; correct or empty that cell, or list the column in categorical or in drop"
        )
    return _as_text(cells) if len(unreadable) else values.rename(cells.name)


def _as_text(cells: pd.Series) -> pd.Series:
    """Python's strings and NaN, which is what scikit-learn takes."""
    return pd.Series(cells.astype(TEXT).to_numpy(object, na_value=np.nan), cells.index, object, cells.name)


def _kind(values: pd.Series) -> Kind:
    if values.dtype != object:
        return "number"
    present = values.dropna()
    varied = present.nunique() > max(len(present) / 2, FEW_VALUES)
    return (
        "text"
        if varied and present.iloc[:SAMPLE_OF_TEXT].str.split().str.len().mean() >= WORDS_OF_A_TEXT
        else "category"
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
        f"{'numeric' if kind == 'number' else 'categorical or text'} if it is a feature"
    )


def _labels(column: pd.Series) -> pd.Series:
    """As a label, "None" or "-" is more likely a class than a blank."""
    tidied = _tidied(column)
    if tidied.dtype != TEXT:
        return tidied
    text = column.astype(str).str.strip().astype(object)
    labels = _as_text(tidied).where(~(column.notna() & text.str.casefold().isin(("none", "-"))), text)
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
