"""Examples by row, as tensors on the device."""

import multiprocessing
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.examples import Examples
from gemtheory.data.sampling import Sample
from gemtheory.data.transforms import PerImage, Standardise, Transform
from gemtheory.errors import InputError
from gemtheory.seeds import seed_globals
from gemtheory.training.job import Job

MAX_LOADER_WORKERS = 16
CACHE_LINE = 64


class Reader:
    """The samples of R members, as rows [R, size] of one pool."""

    def __init__(self, job: Job, samples: Sequence[Sample], device: torch.device) -> None:
        self.job, self.device = job, device
        self.examples, self.rows = _pooled(samples)
        self.same_for_all = all(s.examples is samples[0].examples and s.rows is samples[0].rows for s in samples)
        self._targets = job.task.encode(self.examples.targets).numpy()
        self.standardise = Standardise(job.images, job.task.dtype, device) if job.images else None
        self._resident: dict[str, Tensor] = {}

    def to_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=True)

    def holds_in_memory(self, transform: Transform | None) -> bool:
        return transform is None and isinstance(self.examples.inputs, np.ndarray)

    def read(
        self, rows: np.ndarray, keys: np.ndarray | None, parts: Sequence[slice], transform: Transform | None
    ) -> Iterator[Tensor]:
        """Raw inputs [R, B, …] for each part of the columns of `rows`. `keys` seed a random transform of each."""
        if self.holds_in_memory(transform):
            yield from self.gather("inputs", rows, parts)
            return
        keys = rows if keys is None else keys
        batches = (
            list(zip(rows[:, part].ravel().tolist(), keys[:, part].ravel().tolist(), strict=True)) for part in parts
        )
        loader = torch.utils.data.DataLoader(
            PerImage(self.examples.inputs, transform),
            batch_sampler=batches,
            collate_fn=_collate,
            **self._loader_options(),
        )
        for batch in loader:
            yield batch.to(self.device, non_blocking=True).unflatten(0, (len(rows), -1))

    def model_inputs(self, raw: Tensor) -> Tensor:
        if self.standardise:
            return self.standardise(raw)
        return raw.long() if self.job.integer_inputs else raw.to(self.job.task.dtype)

    def gather(self, name: str, rows: np.ndarray, parts: Sequence[slice]) -> Iterator[Tensor]:
        """The "inputs" or "targets" [R, B, …] of each part of the columns of `rows`."""
        pool: Any = self.examples.inputs if name == "inputs" else self._targets
        if self.device.type == "cpu":  # NumPy gathers short rows several times faster than torch
            if pool[:1].nbytes <= CACHE_LINE:  # at once, while each member's examples are in the cache
                whole = pool.take(rows, axis=0, mode="clip")
                return (torch.from_numpy(whole[:, part].copy()) for part in parts)
            return (torch.from_numpy(pool.take(rows[:, part], axis=0, mode="clip")) for part in parts)
        if name not in self._resident:
            self._resident[name] = torch.from_numpy(pool).to(self.device)
        on_device = self.to_device(rows)
        return (self._resident[name][on_device[:, part]] for part in parts)

    def _loader_options(self) -> dict[str, Any]:
        # On the CPU the network has the cores already, and a daemon, such as a Dask worker, may not have children.
        if self.device.type == "cpu" or multiprocessing.current_process().daemon:
            return {}
        workers = min(torch.get_num_threads(), MAX_LOADER_WORKERS)
        context = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"
        return {"num_workers": workers, "pin_memory": True, "multiprocessing_context": context}


def shifted(shift: Any, raw: Tensor, keys: np.ndarray) -> Tensor:
    """`shift` of each member's batch, with the global generators seeded in case it is random."""
    batches = []
    for batch, key in zip(raw, keys, strict=True):
        seed_globals(key)
        batches.append(shift(batch.clone()))
        if not isinstance(batches[-1], Tensor) or batches[-1].shape != batch.shape:
            raise InputError(f"the shift {shift!r:.60} must return a tensor of the shape it was given")
    return torch.stack(batches)


def _pooled(samples: Sequence[Sample]) -> tuple[Examples, np.ndarray]:
    pools = list({id(sample.examples): sample.examples for sample in samples}.values())
    if len(pools) == 1:
        return pools[0], np.stack([sample.rows for sample in samples])
    starts = dict(zip(map(id, pools), np.cumsum([0, *map(len, pools)]), strict=False))
    joined = Examples(np.concatenate([pool.inputs for pool in pools]), np.concatenate([pool.targets for pool in pools]))  # type: ignore[arg-type]
    return joined, np.stack([sample.rows + starts[id(sample.examples)] for sample in samples])


def _collate(images: list[Tensor]) -> Tensor:
    if len({image.shape for image in images}) > 1:
        raise InputError("the images differ in size; set recipe.augmentation.size")
    return torch.stack(images)
