"""Any map-style torch `Dataset`."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from gemtheory.data import examples
from gemtheory.data.examples import Examples, as_array
from gemtheory.data.sampling import Images, PoolSampler, PoolSource, Sampler
from gemtheory.data.transforms import pixels_of
from gemtheory.errors import InputError
from gemtheory.seeds import seed_globals

RANDOMNESS_PROBES = 32


@dataclass(frozen=True, eq=False)
class Datasets(PoolSource):
    """Two data sets of (input, target) pairs. Inputs are tensors, arrays or PIL images.

    Each is read once to check and identify it, and is kept in memory if it fits and has no random transform.
    """

    train: Any
    test: Any

    def open(self) -> Sampler:
        train, test = _Items(self.train, "train"), _Items(self.test, "test")
        random = train.is_random() or test.is_random()
        images = Images((0.0,), (1.0,)) if isinstance(train[0], Image.Image) else None
        sampler = PoolSampler(self, train.read(keep=not random), test.read(keep=not random), images)
        if random:
            sampler.noting(
                "A Dataset transforms its inputs at random, and its losses are measured with that transform. For the "
                "plain loss, leave augmentation to the recipe."
            )
        return sampler


class _Items:
    digest = ""

    def __init__(self, dataset: Any, name: str) -> None:
        if isinstance(dataset, torch.utils.data.IterableDataset):
            dataset = self._listed(dataset, name)
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
            raise InputError(f"{name} must be a Dataset with at least one example, not {type(dataset).__name__}")
        self.dataset, self.name = dataset, name

    @staticmethod
    def _listed(dataset: Any, name: str) -> list[Any]:
        """Draws need random access, so an iterable set is held whole."""
        seed_globals(0)
        items, size = [], 0
        for item in dataset:
            items.append(item)
            size += 200 + np.asarray(item[0]).nbytes
            if size > examples.IN_MEMORY_BYTES:
                raise InputError(f"{name} is an IterableDataset of over 2 GiB; give it __len__ and __getitem__ instead")
        return items

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index][0]

    def _pair(self, index: int, key: int) -> tuple[np.ndarray, np.ndarray]:
        seed_globals(key)
        item = self.dataset[index]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(f"{self.name}[{index}] must be a pair (input, target), not {type(item).__name__}")
        x = pixels_of(item[0]) if isinstance(item[0], Image.Image) else torch.as_tensor(item[0])
        return as_array(x[None], f"the input of {self.name}[{index}]")[0], np.asarray(item[1])

    def is_random(self) -> bool:
        indices = [probe % len(self) for probe in range(RANDOMNESS_PROBES)]
        return any(
            not np.array_equal(self._pair(i, 2 * k)[0], self._pair(i, 2 * k + 1)[0]) for k, i in enumerate(indices)
        )

    def read(self, keep: bool) -> Examples:
        first, hasher, targets = self._pair(0, 0)[0], hashlib.sha256(), []
        keep = keep and first.nbytes * len(self) <= examples.IN_MEMORY_BYTES
        inputs = np.empty((len(self), *first.shape), first.dtype) if keep else None
        for index in tqdm(range(len(self)), f"Reading {self.name}", delay=2, mininterval=2):
            x, y = self._pair(index, index)
            if x.shape != first.shape and not isinstance(self[0], Image.Image):
                raise InputError(f"{self.name}[{index}] has shape {x.shape}, but {self.name}[0] has {first.shape}")
            inputs = inputs if x.shape == first.shape else None
            if inputs is not None:
                inputs[index] = x
            hasher.update(x.tobytes())
            targets.append(y)
        self.digest = hasher.hexdigest()
        return Examples(
            self if inputs is None else inputs, as_array(targets, f"{self.name}'s targets", text_allowed=True)
        )
