"""The runs that are fitted together, with their samples and their random streams."""

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.loading import InputFormat, Loader
from gemtheory.data.sampling import Sample, Sampler
from gemtheory.ranks import ALONE, Ranks
from gemtheory.seeds import Purpose, stream


class RunGroup:
    """The runs that a learner fits together. The runner makes it.

    Attributes
    ----------
    members
        A row (draw, seed, order) for each of R runs.
    train, test, validation
        Their samples, as loaders that give inputs in the learner's `form` and labels through its `encode`.
    sampler, root_seed
        The opened data source, and the seed from which all random streams follow.
    device, ranks
        Where they train, and the processes that share each batch under torchrun.
    """

    def __init__(
        self,
        sampler: Sampler,
        root_seed: int,
        members: np.ndarray,
        form: InputFormat,
        encode: Callable[[np.ndarray], Tensor],
        device: torch.device,
        ranks: Ranks = ALONE,
    ) -> None:
        self.sampler, self.root_seed, self.members, self.device, self.ranks = sampler, root_seed, members, device, ranks
        self.draws = members[:, 0].tolist()
        drawn = {draw: sampler.draw(root_seed, draw) for draw in dict.fromkeys(self.draws)}
        self.train = Loader([drawn[draw].train for draw in self.draws], form, encode, device)
        self.test = Loader([drawn[draw].test for draw in self.draws], form, encode, device)

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def validation(self) -> Loader | None:
        if not self.sampler.validation_size:
            return None
        drawn = {draw: self.sampler.validation(self.root_seed, draw) for draw in dict.fromkeys(self.draws)}
        return Loader([drawn[draw] for draw in self.draws], self.train.form, self.train.encode, self.device)

    def shortened(self, batch_size: int) -> "RunGroup":
        """The same runs, whose samples keep one whole batch and as many examples as their last short one has."""
        twin = copy.copy(self)
        twin.train, twin.test = _shortened(self.train, batch_size), _shortened(self.test, batch_size)
        twin.validation = self.validation and _shortened(self.validation, batch_size)
        return twin

    def keys(self, purpose: Purpose) -> np.ndarray:
        """One key for each run. The batch orders of one seed share their initial weights."""
        labels = self.members.T[:2] if purpose == Purpose.INITIALISATION else self.members.T
        return stream(self.root_seed, purpose, *labels)

    def seeds(self) -> list[int]:
        """A number below 2³¹ for each run, as other libraries take for a seed."""
        return (self.keys(Purpose.MODEL_NOISE) >> np.uint64(33)).tolist()


def _shortened(loader: Loader, batch_size: int) -> Loader:
    size = batch_size + loader.rows.shape[1] % batch_size
    samples = [Sample(one.examples, one.rows[:size]) for one in loader.samples]
    shared = samples[:1] * len(samples)
    return Loader(shared if loader.same_for_all else samples, loader.form, loader.encode, loader.device)
