"""Per-run arrays that may be too large to hold at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from gemtheory.errors import InputError

ABSENT = -1  # the part of a row that a run does not have
BLOCK_ELEMENTS = 1 << 18  # what a reduction works on at a time; it fits a core's cache


@dataclass(frozen=True)
class Rows:
    """An array [R, …] whose rows lie in parts, each read only while it is needed. Parts may differ in shape."""

    parts: Sequence[Callable[[], np.ndarray]]
    part_of_row: np.ndarray
    row_in_part: np.ndarray

    @classmethod
    def holding(cls, array: np.ndarray) -> "Rows":
        return cls([_Held(array)], np.zeros(len(array), np.intp), np.arange(len(array)))

    @classmethod
    def lacking(cls, count: int) -> "Rows":
        return cls([], np.full(count, ABSENT), np.zeros(count, np.intp))

    @classmethod
    def joining(cls, pieces: Sequence["Rows"]) -> "Rows":
        starts = np.cumsum([0] + [len(piece.parts) for piece in pieces])
        numbers = [np.where(p.present, p.part_of_row + start, ABSENT) for p, start in zip(pieces, starts, strict=False)]
        return cls(
            [part for piece in pieces for part in piece.parts],
            np.concatenate(numbers),
            np.concatenate([piece.row_in_part for piece in pieces]),
        )

    @property
    def present(self) -> np.ndarray:
        return self.part_of_row != ABSENT

    @property
    def complete(self) -> bool:
        return bool(self.present.all())

    def __len__(self) -> int:
        return len(self.part_of_row)

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.parts, self.part_of_row[rows], self.row_in_part[rows])

    def columns(self, index: int | slice | np.ndarray) -> "Rows":
        """The same rows, indexed along their second axis."""
        return self.derived(itemgetter((slice(None), index)))

    def derived(self, function: Callable[[np.ndarray], np.ndarray]) -> "Rows":
        """The results of a row-wise function, which is applied whenever they are read."""
        return Rows([_Derived(part, function) for part in self.parts], self.part_of_row, self.row_in_part)

    def in_memory(self) -> "Rows":
        """The same rows, read into one array for each shape."""
        by_shape: dict[Any, list[tuple[np.ndarray, np.ndarray]]] = {}
        for rows, block in self.blocks():
            by_shape.setdefault((block.shape[1:], block.dtype), []).append((rows, block))
        parts, part_of_row, row_in_part = [], np.full(len(self), ABSENT), np.zeros(len(self), np.intp)
        for number, found in enumerate(by_shape.values()):
            rows = np.concatenate([rows for rows, _ in found])
            part_of_row[rows], row_in_part[rows] = number, np.arange(len(rows))
            parts.append(_Held(np.concatenate([block for _, block in found])))
        return Rows(parts, part_of_row, row_in_part) if parts else self

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of row numbers and those rows, a few at a time."""
        order = np.argsort(self.part_of_row, kind="stable")
        order = order[self.present[order]]
        if not len(order):
            return
        for rows in np.split(order, np.flatnonzero(np.diff(self.part_of_row[order])) + 1):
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
            if reduced.shape[1:] != result.shape[1:]:
                raise InputError("this array differs in shape between the objectives; pick one, as in runs['erm']")
            result = result.astype(np.result_type(result, reduced), copy=False)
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
class _Derived:
    part: Callable[[], np.ndarray]
    function: Callable[[np.ndarray], np.ndarray]

    def __call__(self) -> np.ndarray:
        return self.function(self.part())
