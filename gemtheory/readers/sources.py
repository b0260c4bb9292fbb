"""What `read_runs` was given, as sheets: paths, patterns, data frames, and lists and dicts of them."""

import glob
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from gemtheory.errors import InputError, first_line
from gemtheory.readers.columns import Columns
from gemtheory.readers.layouts import Sheet, numbered, read_file, widened
from gemtheory.readers.names import natural_order


def sheets_of(source: Any, columns: Columns) -> list[Sheet]:
    """One file of many may be empty, as a run leaves it that has only just begun."""
    sheets: list[Sheet] = []
    seen = set()
    groups = source.items() if isinstance(source, Mapping) else [(None, source)]
    for key, group in groups:
        objective = None if key is None else str(key)
        items = (
            [group] if isinstance(group, str | PathLike | pd.DataFrame) or not isinstance(group, Iterable) else group
        )
        paths = []
        for item in items:
            if isinstance(item, pd.DataFrame):
                sheets.append(Sheet(numbered(item), f"table {len(sheets) + 1}", objective))
            else:
                paths += _matching(item)
        for path in _without_earlier_checkpoints(sorted(paths, key=lambda path: natural_order(str(path)))):
            if (objective, path.resolve()) not in seen:  # a link such as `latest` leads to a run that is also listed
                seen.add((objective, path.resolve()))
                with naming(str(path)):
                    is_placeholder = len(paths) > 1 and path.stat().st_size == 0
                    sheets.append(
                        Sheet(pd.DataFrame() if is_placeholder else read_file(path, columns), str(path), objective)
                    )
    if not sheets:
        raise InputError("no files were given")
    with naming(sheets[0].source if len(sheets) == 1 else ""):
        return widened(sheets, columns)


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Says in each error which file it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}" if source else str(error)) from None
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror or first_line(error)}") from None


def _matching(item: Any) -> list[Path]:
    if not isinstance(item, str | PathLike):
        raise InputError(f"runs are read from paths and data frames, or lists or dicts of them, not from {item!r:.40}")
    path = Path(item).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder; name the files in it, as in {path / '*' / 'metrics.csv'}")
    if path.exists() or not re.search(r"[*?[]", str(path)):
        return [path]
    found = [Path(match) for match in glob.glob(str(path), recursive=True) if Path(match).is_file()]  # noqa: PTH207
    if not found:
        raise InputError(f"no file matches {path}")
    return found


def _without_earlier_checkpoints(paths: list[Path]) -> list[Path]:
    """Hugging Face saves the log so far with every checkpoint, and the whole of it in the folder above them."""
    latest: dict[Path, Path] = {}
    for path in paths:  # they are in natural order, and "checkpoint-" comes before "trainer_state"
        in_checkpoint = path.name == "trainer_state.json" and re.fullmatch(r"checkpoint-\d+", path.parent.name)
        latest[path.parent.parent / path.name if in_checkpoint else path] = path
    return list(latest.values())
