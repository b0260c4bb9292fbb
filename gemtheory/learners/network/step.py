"""One step of training on one batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gemtheory.data.nested import map_leaves
from gemtheory.errors import InputError
from gemtheory.learners.network.feed import Part
from gemtheory.learners.network.graphs import Graphs
from gemtheory.learners.network.plain import Plain
from gemtheory.learners.network.population import Population
from gemtheory.learners.network.stack_optimizer import StackOptimizer, clipped
from gemtheory.learners.network.stacked import Gradients, Stacked
from gemtheory.learners.network.torch_optimizer import TorchOptimizer
from gemtheory.losses import at_least_float32
from gemtheory.measuring.tasks import Task
from gemtheory.ranks import Ranks
from gemtheory.seeds import seed_globals
from gemtheory.study.objectives import Batch, Objective
from gemtheory.study.recipe import Recipe

Mean = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Goal:
    """What a step minimises. The networks' objectives are summed, so that each gets the gradient it would get alone."""

    objective: Objective
    task: Task
    recipe: Recipe
    ranks: Ranks
    uses_mean: bool = True
    class_weights: Tensor | None = None  # [R, classes]

    def totals(self, population: Population, parts: Sequence[Part], progress: Tensor) -> list[Callable[[], Tensor]]:
        """For each part of a batch, a function that runs it and gives its share of the batch's objective."""

        def total(part: Part, mean: Mean) -> Tensor:
            return self.of_examples(population, part, progress, mean).sum() * part.weight

        if self.recipe.micro_batches <= self.ranks.size:  # one part on each rank
            (part,) = parts
            return [partial(total, part, lambda values: self.ranks.sum(_share(part, values)))]
        weighs_examples = self.class_weights is not None or self.task.ignored is not None
        means = self._whole_batch_means(population, parts, progress) if self.uses_mean or weighs_examples else []
        return [partial(total, part, partial(_replay, iter(means))) for part in parts]

    def of_examples(self, population: Population, part: Part, progress: Tensor, mean: Mean) -> Tensor:
        """[R, B]. Clean and shifted inputs share one forward pass, and so one set of BatchNorm statistics."""
        inputs = part.inputs
        if part.shifted_inputs is not None:
            inputs = map_leaves(lambda *both: torch.cat(both, dim=1), inputs, part.shifted_inputs)
        with torch.autocast(population.device.type, torch.bfloat16, enabled=self.recipe.precision == "bfloat16"):
            outputs = population(inputs, part.keys)
        outputs = at_least_float32(outputs)
        clean, distorted = (outputs, None) if part.shifted_inputs is None else outputs.chunk(2, dim=1)
        smoothing, weights = self.recipe.label_smoothing, self.class_weights
        return self.objective(
            Batch(self.task, clean, part.targets, distorted, part.positions, progress, smoothing, mean, weights)
        )

    @torch.no_grad()
    def _whole_batch_means(self, population: Population, parts: Sequence[Part], progress: Tensor) -> list[Tensor]:
        """A first pass for what the objective averages: a squared mean does not add up over micro-batches."""
        state = population.state
        buffers = {name: state[name].clone() for name, _ in population.module.named_buffers()}
        shares: list[list[Tensor]] = [[] for _ in parts]
        for part, recorded in zip(parts, shares, strict=True):
            self.of_examples(population, part, progress, partial(_record, recorded, part))
        state = population.state
        for name, before in buffers.items():
            state[name].copy_(before)
        return [self.ranks.sum(torch.stack(of_call).sum(dim=0)) for of_call in zip(*shares, strict=True)]


class Step(ABC):
    """The forward and backward passes, which a card may replay as a graph, and then the optimiser's update."""

    optimizer: Any  # with `snapshot` and `restore`

    def __init__(self, goal: Goal, population: Population, graphed: bool) -> None:
        self.goal = goal
        self.graphs = Graphs(population.device, list(population.state.values())) if graphed else None

    @abstractmethod
    def take(self, parts: Sequence[Part], progress: Tensor, lr: Any) -> None: ...

    @abstractmethod
    def _passes(self, parts: Sequence[Part], progress: Tensor) -> Gradients:
        """Each weight's gradient, ready for the optimiser."""

    def _gradients(self, parts: Sequence[Part], progress: Tensor) -> Gradients:
        return self.graphs.run(self._passes, parts, progress) if self.graphs else self._passes(parts, progress)


