"""Examples by row, as tensors on the device and in the form that a model takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.augmentation import Augmentation
from gemtheory.data.examples import Examples
from gemtheory.data.gathering import Gatherer
from gemtheory.data.loader_processes import loaded
from gemtheory.data.nested import is_nested, leaves, map_leaves
from gemtheory.data.sampling import Images, Sample
from gemtheory.data.transforms import PerImage, Standardise, Transform, measuring_transform
from gemtheory.errors import InputError
from gemtheory.seeds import seed_globals


@dataclass(frozen=True)
class InputFormat:
    """How stored inputs become a model's.

    Parameters
    ----------
    dtype
        Of real numbers. None keeps the data's own.
    images
        The mean and deviation that 8-bit images are standardised with.
    augmentation
        The recipe's, which also sets the size that images are measured at.
    integers
        Whether a lone array holds indices. In a dict or tuple, integers always stay integers.
    """

    dtype: torch.dtype | None
    images: Images | None = None
    augmentation: Augmentation = field(default_factory=Augmentation)
    integers: bool = False

    @classmethod
    def of(cls, own: Images | None, augmentation: Augmentation, dtype: torch.dtype | None) -> "InputFormat":
        """`own` holds the data set's statistics, in whose place the augmentation may give others."""
        if own is None and augmentation != Augmentation():
            raise InputError("the recipe's augmentation needs 8-bit images, such as gt.data.Arrays(…, images=True)")
        images = own and Images(augmentation.mean or own.mean, augmentation.std or own.std)
        return cls(dtype, images, augmentation)


class Loader:
    """The samples of R runs, as rows [R, size] of one pool. `encode` turns labels into a model's targets."""

    def __init__(
        self, samples: Sequence[Sample], form: InputFormat, encode: Callable[[np.ndarray], Tensor], device: torch.device
    ) -> None:
        self.samples, self.form, self.encode, self.device = samples, form, encode, device
        self.examples, self.rows = _pooled(samples)
        self.same_for_all = all(s.examples is samples[0].examples and s.rows is samples[0].rows for s in samples)
        self.standardise = Standardise(form.images, form.dtype or torch.float32, device) if form.images else None
        self.measuring_transform = measuring_transform(form.augmentation)
        self._gatherers: dict[int, Gatherer] = {}

    @cached_property
    def encoded_targets(self) -> np.ndarray:
        """Of the whole pool."""
        return self.encode(self.examples.targets).numpy()

    def to_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=True)

    def holds_in_memory(self, transform: Transform | None) -> bool:
        return transform is None and self.examples.in_memory

    def targets(self, rows: np.ndarray, parts: Sequence[slice]) -> Iterator[Tensor]:
        """Targets [R, B, …] for each part of the columns of `rows`."""
        return self._gather(self.encoded_targets, rows, parts)

    def raw_inputs(
        self, rows: np.ndarray, keys: np.ndarray | None, parts: Sequence[slice], transform: Transform | None
    ) -> Iterator[Any]:
        """Inputs [R, B, …] for each part of the columns of `rows`. `keys` seed a random transform of each."""
        inputs = self.examples.inputs
        if not self.holds_in_memory(transform):
            return self._streamed(rows, rows if keys is None else keys, parts, transform)
        if not is_nested(inputs):
            return self._gather(inputs, rows, parts)
        gatherers = map_leaves(lambda pool: self._gather(pool, rows, parts), inputs)
        return (map_leaves(next, gatherers) for _ in parts)

    def model_inputs(self, raw: Any) -> Any:
        if self.standardise:
            return self.standardise(raw)
        if is_nested(raw):
            return map_leaves(self._as_argument, raw)
        return raw.long() if self.form.integers else raw.to(self.form.dtype or raw.dtype)

    def measured_inputs(self, rows: np.ndarray) -> Any:
        """The inputs [R, B, …] of `rows`, as a model gets them when it is measured."""
        return self.model_inputs(next(self.raw_inputs(rows, None, [slice(None)], self.measuring_transform)))

    def _as_argument(self, raw: Tensor) -> Tensor:
        if raw.is_floating_point():
            return raw.to(self.form.dtype or raw.dtype)
        return raw if raw.dtype == torch.bool else raw.long()

    def _gather(self, pool: np.ndarray, rows: np.ndarray, parts: Sequence[slice]) -> Iterator[Tensor]:
        if id(pool) not in self._gatherers:
            is_input = self.examples.in_memory and any(pool is part for part in leaves(self.examples.inputs))
            self._gatherers[id(pool)] = Gatherer(pool, self.rows, self.device, self.examples if is_input else None)
        return self._gatherers[id(pool)].batches(rows, parts)

    def _streamed(
        self, rows: np.ndarray, keys: np.ndarray, parts: Sequence[slice], transform: Transform | None
    ) -> Iterator[Any]:
        batches = (
            list(zip(rows[:, part].ravel().tolist(), keys[:, part].ravel().tolist(), strict=True)) for part in parts
        )
        items = PerImage(self.examples.inputs, transform)
        for batch in loaded(items, self.device, batch_sampler=batches, collate_fn=_collate):
            yield map_leaves(lambda part: part.to(self.device, non_blocking=True).unflatten(0, (len(rows), -1)), batch)


def shifted(shift: Any, raw: Any, keys: np.ndarray) -> Any:
    """`shift` of each run's batch, with the global generators seeded in case it is random."""
    batches = []
    for index, key in enumerate(keys):
        seed_globals(key)
        batch = map_leaves(lambda part, index=index: part[index].clone(), raw)
        shapes = _shapes(batch)
        batches.append(shift(batch))
        if _shapes(batches[-1]) != shapes:
            raise InputError(f"the shift {shift!r:.60} must return a tensor of the shape it was given")
    return map_leaves(lambda *parts: torch.stack(parts), *batches)


def _shapes(batch: Any) -> Any:
    return map_leaves(lambda part: part.shape if isinstance(part, Tensor) else None, batch)


def _pooled(samples: Sequence[Sample]) -> tuple[Examples, np.ndarray]:
    pools = list({id(sample.examples): sample.examples for sample in samples}.values())
    if len(pools) == 1:
        return pools[0], np.stack([sample.rows for sample in samples])
    starts = dict(zip(map(id, pools), np.cumsum([0, *map(len, pools)]), strict=False))
    return Examples.joined(pools), np.stack([sample.rows + starts[id(sample.examples)] for sample in samples])


def _collate(items: list[Any]) -> Any:
    if len({tuple(part.shape for part in leaves(item)) for item in items}) > 1:
        raise InputError("the images differ in size; set recipe.augmentation.size")
    return map_leaves(lambda *parts: torch.stack(parts), *items)
