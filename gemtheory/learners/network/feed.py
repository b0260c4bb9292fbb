"""Training batches: shuffled, augmented, shifted, and cut into parts for micro-batches and ranks."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gemtheory.data import transforms
from gemtheory.data.loading import shifted
from gemtheory.data.run_group import RunGroup
from gemtheory.learners.network.model import Network
from gemtheory.ranks import Ranks
from gemtheory.seeds import Keys, Purpose, derive, permutations, seed_globals
from gemtheory.study.recipe import Recipe

SHUFFLED_AT_ONCE = 1 << 16  # examples, which then stay in the cache
STREAMS = (
    Purpose.BATCH_ORDER,
    Purpose.AUGMENTATION,
    Purpose.MODEL_NOISE,
    Purpose.SYMMETRY,
    Purpose.SHIFT,
    Purpose.MIXING,
)


class Part(NamedTuple):
    """What one forward pass sees."""

    inputs: Any  # a tensor [R, B, …], or a dict or tuple of them
    shifted_inputs: Any
    targets: Tensor
    positions: Tensor
    keys: Keys
    weight: float  # of each example in the whole batch's mean


class Feed:
    def __init__(self, runs: RunGroup, network: Network, recipe: Recipe, shift: Any = None) -> None:
        self.loader, self.augmentation, self.shift = runs.train, recipe.augmentation, shift
        self.symmetric, images = runs.sampler.symmetric, network.input_format.images
        self.keys = {purpose: runs.keys(purpose) for purpose in STREAMS}
        self.transform = transforms.training_transform(self.augmentation, images) if images else None
        self.crops_batches = self.transform is None and (self.augmentation.crop != "none" or self.augmentation.flip)
        self.erase_and_mix = transforms.erase_and_mix(self.augmentation, (*network.task.output_shape, 1)[0])
        edges = network.batch_edges(recipe, self.loader.rows.shape[1])
        self.steps = [_cut(start, stop, recipe.micro_batches, runs.ranks) for start, stop in pairwise(edges)]

    @property
    def only_gathers(self) -> bool:
        """Whether a batch is just some rows of examples in memory."""
        is_changed = self.crops_batches or self.erase_and_mix is not None or self.shift is not None
        return self.loader.holds_in_memory(self.transform) and not is_changed

    def shuffled(self, epochs: np.ndarray, members: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The examples in the order of training, [R, epochs, n]: their positions in D, and their rows in the pool."""
        own_rows = self.loader.rows[members]
        size, n = own_rows.shape
        order = permutations(self._of_epochs(Purpose.BATCH_ORDER, epochs, members).ravel(), n).reshape(size, -1, n)
        if self.augmentation.repeats > 1:
            order = order.repeat(self.augmentation.repeats, axis=2)[..., :n]
        rows = own_rows.take(order + n * np.arange(size)[:, None, None], mode="clip")
        if self.symmetric:
            coins = derive(self._of_epochs(Purpose.SYMMETRY, epochs, members), np.arange(n))
            rows ^= (coins >> np.uint64(63)).view(np.int64)
        return order, rows

    def _shuffled_in_threads(self, epochs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A card trains a wide stack faster than one core shuffles for it."""
        size, n = self.loader.rows.shape
        step = max(SHUFFLED_AT_ONCE // n, 1)
        if torch.get_num_threads() == 1 or size <= step:
            return self.shuffled(epochs)
        order, rows = np.empty((2, size, len(epochs), n), np.int64)

        def shuffle(start: int) -> None:
            members = slice(start, start + step)
            order[members], rows[members] = self.shuffled(epochs, members)

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            list(threads.map(shuffle, range(0, size, step)))
        return order, rows

    def model_keys(self, epochs: np.ndarray, starts: np.ndarray, members: slice = slice(None)) -> np.ndarray:
        """For the noise in the forward pass of the parts that start at `starts`, [R, epochs, parts]."""
        return derive(self._of_epochs(Purpose.MODEL_NOISE, epochs, members), starts)

    def _of_epochs(self, purpose: Purpose, epochs: np.ndarray, members: slice = slice(None)) -> np.ndarray:
        """Keys [R, epochs, 1]."""
        return derive(self.keys[purpose][members, None, None], epochs[:, None])

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[list[Part]]:
        """This rank's parts of each step. All that is random is drawn here, so no step waits for the host."""
        loader, n, steps = self.loader, self.loader.rows.shape[1], self.steps[first_step:]
        epochs, noise = np.array([epoch]), None
        order, rows = (values[:, 0] for values in self._shuffled_in_threads(epochs))
        if self.crops_batches or not loader.holds_in_memory(self.transform):
            bits = derive(self._of_epochs(Purpose.AUGMENTATION, epochs)[:, 0], np.arange(n))
            noise = (bits >> np.uint64(1)).view(np.int64)
        crop_noise = loader.to_device(noise) if self.crops_batches and noise is not None else None

        parts = [part for step in steps for part, _ in step]
        starts = np.array([part.start for part in parts], int)
        model_keys = self.model_keys(epochs, starts)[:, 0].T.copy()
        device_keys = loader.to_device(model_keys.view(np.int64))
        sources = [loader.raw_inputs(rows, noise, parts, self.transform), loader.targets(rows, parts)]
        positions, batches = loader.to_device(order), zip(*sources, map(Keys, model_keys, device_keys), strict=True)
        for step in steps:
            fed = []
            for (part, weight), (raw, targets, part_keys) in zip(step, batches, strict=False):
                if crop_noise is not None:
                    cropped = transforms.crop_and_flip(
                        raw.flatten(0, 1), crop_noise[:, part].flatten(), self.augmentation
                    )
                    raw = cropped.unflatten(0, raw.shape[:2])
                prepared = self._prepared(raw, targets, epoch, part.start)
                fed.append(Part(*prepared, positions[:, part], part_keys, weight))
            yield fed

    def _prepared(self, raw: Any, targets: Tensor, epoch: int, start: int) -> tuple[Any, Any, Tensor]:
        shift, distorted = self.shift, None
        if shift is not None:
            distorted = self.loader.model_inputs(shifted(shift, raw, derive(self.keys[Purpose.SHIFT], epoch, start)))
        inputs = self.loader.model_inputs(raw)
        if self.erase_and_mix is None:
            return inputs, distorted, targets
        keys = derive(self.keys[Purpose.MIXING], epoch, start)
        inputs, mixed_targets = self._mixed(inputs, targets, keys)
        return inputs, None if distorted is None else self._mixed(distorted, targets, keys)[0], mixed_targets

    def _mixed(self, inputs: Tensor, targets: Tensor, keys: np.ndarray) -> tuple[Tensor, Tensor]:
        assert self.erase_and_mix
        results = []
        for images, labels, key in zip(inputs, targets, keys, strict=True):
            seed_globals(key)
            results.append(self.erase_and_mix(images, labels))
        images, labels = (torch.stack(parts) for parts in zip(*results, strict=True))
        return images, labels.to(images.dtype) if labels.is_floating_point() else labels


def _cut(start: int, stop: int, micro_batches: int, ranks: Ranks) -> list[tuple[slice, float]]:
    """One batch dealt into parts of at least two examples, and this rank's share of them."""
    count = max(1, min(max(micro_batches, ranks.size), (stop - start) // 2))
    parts = [(slice(start + index, stop, count), 1 / (stop - start)) for index in range(count)]
    # A rank with no part still joins the others' collectives, with a pass that counts for nothing.
    return parts[ranks.rank :: ranks.size] or [(parts[0][0], 0.0)]
