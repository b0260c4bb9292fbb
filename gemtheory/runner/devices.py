"""Which device, and how many threads, a worker gets."""

import os
import tempfile
from collections.abc import Sequence
from functools import cache
from itertools import count
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from joblib import cpu_count

from gemtheory.digests import digest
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
    """For plain "cuda", this process's own card. Processes share cards only when they outnumber them."""
    if device.type != "cuda":
        return device
    if device.index is None and "LOCAL_RANK" in os.environ:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    cards = max(torch.cuda.device_count(), 1)
    device = torch.device("cuda", lease_one_of(range(cards) if device.index is None else (device.index,)))
    torch.cuda.set_device(device)
    return device


@cache
def lease_one_of(indices: Sequence[int]) -> int:
    """The card that fewest other live processes of this user hold. This process holds it until it ends."""
    folder = Path(tempfile.gettempdir()) / f"gemtheory-cards-{Path.home().name}"
    folder.mkdir(exist_ok=True)
    for turn in count():
        for index in indices:
            lease = FileLock(folder / digest(_name_on_machine(index), turn), thread_local=False)
            try:
                lease.acquire(blocking=False)
            except Timeout:
                continue
            _LEASES.append(lease)
            return index
    raise AssertionError


def _name_on_machine(index: int) -> list[str]:
    """torch numbers the cards that it may see from 0, and Slurm may give each job cards under the same numbers."""
    visible = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    return [os.environ.get("SLURM_JOB_ID", ""), visible[index] if index < len(visible) else str(index)]