class PlainStep(Step):
    def __init__(self, goal: Goal, population: Plain, may_fuse: bool, graphed: bool) -> None:
        super().__init__(goal, population, graphed)
        self.population, recipe = population, goal.recipe
        self.weights = dict(population.module.named_parameters())
        is_ordinary = all(weight.is_contiguous() and weight.is_floating_point() for weight in self.weights.values())
        options = {"fused": True} if may_fuse and is_ordinary and recipe.optimizer in ("adam", "adamw") else {}
        self.optimizer = TorchOptimizer(recipe, population.module, self.weights, **options)

    def take(self, parts: Sequence[Part], progress: Tensor, lr: Any) -> None:
        self.optimizer.step(partial(self._replay if self.graphs else self._backward, parts, progress), lr)

    def _backward(self, parts: Sequence[Part], progress: Tensor) -> Tensor:
        recipe, weights = self.goal.recipe, self.weights.values()
        value = self.population.backward(self.goal.totals(self.population, parts, progress))
        if isinstance(recipe.optimizer, str):  # Adam takes no sparse gradients
            for weight in weights:
                if weight.grad is not None and weight.grad.is_sparse:
                    weight.grad = weight.grad.to_dense()
        if recipe.clip_norm:
            nn.utils.clip_grad_norm_(weights, recipe.clip_norm)
        return value

    def _replay(self, parts: Sequence[Part], progress: Tensor) -> None:
        # A capture may not seed the card's generator, but a replay starts from wherever that stands.
        seed_globals(parts[0].keys.host[0])
        unseeded = [part._replace(keys=None) for part in parts]  # type: ignore[arg-type]
        for weight, gradient in zip(self.weights.values(), self._gradients(unseeded, progress), strict=True):
            weight.grad = gradient

    def _passes(self, parts: Sequence[Part], progress: Tensor) -> Gradients:
        for weight in self.weights.values():
            weight.grad = None
        self._backward(parts, progress)
        return [weight.grad for weight in self.weights.values()]


class StackedStep(Step):
    """With SGD, Adam or AdamW."""

    def __init__(self, goal: Goal, population: Stacked, graphed: bool) -> None:
        super().__init__(goal, population, graphed)
        self.population, self.optimizer = population, StackOptimizer(goal.recipe, population)

    def take(self, parts: Sequence[Part], progress: Tensor, lr: Any) -> None:
        self.optimizer.step(self._gradients(parts, progress), lr)

    def _passes(self, parts: Sequence[Part], progress: Tensor) -> Gradients:
        return self.optimizer.prepared(self.population.gradients(self.goal.totals(self.population, parts, progress)))


class StackedTorchStep(Step):
    """With another of torch's optimisers that acts element by element."""

    def __init__(self, goal: Goal, population: Stacked, graphed: bool) -> None:
        super().__init__(goal, population, graphed)
        self.population = population
        self.optimizer = TorchOptimizer(goal.recipe, population.module, population.trained)

    def take(self, parts: Sequence[Part], progress: Tensor, lr: Any) -> None:
        self.optimizer.step(partial(self._set_gradients, parts, progress), lr)

    def _set_gradients(self, parts: Sequence[Part], progress: Tensor) -> None:
        for weight, gradient in zip(self.population.trained.values(), self._gradients(parts, progress), strict=True):
            weight.grad = gradient

    def _passes(self, parts: Sequence[Part], progress: Tensor) -> Gradients:
        gradients = self.population.gradients(self.goal.totals(self.population, parts, progress))
        present = clipped(gradients, self.goal.recipe.clip_norm)
        return [present[index].contiguous() if index in present else None for index in range(len(gradients))]


def class_weights_of(recipe: Recipe, task: Task, targets: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """[R, classes], for the runs whose D is `rows` of `targets`. "balanced" is n / (classes × the class's count)."""
    if recipe.class_weights is None:
        return None
    if recipe.class_weights != "balanced":
        return np.tile(np.array(recipe.class_weights), (len(rows), 1))
    classes = np.asarray(task.class_indices(targets))
    counts = np.stack([np.bincount(classes[own], minlength=task.class_count) for own in rows])
    return rows.shape[1] / (task.class_count * counts.clip(min=1))


def _share(part: Part, values: Tensor) -> Tensor:
    return values.detach().sum(dim=1, keepdim=True) * part.weight


def _record(recorded: list[Tensor], part: Part, values: Tensor) -> Tensor:
    recorded.append(_share(part, values))
    return values.mean(dim=1, keepdim=True)


def _replay(means: Iterator[Tensor], values: Tensor) -> Tensor:
    mean = next(means, None)
    if mean is None:
        raise InputError("with micro_batches, an objective must call batch.mean equally often at every step")
    return mean
