"""CSV as spreadsheets and experiment trackers save it."""

import csv
import io
import re
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from gemtheory.errors import InputError
from gemtheory.readers.columns import NUMBERS, Columns, simplified

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows
NOT_A_NUMBER = {"", "na", "n/a", "#n/a", "null", "none", "#num!", "#div/0!"}
SUMMARY_WORDS = {"total", "totals", "grandtotal", "subtotal", "sum", "mean", "average", "avg", "median", "std", "stdev"}
Row = tuple[int, list[str]]  # with its line number


def read_delimited(path: Path, columns: Columns, decimal: str | None) -> dict[str, np.ndarray]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("this is not UTF-8 text; save it as CSV UTF-8")
    try:
        delimiter, header_line, header = _header(text, columns)
        rows = [row for row in _rows(text, delimiter) if row[0] > header_line and row[1] != header]
    except csv.Error as error:
        raise InputError(f"this is not a CSV file: {error}") from None
    positions = columns.positions(header)
    if "test_losses" in positions and "test_loss" not in positions:
        raise InputError("a CSV holds one test_loss for each run; give each example's loss in Parquet or NPZ")
    positions.pop("test_losses", None)
    _check_rows(rows, header, positions)

    cells = {role: [(line, row[index]) for line, row in rows] for role, index in positions.items()}
    numeric = [cell for role in NUMBERS for cell in cells.get(role, [])]
    mark = decimal or _decimal_mark(numeric)
    return {
        role: _numbers(role, values, mark) if role in NUMBERS else _labels(role, values)
        for role, values in cells.items()
    }


def _rows(text: str, delimiter: str, limit: int | None = None) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    stripped = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return list(islice((row for row in stripped if any(row[1]) and not row[1][0].startswith("# ")), limit))


def _header(text: str, columns: Columns) -> tuple[str, int, list[str]]:
    """The row, under any delimiter, that names most of the losses; failing that, the widest."""
    candidates = [(delimiter, *row) for delimiter in DELIMITERS for row in _rows(text, delimiter, HEADER_WITHIN)]
    if not candidates:
        raise InputError("the file is empty")
    return max(
        candidates,
        key=lambda one: (columns.count_losses(one[2]), sum(bool(re.search("[A-Za-z]{2}", c)) for c in one[2])),
    )


def _check_rows(rows: list[Row], header: list[str], positions: dict[str, int]) -> None:
    if not rows:
        raise InputError("there are no runs below the header")
    labels = (
        {row[positions["objective"]] for _, row in rows[:-3] if len(row) == len(header)}
        if "objective" in positions
        else set()
    )
    width = max(index for index, cell in enumerate(header) if cell) + 1
    for line, row in rows:
        if any(row[width:]) or len(row) <= max(positions.values()):
            hint = "; decimal commas need semicolons between the cells" if len(row) > width else ""
            raise InputError(f"line {line} has {len(row)} cells, but the header has {width}{hint}")
        first = next(cell for cell in row if cell)
        if first.rstrip(":").replace(" ", "").casefold() in SUMMARY_WORDS and first not in labels:
            raise InputError(f"line {line} starts with {first!r}, so it looks like a summary and not a run; remove it")
    for index in (index for index, name in enumerate(header) if simplified(name) == "epoch"):
        epochs = [float(row[index]) for _, row in rows if re.fullmatch(r"\d+(\.0)?", "".join(row[index : index + 1]))]
        if len(epochs) > 2 and sum(b == a + 1 for a, b in pairwise(epochs)) >= len(epochs) / 2:
            raise InputError("the rows count epochs, so they are not separate runs; keep each run's last epoch")


def _decimal_mark(cells: list[tuple[int, str]]) -> str:
    """A comma only where some value could be read in no other way."""
    shown: dict[str, tuple[int, str]] = {}
    for line, cell in cells:
        marks = re.findall("[.,]", cell)
        if marks and not re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*", cell):
            shown.setdefault(marks[-1], (line, cell))
    if len(shown) > 1:
        examples = " and ".join(f"{cell!r} in line {line}" for line, cell in shown.values())
        raise InputError(f"the file mixes decimal points and commas: {examples}")
    doubtful = next(((line, cell) for line, cell in cells if "," in cell), None)
    if doubtful and not shown:
        raise InputError(
            f"line {doubtful[0]}: the comma in {doubtful[1]!r} could mark decimals or thousands; give --decimal"
        )
    return next(iter(shown), ".")


def _number(cell: str, mark: str) -> float:
    cell = cell.replace("−", "-").replace("∞", "inf").removeprefix("'")
    grouped = re.fullmatch(rf"([-+]?[1-9]\d{{0,2}}(?:[^\d{mark}eE]\d{{3}})+)(\{mark}\d*)?", cell)
    if grouped:
        cell = re.sub(r"(?<=\d)\D", "", grouped[1]) + (grouped[2] or "")
    if "_" in cell or (mark == "," and "." in cell):
        raise ValueError(cell)
    return float(cell.removesuffix("%").replace(mark, ".")) / (100 if cell.endswith("%") else 1)


def _numbers(role: str, cells: list[tuple[int, str]], mark: str) -> np.ndarray:
    values = np.empty(len(cells))
    for index, (line, cell) in enumerate(cells):
        try:
            values[index] = np.nan if cell.casefold() in NOT_A_NUMBER else _number(cell, mark)
        except ValueError:
            raise InputError(f"line {line}: {role} is {cell!r:.40}, which is not a number") from None
    return values


def _labels(role: str, cells: list[tuple[int, str]]) -> np.ndarray:
    for line, cell in cells:
        if not cell:
            raise InputError(f"line {line} has no {role}")
    # A spreadsheet may write one draw as 7, 07 or 7.0.
    whole = [re.fullmatch(r"(-?\d{1,18})([.,]0*)?", cell) for _, cell in cells]
    if role != "objective" and all(whole):
        return np.array([int(match[1]) for match in whole if match])
    return np.array([cell for _, cell in cells])
