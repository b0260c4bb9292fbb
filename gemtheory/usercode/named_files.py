"""Files that a user's code may read while it runs, such as a teacher's weights or a file of settings."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from types import FunctionType

from gemtheory.usercode.reach import names_in

READING_WORDS = ("load", "read", "fromfile", "genfromtxt", "memmap")
LARGEST_HASHED_BYTES = 1 << 30


def may_read_files(function: FunctionType) -> bool:
    """Whether it mentions something like `torch.load` or `read_csv`. Code that only writes a log does not."""
    return any(word in name for name in names_in(function) for word in READING_WORDS)


def contents_of(texts: Iterable[str]) -> list[str]:
    """A hash for each of the texts that is the path of a file."""
    found = []
    for text in texts:
        if ("." in text or os.sep in text) and os.path.isfile(text):  # noqa: PTH113 (a Path raises on a long text)
            status = Path(text).stat()
            found.append(_content(Path(text).resolve(), status.st_size, status.st_mtime_ns))
    return sorted(set(found))


@lru_cache(maxsize=256)
def _content(path: Path, size: int, changed_at: int) -> str:
    if size > LARGEST_HASHED_BYTES:
        return f"{path.name} {size} {changed_at}"
    with path.open("rb") as file:
        return f"{path.name} {hashlib.file_digest(file, 'sha256').hexdigest()}"
