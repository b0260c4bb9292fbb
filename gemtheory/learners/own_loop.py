"""A user's own training loop as a learner."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gemtheory.data.loading import InputFormat
from gemtheory.data.nested import is_nested, map_leaves
from gemtheory.data.run_group import RunGroup
from gemtheory.data.sample_dataset import SampleDataset, as_given
from gemtheory.errors import InputError
from gemtheory.learners.network.early_stopping import EarlyStopping
from gemtheory.learners.network.execution import Workload, is_multithreaded, measuring_batch
from gemtheory.learners.network.feed import Feed
from gemtheory.learners.network.model import Network, check_recipe, checked_network
from gemtheory.learners.network.plain import Plain
from gemtheory.learners.network.population import state_of
from gemtheory.learners.problem import Problem
from gemtheory.learners.protocol import Arrays, Fit, Learner, Needs, Watcher
from gemtheory.measuring.tasks import Task
from gemtheory.seeds import Keys, Purpose, preserved_globals, seed_globals
from gemtheory.study.method import Arm
from gemtheory.study.recipe import Recipe
from gemtheory.usercode.descriptions import describe

WHOLE_EPOCH_BYTES = 8 << 20
OTHER_MODULE = "returned."  # before the names of weights that the study's model could not take back


class Run:
    """What your own loop, `fit(model, run)`, is given beside the model. The runner makes it, with its `watcher`.

    Attributes
    ----------
    device
        Where the model and the batches are.
    seed
        A number below 2³¹ that differs between runs and is the same for every arm. The global generators of torch,
        NumPy and `random` are seeded already.
    recipe
        The study's recipe with this arm's changes. `epochs()` follows its epochs, batch size, augmentation and early
        stopping; the rest, such as `lr`, is for your loop to use or not.
    train, validation
        The draw's samples as torch Datasets of pairs (input, target), without augmentation. `validation` is None if
        the source has none.
    """

    def __init__(self, fit: "OwnLoopFit", watcher: Watcher) -> None:
        self._fit, self._watcher = fit, watcher
        self.device: torch.device = fit.runs.device
        self.seed: int = fit.runs.seeds()[0]
        self.recipe: Recipe = fit.learner.recipe

    @cached_property
    def train(self) -> SampleDataset:
        return SampleDataset(self._fit.runs.train)

    @cached_property
    def validation(self) -> SampleDataset | None:
        return SampleDataset(self._fit.runs.validation) if self._fit.runs.validation else None

    def epochs(self) -> Iterator["Batches"]:
        """Each epoch's batches: pairs (inputs, targets), the same and in the same order as the other arms get.

        Between epochs, curves are measured and a request to stop is honoured.
        """
        fit, watcher = self._fit, self._watcher
        stopping = fit.stopping = EarlyStopping(self.recipe.early_stopping, fit.population)
        for epoch in range(self.recipe.epochs):
            watcher.progress(epoch / self.recipe.epochs)
            if stopping.ends_after(epoch, watcher):
                return
            watcher.after_epochs(epoch)
            yield Batches(fit, epoch)
        stopping.finish(self.recipe.epochs, watcher)


class Batches:
    """One epoch's pairs (inputs, targets). `len` gives their number."""

    def __init__(self, fit: "OwnLoopFit", epoch: int) -> None:
        self._fit, self._epoch = fit, epoch

    def __len__(self) -> int:
        return len(self._fit.feed.steps)

    def __iter__(self) -> Iterator[tuple[Any, Tensor]]:
        return self._cut_from_whole() if self._fit.gathers_whole_epochs else self._fed()

    def _cut_from_whole(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The same batches, with less work for each."""
        feed, loader = self._fit.feed, self._fit.runs.train
        rows = feed.shuffled(np.array([self._epoch]))[1][:, 0]
        inputs = loader.model_inputs(next(loader.raw_inputs(rows, None, [slice(None)], None)))[0].numpy()
        targets = as_given(next(loader.targets(rows, [slice(None)]))[0], loader).numpy()
        for ((part, _),) in feed.steps:
            yield torch.from_numpy(inputs[part]), torch.from_numpy(targets[part])

    def _fed(self) -> Iterator[tuple[Any, Tensor]]:
        fit = self._fit
        for (part,) in fit.feed.epoch(self._epoch):
            if fit.learner.network.anatomy.random_forward:  # as our own loop does, so that dropout is paired too
                seed_globals(part.keys.host[0])
            yield map_leaves(lambda values: values[0], part.inputs), as_given(part.targets[0], fit.runs.train)


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnLoopLearner(Learner):
    function: Callable[..., Any]
    network: Network
    recipe: Recipe
    task: Task
    input_format: InputFormat
    needs: Needs
    definition: dict[str, Any]
    epochs: int | None = None
    batch_size: int | None = None
    random: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    changed_by_measuring: bool = False

    def start(self, runs: RunGroup) -> Fit:
        return OwnLoopFit(self, runs)


def own_loop_learner(arm: Arm, problem: Problem) -> Learner | None:
    function = arm.method.fit
    if function is None:
        return None
    try:
        inspect.signature(function).bind(None, None)
    except TypeError as error:
        raise InputError(f"fit is called as fit(model, run), but {error}") from None
    if inspect.isgeneratorfunction(function):
        raise InputError("fit must train the model and return; it may not yield")
    if problem.ranks > 1:
        raise InputError("your own loop cannot be spread over the processes of torchrun; run it without")
    network, recipe = checked_network(arm, problem), arm.recipe
    check_recipe(network, recipe, problem.sampler)
    anatomy, design = network.anatomy, problem.sampler.design
    work = Workload(anatomy, network.batch_edges(recipe, design.n or 0), 1, recipe.epochs, 1, design.test_size or 0)
    needs = Needs(
        "by your own loop",
        seconds=work.rough_seconds(1),  # were it the plainest loop
        memory_bytes=work.member_bytes,
        weight_bytes=anatomy.state_bytes,
        multithreaded=is_multithreaded(anatomy, work.batch_size, problem.device),
    )
    return OwnLoopLearner(
        function=function,
        network=network,
        recipe=recipe,
        task=network.task,
        input_format=network.input_format,
        needs=needs,
        definition=network.definition | {"recipe": describe(recipe), "fit": describe(function)},
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        random=network.random_sources(recipe, problem.sampler),
        notices=network.notices(),
        warnings=network.warnings(),
        changed_by_measuring=anatomy.changed_by_evaluation,
    )


class OwnLoopFit(Fit):
    def __init__(self, learner: OwnLoopLearner, runs: RunGroup) -> None:
        self.learner, self.runs, network = learner, runs, learner.network
        self.measuring_batch = measuring_batch(network.anatomy, learner.recipe.batch_size, 1, runs.device)
        seed_globals(runs.keys(Purpose.INITIALISATION)[0])
        self.population = Plain(network.new_module(), runs.device)
        self.feed = Feed(runs, network, replace(learner.recipe, micro_batches=1))
        self.stopping = EarlyStopping(None, self.population)
        self.is_the_studys_model = True
        is_plain = self.feed.only_gathers and not (
            is_nested(runs.train.examples.inputs) or network.anatomy.random_forward
        )
        is_small = runs.train.rows.size * network.anatomy.input_bytes <= WHOLE_EPOCH_BYTES
        self.gathers_whole_epochs = runs.device.type == "cpu" and is_plain and is_small

    def train(self, watcher: Watcher) -> None:
        model, initial = self.population.module, self.population.weight_norms()
        seed_globals(self.runs.keys(Purpose.MODEL_NOISE)[0])
        returned = self.learner.function(model, Run(self, watcher))
        if returned is not None and not isinstance(returned, nn.Module):
            raise InputError(f"fit must return nothing, or the module to measure, not a {type(returned).__name__}")
        final = model if returned is None else _unwrapped(returned)
        self.is_the_studys_model = _layout(final) == _layout(model)
        self.population = Plain(final, self.runs.device)  # a trainer may have moved it
        if final is model and self.learner.epochs and np.array_equal(initial, self.population.weight_norms()):
            warnings.warn("fit left the model's weights as they were; if it trained a copy, return that", stacklevel=1)

    def evaluating(self) -> AbstractContextManager[None]:
        return _undisturbed(self.population)

    def predict(self, inputs: Any, keys: Keys) -> Tensor:
        return self.population(inputs, keys)

    def weights(self) -> Arrays:
        prefix = "" if self.is_the_studys_model else OTHER_MODULE
        return {prefix + name: values for name, values in self.population.weights().items()}

    def load(self, weights: Arrays) -> nn.Module:
        self.population.load(weights)
        return self.population.module.eval()

    def details(self) -> Arrays:
        return {"features": self.population.weight_norms()} | self.stopping.details()


@contextmanager
def _undisturbed(population: Plain) -> Iterator[None]:
    """The user's loop may be inside an autocast block, and goes on drawing from the global generators."""
    with preserved_globals(), torch.autocast(population.device.type, enabled=False), population.evaluating():
        yield


def _unwrapped(module: nn.Module) -> nn.Module:
    return module.module if type(module) is torch.optim.swa_utils.AveragedModel else module


def _layout(module: nn.Module) -> list[Any]:
    return [*map(type, module.modules()), *((name, value.shape) for name, value in state_of(module).items())]
