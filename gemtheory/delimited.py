"""CSV as spreadsheets and experiment trackers save it. Cells stay text until a reader asks for their numbers."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gemtheory.errors import InputError, first_line

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows
MAX_BYTES = 256 << 20
NO_VALUE = ("", "na", "n/a", "#n/a", "null", "none", "<na>")
NOT_A_NUMBER = ("nan", "#num!", "#div/0!")
SUMMARY_WORD = r"(grand ?|sub ?)?totals?|sum|mean|average|avg|median|std|stdev"
PLAIN_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
DECIMALS_OR_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}((\.[0-9]{3})+|(,[0-9]{3})+)"


def read_text(path: Path) -> str:
    """A UTF-8 file that is small enough to parse."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"a text file may have at most {MAX_BYTES >> 20} MiB; use Parquet")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("this is not UTF-8 text; save it as CSV UTF-8")
    return text


def read_cells(text: str, count_known: Callable[[Sequence[str]], int]) -> pd.DataFrame:
    """The cells below the header, as text, indexed by line number. Those that a short row lacks are missing.

    The header is the row in which `count_known` finds most names. Blank rows, comments and repeats of the header are
    dropped.
    """
    try:
        delimiter, header_line, header = _find_header(text, count_known)
        cells = _split(text.split("\n")[header_line:], delimiter, len(header))
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"this is not a CSV file: {first_line(error)}") from None
    cells.index += header_line + 1
    filled = cells.fillna("") != ""
    too_long = filled.iloc[:, len(header) :].any(axis=1)
    if too_long.any():
        line = too_long.idxmax()
        raise InputError(
            f"line {line} has {cells.loc[line].count()} cells, but the header has {len(header)}; decimal commas need "
            "semicolons between the cells"
        )
    cells = cells.iloc[:, : len(header)].set_axis(header, axis=1).rename_axis("line")
    return cells[filled.any(axis=1) & ~(cells == header).all(axis=1)]


def _find_header(text: str, count_known: Callable[[Sequence[str]], int]) -> tuple[str, int, list[str]]:
    """Its delimiter, line and names. Among rows that hold equally many known names, the one with most words wins."""
    candidates = []
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for row in islice((row for row in reader if "".join(row).strip()), HEADER_WITHIN):
            names = [cell.strip() for cell in row]
            words = sum(bool(re.search(r"[^\W\d_]", name)) for name in names)
            rank = (count_known(names), not names[0].startswith("# "), words)
            candidates.append((rank, delimiter, reader.line_num, names))
    if not candidates:
        raise InputError("the file is empty")
    _, delimiter, line, names = max(candidates, key=lambda candidate: candidate[0])
    while not names[-1]:
        names.pop()
    return delimiter, line, names


def _split(lines: list[str], delimiter: str, least_width: int) -> pd.DataFrame:
    lines = ["" if line.startswith("# ") else line for line in lines]
    # pandas does not tell a short row from one with empty cells, and needs to know the longest.
    widths = np.array([len(row) for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)], int)
    names = np.arange(widths.max(initial=least_width))
    cells = pd.read_csv(
        io.StringIO("".join(f"{line}\n" for line in lines)),
        sep=delimiter,
        names=names,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    return cells.apply(lambda column: column.str.strip()).where(names < widths[:, None])


def place(cells: pd.DataFrame | pd.Series, label: object) -> str:
    """Such as "line 3" in a CSV file, and "row 3" elsewhere."""
    return f"{cells.index.name or 'row'} {label}"


def is_blank(cells: pd.Series) -> pd.Series:
    """Which cells hold no value. A NaN that is written out is a value."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.isna()
    return cells.isna() | cells.astype(str).str.lower().isin(NO_VALUE)


def refuse_summaries(cells: pd.DataFrame, only_at_end: bool = False) -> None:
    """Raises if a row starts with a word such as "Total" that does not also label rows further up."""
    if only_at_end:  # a word further up makes no difference then
        cells = cells.iloc[-3:]
    text = cells.fillna("").to_numpy()
    first = pd.Series(text[np.arange(len(text)), (text != "").argmax(axis=1)], cells.index, dtype=str)
    suspects = first[first.str.fullmatch(rf"({SUMMARY_WORD}) ?:?", case=False)]
    for line, word in suspects.drop_duplicates().items():
        if line in first.index[-3:] or (first == word).sum() == 1:
            raise InputError(f"{place(cells, line)} starts with {word!r}, so it looks like a summary; remove it")


def decimal_mark(columns: Sequence[pd.Series], remedy: str) -> str:
    """The decimal mark of columns of numbers: a comma only where some value could be read in no other way."""
    texts = [column.dropna().astype(str) for column in columns if not pd.api.types.is_numeric_dtype(column)]
    if not any(text.str.contains(",", regex=False).any() for text in texts):
        return "."
    cells = pd.concat(texts)
    clear = cells[~cells.str.fullmatch(DECIMALS_OR_THOUSANDS)]
    last_marks = clear.str.extract(r"([.,])[^.,]*$", expand=False).to_numpy()
    examples = {mark: clear[last_marks == mark] for mark in ".," if (last_marks == mark).any()}
    if len(examples) > 1:
        both = " and ".join(f"{found.iloc[0]!r} in {place(cells, found.index[0])}" for found in examples.values())
        raise InputError(f"the file mixes decimal points and commas: {both}")
    if not examples:
        doubtful = cells[cells.str.contains(",", regex=False)]
        raise InputError(
            f"{place(cells, doubtful.index[0])}: the comma in {doubtful.iloc[0]!r} could mark decimals or thousands; "
            + remedy
        )
    return next(iter(examples))


def to_numbers(cells: pd.Series, mark: str) -> tuple[pd.Series, pd.Series]:
    """The cells' values, with NaN where they are blank; and apart, the cells that hold no number."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(float), cells.iloc[:0]
    text = cells.astype(str).where(~is_blank(cells), "nan")
    plain = text.str.fullmatch(PLAIN_NUMBER).to_numpy(bool) & (mark == ".")
    values, unreadable = np.empty(len(text)), np.zeros(len(text), bool)
    values[plain] = pa.array(text[plain], pa.string()).cast(pa.float64())
    codes, spellings = pd.factorize(text[~plain])
    numbers = [_number(cell, mark) for cell in spellings]
    values[~plain] = np.array(numbers, float)[codes]
    unreadable[~plain] = np.array([number is None for number in numbers], bool)[codes]
    return pd.Series(values, cells.index), text[unreadable]


def _number(cell: str, mark: str) -> float | None:
    """One number as a spreadsheet may show it: with a true minus sign, thousands marked, or in percent."""
    if cell.casefold() in NOT_A_NUMBER:
        return np.nan
    cell = cell.replace("−", "-").replace("∞", "inf").removeprefix("'")
    grouped = re.fullmatch(rf"([-+]?[1-9]\d{{0,2}}(?:[^\w{mark}-]\d{{3}})+)(\{mark}\d*)?", cell)
    if grouped:
        cell = re.sub(r"(?<=\d)\D", "", grouped[1]) + (grouped[2] or "")
    if "_" in cell or (mark == "," and "." in cell):
        return None
    try:
        return float(cell.removesuffix("%").replace(mark, ".")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return None
