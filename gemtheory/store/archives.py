"""NPZ files: written whole or not at all, read without pickles, and checked by their CRCs."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gemtheory.errors import StoreError, first_line
from gemtheory.files import replacing


class Damaged(StoreError):
    """A file that is cut short or altered."""


def write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with replacing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, EOFError, ValueError, KeyError, NotImplementedError) as error:
        raise Damaged(f"{path} is damaged ({first_line(error)})") from None
    except OSError as error:
        raise (Damaged if error.errno == 22 else StoreError)(f"cannot read {path}: {error.strerror}") from None


def write_result(path: Path, columns: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray], origin: Any) -> None:
    table = np.rec.fromarrays(list(columns.values()), names=list(columns))  # type: ignore[call-overload]
    write(path, {"runs": np.asarray(table), "origin": np.array(json.dumps(origin)), **arrays})


@dataclass(frozen=True)
class ResultFile:
    """The runs of one stack."""

    path: Path
    table: np.ndarray
    array_names: list[str]

    @classmethod
    def open(cls, path: Path) -> "ResultFile":
        with reading(path) as archive:
            return cls(path, archive["runs"], [name for name in archive.files if name not in ("runs", "origin")])

    @property
    def members(self) -> list[tuple[int, int, int]]:
        return self.table[["draw", "seed", "order"]].tolist()


def read_array(path: Path, name: str) -> np.ndarray:
    try:
        with reading(path) as archive:
            return archive[name]
    except Damaged as error:
        raise Damaged(f"{error}; delete it and run the study again to redo its runs") from None
