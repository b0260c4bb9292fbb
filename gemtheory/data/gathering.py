"""Rows of arrays that are in memory, as batches on the device."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.examples import Examples

CACHE_LINE = 64
SMALL_BYTES = 64 << 20  # fits any card
SHARE_OF_FREE_MEMORY = 0.4  # that one array may take on a card; the rest is for training
# All the stacks that a process trains share one copy of a pool, for as long as the study is open.
_UPLOADED: WeakKeyDictionary[Examples, dict[tuple[int, torch.device], Tensor]] = WeakKeyDictionary()


class _Resident(NamedTuple):
    values: Tensor
    places: np.ndarray | None  # of the pool's rows in `values`, if it holds only some


class Gatherer:
    """Gathers from `array`, which has a row for each of a pool's examples. Only `rows` and their mirrors are asked for.

    A card holds those rows if they are few, and otherwise the whole array. If there is no room for that, each batch
    is gathered on the host and sent. `owner` holds the array, if it outlives this object.
    """

    def __init__(self, array: np.ndarray, rows: np.ndarray, device: torch.device, owner: Examples | None) -> None:
        self.array, self.device, self.resident = array, device, None
        if device.type != "cpu":
            with suppress(torch.OutOfMemoryError):
                self.resident = self._uploaded(rows, {} if owner is None else _UPLOADED.setdefault(owner, {}))

    def batches(self, rows: np.ndarray, parts: Sequence[slice]) -> Iterator[Tensor]:
        """Values [R, B, …] for each part of the columns of `rows`."""
        array = self.array
        if self.resident is not None:
            values, places = self.resident
            indices = self._sent(rows if places is None else places[rows])
            return (values[indices[:, part]] for part in parts)
        # NumPy gathers short rows several times faster than torch.
        if array[:1].nbytes <= CACHE_LINE:  # at once, while each member's examples are in the cache
            whole = array.take(rows, axis=0, mode="clip")
            return (self._sent(whole[:, part].copy()) for part in parts)
        return (self._sent(array.take(rows[:, part], axis=0, mode="clip")) for part in parts)

    def _uploaded(self, rows: np.ndarray, shared: dict[tuple[int, torch.device], Tensor]) -> _Resident | None:
        array, label = self.array, (id(self.array), self.device)
        if label in shared:
            return _Resident(shared[label], None)
        is_used = np.zeros(len(array) + 1, bool)
        is_used[rows] = is_used[rows ^ 1] = True
        used = np.flatnonzero(is_used[:-1])
        if 2 * len(used) > len(array) and self._has_room(array.nbytes):
            shared[label] = self._sent(array)
            return _Resident(shared[label], None)
        if self._has_room(len(used) * array[:1].nbytes):
            return _Resident(self._sent(array[used]), is_used.cumsum() - 1)
        return None

    def _has_room(self, size: int) -> bool:
        if size <= SMALL_BYTES:
            return True
        torch.cuda.empty_cache()  # what torch keeps for later does not count as free
        return size <= SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(self.device)[0]

    def _sent(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=True)
