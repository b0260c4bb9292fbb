"""The kernel back end: each network takes many steps in compiled code before the next takes its turn."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.nested import leaves, map_leaves
from gemtheory.data.run_group import RunGroup
from gemtheory.learners.network.denormals import flushing_denormals
from gemtheory.learners.network.feed import Feed
from gemtheory.learners.network.initial_weights import Initialiser
from gemtheory.learners.network.kernel.batches import Arguments, Batches
from gemtheory.learners.network.kernel.network import EVALUATION_BATCH, KernelFailed, TracedNetwork
from gemtheory.learners.network.kernel.optimizer import rates_of
from gemtheory.learners.network.kernel.program import Program
from gemtheory.learners.network.kernel.trace import Rows
from gemtheory.learners.network.loop import Setup, Training, goal_of
from gemtheory.learners.network.objective_checks import own_copy
from gemtheory.learners.network.population import Population
from gemtheory.seeds import Keys, Purpose, seed_globals

STRETCH_SECONDS = 0.25  # between chances to report progress, checkpoint or stop
STRETCH_EXAMPLES = 1 << 16  # that one network sees in one call. Their shuffled rows then stay in the cache
_TRACED: WeakKeyDictionary[Setup, tuple[TracedNetwork, Initialiser]] = WeakKeyDictionary()


def traced(setup: Setup, runs: RunGroup) -> tuple[TracedNetwork, Initialiser]:
    """All groups of an arm share them, so each process traces and compiles once. Any group's data serves."""
    if setup not in _TRACED:
        objective = own_copy(setup.objective)
        initialiser = Initialiser(setup.network.new_module, objective.adapt)
        seed_globals(0)
        module, goal = setup.network.new_module(objective.adapt), goal_of(setup, objective, runs)
        if goal.class_weights is not None:
            goal = replace(goal, class_weights=goal.class_weights[:1].clone())
        feed = Feed(runs, setup.network, setup.recipe, objective.shift)
        _TRACED[setup] = TracedNetwork(module, goal, Batches(feed)), initialiser
    return _TRACED[setup]


class Resident(Population):
    """Networks whose state lies as their kernels want it."""

    device = torch.device("cpu")

    def __init__(self, network: TracedNetwork, size: int) -> None:
        self.network, self.module, self.size = network, network.module, size
        self._scratches: dict[Program, Tensor] = {}
        self.memory = network.training.allocate(size)
        views = iter(network.training.views(self.memory))
        self._state = dict(zip(network.names, views, strict=False))
        self.moments = dict(zip(network.optimizer.moments, views, strict=False))
        self.class_weights = next(views, None)

    @property
    def state(self) -> dict[str, Tensor]:
        return self._state

    def scratch_for(self, program: Program) -> Tensor:
        if program not in self._scratches:
            self._scratches[program] = program.new_scratch()
        return self._scratches[program]

    def evaluating(self) -> AbstractContextManager[None]:
        return nullcontext()

    def __call__(self, inputs: Any, keys: Keys | None = None) -> Tensor:
        """In evaluation mode."""
        if map_leaves(lambda table: table.shape[2:], inputs) != self.network.input_shapes:
            raise KernelFailed("the examples differ in shape")
        program, (owners, count) = self.network.evaluation, leaves(inputs)[0].shape[:2]
        kinds = np.zeros(-(-count // EVALUATION_BATCH))
        rows = np.arange(len(kinds) * EVALUATION_BATCH) % count + count * np.arange(owners)[:, None]
        tables, task = [table.flatten(0, 1).contiguous() for table in leaves(inputs)], self.network.goal.task
        batches = [Rows(table, torch.from_numpy(rows)) for table in tables]
        with flushing_denormals():
            (outputs,) = program.run(self.memory, self.scratch_for(program), kinds, batches)
        return outputs.view(self.size, -1, *task.output_shape)[:, :count]


class KernelMoments:
    """What a checkpoint keeps of the optimiser."""

    def __init__(self, moments: Mapping[str, Tensor]) -> None:
        self.moments = moments

    def snapshot(self) -> dict[str, np.ndarray]:
        return {name: value.numpy() for name, value in self.moments.items()}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        for name, value in self.moments.items():
            value.copy_(torch.from_numpy(saved[name]))


class KernelTraining(Training):
    population: Resident

    def __init__(self, setup: Setup, runs: RunGroup) -> None:
        super().__init__(setup, runs)
        self.batches = Batches(self.feed)
        # A first guess, which each stretch corrects. Where a stretch ends changes no result.
        self.seconds_per_step = len(runs) * setup.execution.step_seconds

    def _new_population(self) -> Population:
        network, initialiser = traced(self.setup, self.runs)
        population = Resident(network, len(self.runs))
        initialiser.fill(population.state, self.runs.keys(Purpose.INITIALISATION))
        if population.class_weights is not None:
            weights = goal_of(self.setup, self.objective, self.runs).class_weights
            assert weights is not None
            population.class_weights.copy_(weights[:, None])
        return population

    @cached_property
    def optimizer(self) -> KernelMoments:
        return KernelMoments(self.population.moments)

    def _python_state(self) -> str:
        return ""  # no Python of the user's model or objective runs while a kernel trains

    def _take_steps(self, until_epoch: int) -> Iterator[int]:
        per_epoch, n = len(self.feed.steps), self.runs.train.rows.shape[1]
        epoch, first = divmod(self.steps_done, per_epoch)
        if not self.batches.are_rows:
            for step, arguments in enumerate(self.batches.prepared(epoch, first), self.steps_done):
                self._run(range(step, step + 1), arguments.of, len(self.runs))
                yield 1
            return
        count = max(int(STRETCH_SECONDS / self.seconds_per_step), 1)
        if count >= per_epoch - first:  # whole epochs, so that none is shuffled twice
            epochs = min((first + count) // per_epoch, max(STRETCH_EXAMPLES // n, 1), until_epoch - epoch)
            count = epochs * per_epoch - first
        steps, started = range(self.steps_done, self.steps_done + count), time.perf_counter()
        self._run(steps, partial(self.batches.rows, steps), STRETCH_EXAMPLES // (n * -(-count // per_epoch)))
        self.seconds_per_step = (time.perf_counter() - started) / count
        yield count

    def _run(self, steps: range, arguments_of: Callable[[slice], Arguments], at_once: int) -> None:
        """Every network that has not stopped takes these steps, `at_once` or fewer in one call."""
        recipe, per_epoch, population = self.setup.recipe, len(self.feed.steps), self.population
        epochs, indices = np.divmod(np.arange(steps.start, steps.stop), per_epoch)
        progress = torch.from_numpy(epochs / recipe.epochs).to(torch.get_default_dtype())
        rates = torch.from_numpy(rates_of(recipe, steps, per_epoch)).to(self.setup.network.task.dtype)
        program, kinds = population.network.training, self.batches.kinds[indices]
        scratch, size = population.scratch_for(program), max(at_once, 1)
        with flushing_denormals():
            for start in range(0, population.size, size):
                members = slice(start, start + size)
                arguments = [*arguments_of(members).flat(), progress[None], rates[None]]
                unfinished = np.flatnonzero(~self.stopping.stopped[members])
                try:
                    program.run(population.memory[members], scratch, kinds, arguments, unfinished)
                except ValueError as error:  # as when a dataset's examples differ in shape
                    raise KernelFailed(str(error)) from error
