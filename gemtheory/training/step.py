"""One step of training on one batch."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gemtheory.losses import at_least_float32
from gemtheory.objectives import Batch
from gemtheory.training.feed import Part
from gemtheory.training.job import Job
from gemtheory.training.optimizer import Optimizer
from gemtheory.training.population import Gradients, Population
from gemtheory.training.ranks import Ranks

Mean = Callable[[Tensor], Tensor]


def example_objectives(job: Job, population: Population, part: Part, progress: Tensor, mean: Mean) -> Tensor:
    """[R, B]. Clean and shifted inputs share one forward pass, and so one set of BatchNorm statistics."""
    both = part.inputs if part.shifted_inputs is None else torch.cat([part.inputs, part.shifted_inputs], dim=1)
    with job.autocast(both.device):
        outputs = population(both, part.keys)
    outputs = at_least_float32(outputs)
    clean, distorted = (outputs, None) if part.shifted_inputs is None else outputs.chunk(2, dim=1)
    smoothing = job.recipe.label_smoothing
    return job.objective(Batch(job.task, clean, part.targets, distorted, part.positions, progress, smoothing, mean))


class Step:
    """Members' objectives are summed, so that each gets the gradient it would get alone."""

    optimizer_type = Optimizer

    def __init__(self, job: Job, population: Population, ranks: Ranks) -> None:
        self.job, self.population, self.ranks, self.uses_means = job, population, ranks, True
        self.optimizer = self.optimizer_type(job.recipe, population)

    def take(self, parts: Sequence[Part], progress: Tensor, lr: Any) -> None:
        self.optimizer.step(self._gradients(self.population, parts, progress), lr)

    def _gradients(self, population: Population, parts: Sequence[Part], progress: Tensor) -> Gradients:
        def total(part: Part, mean: Mean) -> Tensor:
            return example_objectives(self.job, population, part, progress, mean).sum() * part.weight

        if self.job.recipe.micro_batches <= self.ranks.size:  # one part on each rank
            (part,) = parts
            return population.gradients([partial(total, part, lambda values: self.ranks.sum(_share(part, values)))])
        means = self._whole_batch_means(population, parts, progress) if self.uses_means else []
        return population.gradients([partial(total, part, partial(_replay, iter(means))) for part in parts])

    @torch.no_grad()
    def _whole_batch_means(self, population: Population, parts: Sequence[Part], progress: Tensor) -> list[Tensor]:
        """A first pass for what the objective averages: a squared mean does not add up over micro-batches."""
        buffers = {name: value.clone() for name, value in population.state.items() if name not in population.trained}
        shares: list[list[Tensor]] = [[] for _ in parts]
        for part, recorded in zip(parts, shares, strict=True):
            example_objectives(self.job, population, part, progress, partial(_record, recorded, part))
        state = population.state
        for name, before in buffers.items():
            state[name].copy_(before)
        self.uses_means = bool(shares[0])
        return [self.ranks.sum(torch.stack(of_call).sum(dim=0)) for of_call in zip(*shares, strict=True)]


def _share(part: Part, values: Tensor) -> Tensor:
    return values.detach().sum(dim=1, keepdim=True) * part.weight


def _record(recorded: list[Tensor], part: Part, values: Tensor) -> Tensor:
    recorded.append(_share(part, values))
    return values.mean(dim=1, keepdim=True)


def _replay(means: Iterator[Tensor], values: Tensor) -> Tensor:
    return next(means)
