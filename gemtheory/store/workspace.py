"""The files of work in progress under one run key: the lock, checkpoints, progress marks and failures."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from gemtheory.files import PARTIAL_SUFFIX
from gemtheory.store.layout import stack_name, write_json


class Workspace:
    """One command at a time holds it. Workers that cannot see its folder go without checkpoints and marks."""

    def __init__(self, runs_folder: Path) -> None:
        self.folder = runs_folder / "work"
        self.lock_path = self.folder / "lock"
        self.go = self.folder / "go"  # taken away to ask workers to stop: that works on a full disk too

    @contextmanager
    def held(self, on_wait: Callable[[], None]) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.lock_path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
        try:
            self._remove("*.running", f"*{PARTIAL_SUFFIX}", f"../*{PARTIAL_SUFFIX}")
            self.go.touch()
            yield
        finally:
            with suppress(OSError):
                self._remove("go", "*.running")
            lock.release()

    @property
    def is_held(self) -> bool:
        if not self.go.exists():
            return False
        try:
            with FileLock(self.lock_path, blocking=False):
                return False
        except Timeout:
            return True
        except OSError:  # a reader without write access cannot tell, and takes the mark at its word
            return True

    @property
    def is_visible(self) -> bool:
        return self.folder.is_dir()

    @property
    def stop_requested(self) -> bool:
        return not self.go.exists() and self.is_visible

    def request_stop(self) -> None:
        with suppress(OSError):
            self._remove("go")

    def checkpoint_path(self, members: np.ndarray) -> Path:
        return self.folder / f"{stack_name(members)}.checkpoint"

    def mark_running(self, members: np.ndarray, share_done: float) -> None:
        with suppress(OSError):
            (self.folder / f"{stack_name(members)}.running").write_text(f"{len(members)} {share_done:.6f}")

    def unmark(self, members: np.ndarray) -> None:
        with suppress(OSError):
            (self.folder / f"{stack_name(members)}.running").unlink()

    def running(self) -> dict[str, tuple[int, float]]:
        """For each stack in training, its size and the share that is done."""
        marks = {}
        for path in self.folder.glob("*.running"):
            with suppress(OSError, ValueError):  # a worker may be rewriting or removing it
                size, share = path.read_text().split()
                marks[path.stem] = int(size), float(share)
        return marks

    def record_failure(self, members: np.ndarray, message: str) -> None:
        write_json(self.folder / f"{stack_name(members)}.failed", {"members": members.tolist(), "message": message})

    def failures(self) -> list[dict[str, Any]]:
        return [json.loads(path.read_bytes()) for path in sorted(self.folder.glob("*.failed"))]

    def forget_failures(self) -> None:
        self._remove("*.failed")

    def _remove(self, *patterns: str) -> None:
        for path in [path for pattern in patterns for path in self.folder.glob(pattern)]:
            path.unlink(missing_ok=True)
