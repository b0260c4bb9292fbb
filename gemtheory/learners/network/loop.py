"""The training loop."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gemtheory.data.run_group import RunGroup
from gemtheory.learners.network.abreast import Abreast
from gemtheory.learners.network.denormals import flushing_denormals
from gemtheory.learners.network.early_stopping import EarlyStopping
from gemtheory.learners.network.execution import Execution
from gemtheory.learners.network.feed import Feed
from gemtheory.learners.network.initial_weights import Initialiser
from gemtheory.learners.network.model import Network
from gemtheory.learners.network.objective_checks import ObjectiveTraits, own_copy
from gemtheory.learners.network.plain import Plain, Replicated
from gemtheory.learners.network.population import Population
from gemtheory.learners.network.python_state import python_state
from gemtheory.learners.network.stacked import CannotStack, Stacked
from gemtheory.learners.network.step import Goal, PlainStep, StackedStep, StackedTorchStep, Step, class_weights_of
from gemtheory.learners.protocol import Arrays, Fit, Watcher
from gemtheory.seeds import Keys, Purpose, seed_globals
from gemtheory.study.objectives import Objective
from gemtheory.study.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Setup:
    """All that the loop is told."""

    network: Network
    recipe: Recipe
    objective: Objective
    traits: ObjectiveTraits
    execution: Execution
    measuring_batch: int


class Training(Fit):
    def __init__(self, setup: Setup, runs: RunGroup) -> None:
        self.setup, self.runs, self.measuring_batch = setup, runs, setup.measuring_batch
        self.objective = own_copy(setup.objective)
        self.population = self._new_population()
        self.feed = Feed(runs, setup.network, setup.recipe, self.objective.shift)
        self.stopping = EarlyStopping(setup.recipe.early_stopping, self.population)
        self.steps_done = 0
        self.initial_python_state = self._python_state()

    def _new_population(self) -> Population:
        setup, device, keys = self.setup, self.runs.device, self.runs.keys(Purpose.INITIALISATION)
        if setup.execution.stacked:
            initialiser = Initialiser(setup.network.new_module, self.objective.adapt)
            if setup.execution.abreast:
                return Abreast(initialiser.first, initialiser.stacked(keys), device, setup.execution.channels_last)
            return Stacked(initialiser.first, initialiser.stacked(keys), device)
        (key,) = keys
        seed_globals(key)
        module, kind = setup.network.new_module(self.objective.adapt), Replicated if self.runs.ranks.size > 1 else Plain
        return kind(module, device, setup.execution.channels_last, setup.recipe.precision == "bfloat16")

    @cached_property
    def step(self) -> Step:
        setup, population, goal = self.setup, self.population, goal_of(self.setup, self.objective, self.runs)
        graphed = setup.execution.graphed
        if isinstance(population, Plain):
            return PlainStep(goal, population, setup.execution.only_tensors, graphed)
        assert isinstance(population, Stacked)
        return (StackedStep if isinstance(setup.recipe.optimizer, str) else StackedTorchStep)(goal, population, graphed)

    @cached_property
    def optimizer(self) -> Any:
        """With `snapshot` and `restore`."""
        return self.step.optimizer

    def train(self, watcher: Watcher) -> None:
        # Not with several threads, as those that torch starts would keep the setting.
        may_flush = self.setup.execution.only_tensors and torch.get_num_threads() == 1
        with flushing_denormals() if may_flush else nullcontext():
            for share in self.steps(watcher):
                watcher.progress(share)
        if self.setup.execution.stacked and self._python_state() != self.initial_python_state:
            raise CannotStack("the model or the objective changed Python state that the stack shared")

    def steps(self, watcher: Watcher | None) -> Iterator[float]:
        """Train, and yield the share done after each step or stretch of steps. A `snapshot` can be taken there."""
        recipe, per_epoch = self.setup.recipe, len(self.feed.steps)
        while self.steps_done < per_epoch * recipe.epochs:
            epoch, first = divmod(self.steps_done, per_epoch)
            if first == 0 and self.stopping.ends_after(epoch, watcher):
                return
            if first == 0 and watcher is not None:
                watcher.after_epochs(epoch)
            for count in self._take_steps(self._next_measurement(epoch, watcher)):
                self.steps_done += count
                yield self.steps_done / (per_epoch * recipe.epochs)
        self.stopping.finish(recipe.epochs, watcher)

    def _take_steps(self, until_epoch: int) -> Iterator[int]:
        """Go on, at most until so many epochs are complete. Each yield is the number of steps since the last."""
        recipe, per_epoch = self.setup.recipe, len(self.feed.steps)
        epoch, first = divmod(self.steps_done, per_epoch)
        progress = torch.full((), epoch / recipe.epochs, device=self.runs.device)
        for index, parts in enumerate(self.feed.epoch(epoch, first), first):
            self.step.take(parts, progress, recipe.learning_rate(epoch, index / per_epoch))
            yield 1

    def _next_measurement(self, epoch: int, watcher: Watcher | None) -> int:
        """The number of complete epochs at which the networks are next looked at."""
        if self.setup.recipe.early_stopping:
            return epoch + 1
        later = (count for count in (watcher.curve_epochs if watcher else ()) if count > epoch)
        return min(later, default=self.setup.recipe.epochs)

    def evaluating(self) -> AbstractContextManager[None]:
        if self.runs.ranks.size > 1:  # each rank has its own BatchNorm statistics; as under DDP, the first's count
            for buffer in self.population.module.buffers():
                self.runs.ranks.copy_first(buffer)
        return self.population.evaluating()

    def predict(self, inputs: Any, keys: Keys) -> Tensor:
        return self.population(inputs, keys)

    def weights(self) -> Arrays:
        return self.population.weights()

    def load(self, weights: Arrays) -> nn.Module:
        self.population.load(weights)
        module = self.setup.network.new_module(self.objective.adapt)
        Plain(module, torch.device("cpu")).load({name: values[:1] for name, values in weights.items()})
        return module.eval()

    def details(self) -> Arrays:
        return {"features": self.population.weight_norms()} | self.stopping.details()

    def snapshot(self) -> Arrays | None:
        optimizer = self.optimizer.snapshot()
        if optimizer is None or self._python_state() != self.initial_python_state:
            return None
        parts = {"weights": self.weights(), "optimizer": optimizer, "stopping": self.stopping.snapshot()}
        saved = {f"{owner}.{name}": value for owner, part in parts.items() for name, value in part.items()}
        return saved | {"steps_done": np.array(self.steps_done), "optimizer": np.array(self._optimizer_kind)}

    def restore(self, saved: Arrays) -> bool:
        def part(owner: str) -> Arrays:
            return {name.partition(".")[2]: value for name, value in saved.items() if name.startswith(f"{owner}.")}

        if str(saved.get("optimizer")) != self._optimizer_kind or not self.population.fits(part("weights")):
            return False
        self.population.load(part("weights"))
        self.optimizer.restore(part("optimizer"))
        self.stopping.restore(part("stopping"))
        self.steps_done = int(saved["steps_done"])
        return True

    @property
    def _optimizer_kind(self) -> str:
        return type(self.optimizer).__name__

    def _python_state(self) -> str:
        return python_state(self.population.module, self.objective)


def goal_of(setup: Setup, objective: Objective, runs: RunGroup) -> Goal:
    """`objective` is these runs' own copy of the setup's."""
    task = setup.network.task.on(runs.device)
    weights = class_weights_of(setup.recipe, task, runs.train.encoded_targets, runs.train.rows)
    on_device = None if weights is None else runs.train.to_device(weights).to(task.dtype)
    return Goal(objective, task, setup.recipe, runs.ranks, setup.traits.uses_mean, on_device)
