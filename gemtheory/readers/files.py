"""From a file's columns to `Runs`."""

import zipfile
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from gemtheory.errors import InputError, first_line
from gemtheory.readers.columns import NUMBERS, Columns
from gemtheory.readers.delimited import read_delimited
from gemtheory.runs import Runs

MAX_CSV_BYTES = 256 << 20


def read_runs(
    path: str | PathLike[str],
    columns: Mapping[str, str] | None = None,
    *,
    shared_test: bool | None = None,
    fixed_train: bool = False,
    decimal: str | None = None,
    n: int | None = None,
) -> Runs:
    """One row for each run. `columns` maps roles such as "test_loss" to the file's own names.

    Parquet and NPZ may hold `test_losses`, each test example's loss; `shared_test` must then say whether all runs
    were scored on the same examples.
    """
    path, wanted = Path(path), Columns(columns)
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    try:
        table = _table(path, wanted, decimal)
        means, losses = table.pop("test_loss", None), table.pop("test_losses", None)
        test = means if losses is None else losses
        assert test is not None
        if test.ndim == 2 and test.shape[1] > 1 and shared_test is None:
            raise InputError("say whether all runs share one test set, with --shared-test or --fresh-test")
        _check_objectives(table)
        runs = Runs.from_arrays(table.pop("train_loss"), test, shared_test, n=n, fixed_train=fixed_train, **table)  # type: ignore[arg-type]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or first_line(error)}") from None
    notices = ["Runs with an empty, NaN or infinite loss count as diverged."] * bool(runs.diverged.any())
    return replace(runs, design=replace(runs.design, notices=notices))


def _table(path: Path, columns: Columns, decimal: str | None) -> dict[str, np.ndarray]:
    kind, size = path.suffix.lower(), path.stat().st_size
    if kind in (".xls", ".xlsx", ".ods", ".json", ".npy", ".toml"):
        raise InputError("runs are read from CSV, Parquet and NPZ files")
    if kind not in (".npz", ".parquet", ".pq"):
        if size > MAX_CSV_BYTES:
            raise InputError(f"a CSV may have at most {MAX_CSV_BYTES >> 20} MiB; use Parquet")
        return read_delimited(path, columns, decimal)
    try:
        table = _npz(path, columns) if kind == ".npz" else _parquet(path, columns)
        return {role: v.astype(float) if role in NUMBERS and v.dtype.kind != "f" else v for role, v in table.items()}
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read it as {kind[1:]} with numeric losses: {first_line(error)}") from None


def _npz(path: Path, columns: Columns) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return {role: archive[archive.files[index]] for role, index in columns.positions(archive.files).items()}


def _parquet(path: Path, columns: Columns) -> dict[str, np.ndarray]:
    import pyarrow.parquet as pq

    file, table = pq.ParquetFile(path), {}
    for role, index in columns.positions(file.schema_arrow.names).items():
        column = file.read([file.schema_arrow.names[index]]).column(0)
        if column.null_count and role not in NUMBERS:
            raise InputError(f"some runs have no {role}")
        values = column.to_numpy()
        table[role] = np.stack(values) if len(values) and isinstance(values[0], np.ndarray) else values
    return table


def _check_objectives(table: dict[str, np.ndarray]) -> None:
    spellings: dict[str, str] = {}
    for name in np.unique(table.get("objective", np.array([])).astype(str)).tolist():
        if spellings.setdefault(name.casefold(), name) != name:
            raise InputError(f"the objectives {spellings[name.casefold()]!r} and {name!r} differ only in letter case")
