"""Where things lie in a store."""

import json
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gemtheory.digests import digest
from gemtheory.errors import StoreError
from gemtheory.files import replacing
from gemtheory.store.archives import Damaged, ResultFile

FORMAT_VERSION = 1
MARKER = "gemtheory-store.json"
Manifest = dict[str, Any]
Kind = Literal["studies", "sweeps"]


class Store:
    def __init__(self, root: str | PathLike[str]) -> None:
        self.root = Path(root).expanduser().absolute()
        if self.root.exists() and not self.root.is_dir():
            raise StoreError(f"the store {self.root} must be a folder, but is a file")
        version = _read_json(self.root / MARKER).get("format") if self.exists else FORMAT_VERSION
        if version != FORMAT_VERSION:
            raise StoreError(
                f"{self.root} has format {version}; this release reads format {FORMAT_VERSION}, so upgrade it"
            )

    @classmethod
    def existing(cls, root: str | PathLike[str]) -> "Store":
        store = cls(root)
        if not store.exists:
            raise StoreError(f"{store.root} is not a store: it has no {MARKER}")
        return store

    @property
    def exists(self) -> bool:
        return (self.root / MARKER).exists()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Creates the store, and says what a failure to write means."""
        try:
            if not self.exists:
                write_json(self.root / MARKER, {"format": FORMAT_VERSION})
            yield
        except OSError as error:
            raise StoreError(f"cannot write to the store {self.root}: {error.strerror}") from None

    def runs_folder(self, key: str) -> Path:
        if not re.fullmatch("[0-9a-f]{32}", key):
            raise StoreError(f"{self.root} names the run key {key!r:.40}, which is not one")
        return self.root / "runs" / key

    def manifests(self, name: str) -> list[Manifest]:
        """Each way in which the study was run, oldest first."""
        return [manifest for _, manifest in _manifests_in(self.root / "studies" / safe_name(name))]

    def all_manifests(self, kind: Kind = "studies") -> Iterator[Manifest]:
        """Those of one name come oldest first."""
        return (manifest for folder in self.root.glob(f"{kind}/*") for _, manifest in _manifests_in(folder))

    def names(self) -> list[str]:
        """Of all studies, in the order in which they were first run."""
        firsts = [first for folder in self.root.glob("studies/*") for first in islice(_manifests_in(folder), 1)]
        return [manifest["name"] for _, manifest in sorted(firsts, key=lambda first: first[0])]

    def record(self, manifest: Manifest, kind: Kind = "studies") -> None:
        folder = self.root / kind / safe_name(manifest["name"])
        stamp, latest = [(0, None), *_manifests_in(folder)][-1]
        if latest != json.loads(json.dumps(manifest)):
            stamp = max(time.time_ns(), stamp + 1)  # clocks can step back
            with self.writing():
                write_json(folder / f"{stamp:020}.json", manifest)

    def result_path(self, key: str, members: np.ndarray) -> Path:
        return self.runs_folder(key) / f"{stack_name(members)}.npz"

    def has_results(self, key: str) -> bool:
        return any(self.runs_folder(key).glob("[0-9]*.npz"))

    def results(self, key: str) -> tuple[list[ResultFile], list[Path]]:
        """The files that can be read, and those that are damaged."""
        intact, damaged = [], []
        for path in sorted(self.runs_folder(key).glob("[0-9]*.npz")):
            try:
                intact.append(ResultFile.open(path))
            except Damaged:
                damaged.append(path)
        return intact, damaged


def folders_of(arm: dict[str, Any]) -> list[dict[str, Any]]:
    """Where the runs of one of a manifest's arms lie: each folder's `key`, and perhaps the `places` of its measures."""
    return [arm, *arm.get("also", ())]


def safe_name(name: str) -> str:
    """Readable, but never the name itself: that could leave its folder, or match another on some file systems."""
    return f"{re.sub('[^A-Za-z0-9]+', '-', name).strip('-')[:40]}-{digest(name)[:8]}".lstrip("-")


def stack_name(members: np.ndarray) -> str:
    return f"{members[0, 0]:08}-{digest(members.tolist())[:12]}"


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(json.dumps(value, indent=1).encode())


def _manifests_in(folder: Path) -> Iterator[tuple[int, Manifest]]:
    for path in sorted(folder.glob("[0-9]" * 20 + ".json")):
        try:
            yield int(path.stem), _read_json(path)
        except Damaged as error:
            warnings.warn(f"{error}; its runs are kept, and running the study again finds them", stacklevel=1)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise Damaged(f"{path} is damaged ({error})") from None
