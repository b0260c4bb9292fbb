"""One sample of one draw, as a torch Dataset."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.loading import Loader
from gemtheory.data.nested import leaves, map_leaves
from gemtheory.seeds import preserved_globals

HELD_BYTES = 256 << 20  # a smaller sample is converted once, not an example at a time


class SampleDataset(torch.utils.data.Dataset[tuple[Any, Tensor]]):
    """Pairs (input, target) on the CPU, as a model gets them when it is measured: standardised, and not augmented.

    `inputs` and `targets` hold the whole sample as tensors. `labels` holds the targets as the data gave them, and
    `rows` says where each example lies in the data.
    """

    def __init__(self, loader: Loader) -> None:
        (self._sample,) = loader.samples
        self._loader = Loader(loader.samples, loader.form, loader.encode, torch.device("cpu"))

    def __len__(self) -> int:
        return len(self._sample.rows)

    def __getitem__(self, index: int) -> tuple[Any, Tensor]:
        if self._is_held:
            return map_leaves(lambda part: part[index].clone(), self.inputs), self.targets[index].clone()
        return map_leaves(lambda part: part[0], self._inputs_at(self._sample.rows[[index]])), self.targets[index]

    @cached_property
    def inputs(self) -> Any:
        return self._inputs_at(self._sample.rows)

    @cached_property
    def targets(self) -> Tensor:
        return as_given(torch.from_numpy(self._loader.encoded_targets[self._sample.rows]), self._loader)

    @property
    def labels(self) -> np.ndarray:
        return self._sample.examples.targets[self._sample.rows]

    @property
    def rows(self) -> np.ndarray:
        return self._sample.rows if self._sample.source_rows is None else self._sample.source_rows

    @cached_property
    def _is_held(self) -> bool:
        one = self._inputs_at(self._sample.rows[:1])
        return self._sample.examples.in_memory and sum(part.nbytes for part in leaves(one)) * len(self) < HELD_BYTES

    def _inputs_at(self, rows: np.ndarray) -> Any:
        with preserved_globals():  # reading an image seeds the global generators, which the caller's loop draws from
            return map_leaves(lambda part: part[0], self._loader.measured_inputs(rows[None]))


def as_given(targets: Tensor, loader: Loader) -> Tensor:
    """Targets [B, …] that are numbers, not class indices, in the shape that the user's data has."""
    shape = loader.examples.targets.shape[1:]
    if targets.is_floating_point() and targets[0].numel() == np.prod(shape):
        return targets.reshape(-1, *shape)
    return targets
