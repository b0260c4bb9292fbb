"""Per-run arrays that may be too large to hold at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

BLOCK_ELEMENTS = 1 << 18  # what a reduction works on at a time; it fits a core's cache


@dataclass(frozen=True)
class Rows:
    """An array [R, …] whose rows lie in parts, each read only while it is needed."""

    parts: Sequence[Callable[[], np.ndarray]]
    part_of_row: np.ndarray
    row_in_part: np.ndarray

    @classmethod
    def holding(cls, array: np.ndarray) -> "Rows":
        return cls([_Held(array)], np.zeros(len(array), np.intp), np.arange(len(array)))

    @classmethod
    def joining(cls, pieces: Sequence["Rows"]) -> "Rows":
        starts = np.cumsum([0] + [len(piece.parts) for piece in pieces])
        return cls(
            [part for piece in pieces for part in piece.parts],
            np.concatenate([piece.part_of_row + start for piece, start in zip(pieces, starts, strict=False)]),
            np.concatenate([piece.row_in_part for piece in pieces]),
        )

    def __len__(self) -> int:
        return len(self.part_of_row)

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.parts, self.part_of_row[rows], self.row_in_part[rows])

    def columns(self, index: int | slice | np.ndarray) -> "Rows":
        """The same rows, indexed along their second axis."""
        return Rows([_Columns(part, index) for part in self.parts], self.part_of_row, self.row_in_part)

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of row numbers and those rows, a few at a time."""
        order = np.argsort(self.part_of_row, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.part_of_row[order])) + 1) if len(order) else []:
            part = self.parts[self.part_of_row[rows[0]]]()
            step = max(1, BLOCK_ELEMENTS // max(1, part[0].size))
            for start in range(0, len(rows), step):
                yield rows[start : start + step], part[self.row_in_part[rows[start : start + step]]]

    def map(self, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply a row-wise function block by block, and gather its results."""
        result = None
        for rows, block in self.blocks():
            reduced = reduce(block)
            if result is None:
                result = np.empty((len(self), *reduced.shape[1:]), reduced.dtype)
            result[rows] = reduced
        return reduce(self.parts[0]()[:0]) if result is None else result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.map(lambda block: np.asarray(block, dtype))


@dataclass(frozen=True)
class _Held:
    array: np.ndarray

    def __call__(self) -> np.ndarray:
        return self.array


@dataclass(frozen=True)
class _Columns:
    part: Callable[[], np.ndarray]
    index: int | slice | np.ndarray

    def __call__(self) -> np.ndarray:
        return self.part()[:, self.index]
