"""A progress bar with the time remaining, which also moves during a long run."""

import sys
import threading
from collections.abc import Sequence

from tqdm import tqdm

from gemtheory.store.workspace import Workspace
from gemtheory.symbols import writable

BAR = "{percentage:3.0f}%|{bar}| {desc} of {total:,} networks done, {elapsed} gone, {remaining} left"


class Progress:
    def __init__(self, total: int, checkpointed: float, workspaces: Sequence[Workspace], shown: bool) -> None:
        """The bar starts at `checkpointed` networks' worth, so that earlier work does not count towards its speed."""
        live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.bar = tqdm(
            desc="0",
            total=total,
            initial=checkpointed,
            bar_format=BAR,
            ncols=100,
            disable=not shown,
            smoothing=0,
            miniters=0,
        )
        self.workspaces, self.done, self.closed = workspaces, 0, threading.Event()
        # A log file gets a line now and then, not two a second.
        self.watcher = threading.Thread(target=self._watch, args=(0.5 if live else 30,), daemon=True)
        if shown:
            self.watcher.start()

    def _watch(self, interval: float) -> None:
        while not self.closed.wait(interval):
            marks = [mark for workspace in list(self.workspaces) for mark in workspace.running().values()]
            self._show(self.done + sum(size * share for size, share in marks))

    def _show(self, trained: float) -> None:
        self.bar.set_description_str(f"{self.done:,}", refresh=False)
        self.bar.update(max(min(trained, self.bar.total) - self.bar.n, 0))

    def close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        if self.watcher.is_alive():
            self.watcher.join()
            self._show(self.done)
        self.bar.close()


def say(message: str) -> None:
    tqdm.write(writable(message), file=sys.stderr)
