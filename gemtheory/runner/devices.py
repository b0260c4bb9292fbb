"""Which device, and how many threads, a worker gets."""

import os
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from joblib import cpu_count

from gemtheory.errors import InputError

_LEASES: list[FileLock] = []


def chosen_device(name: str | torch.device | None, remote: bool = False) -> torch.device:
    """CUDA if there is a card, otherwise the CPU. A cluster's workers may have cards that this machine lacks."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"the device must be cpu, cuda or cuda:N, not {name!r}")
    if device.type == "cuda" and not remote and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"the device {name} was asked for, but this machine has {torch.cuda.device_count()} CUDA cards"
        )
    return device


def cores() -> int:
    return int(cpu_count(only_physical_cores=True))


def leased(device: torch.device) -> torch.device:
    """For plain "cuda", this process's own card. Workers share cards only when they outnumber them."""
    if device.type != "cuda":
        return device
    if device.index is None:
        slot = int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else worker_slot()
        device = torch.device("cuda", slot % max(torch.cuda.device_count(), 1))
    torch.cuda.set_device(device)
    return device


@cache
def worker_slot() -> int:
    """The lowest number that no other live worker of this user holds on this machine."""
    folder = Path(tempfile.gettempdir()) / f"gemtheory-workers-{Path.home().name}"
    folder.mkdir(exist_ok=True)
    for slot in count():
        lease = FileLock(folder / str(slot), thread_local=False)
        try:
            lease.acquire(blocking=False)
        except Timeout:
            continue
        _LEASES.append(lease)
        return slot
    raise AssertionError
