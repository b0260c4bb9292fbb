"""The processes that decode and augment images while a card trains."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

MAX_PROCESSES = 16


def loaded(items: Dataset[Any], device: torch.device, **options: Any) -> Iterator[Any]:
    """A DataLoader's batches, on the host. On a CPU the network has the cores already, so no process is started."""
    if device.type == "cpu":
        return iter(DataLoader(items, **options))
    options |= {"num_workers": min(torch.get_num_threads(), MAX_PROCESSES), "pin_memory": True}
    if sys.platform != "linux":
        with _children_allowed():
            return iter(DataLoader(items, **options))
    with _children_allowed(), _signals_blocked():
        return iter(DataLoader(items, multiprocessing_context="fork", worker_init_fn=_obey_parent, **options))


@contextmanager
def _children_allowed() -> Iterator[None]:
    """A daemon, such as a Dask worker, is refused children lest they outlive it. torch's loaders watch their parent."""
    process = multiprocessing.current_process()
    was_daemon, process.daemon = process.daemon, False
    try:
        yield
    finally:
        process.daemon = was_daemon


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Slurm signals every process of a job, and the loaders must last until their parent has its checkpoint.

    They inherit the block, so it holds from their first instant.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _obey_parent(number: int) -> None:
    """A parent that is leaving sends SIGTERM to its loaders, and waits for them."""

    def listen() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
