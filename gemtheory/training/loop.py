"""The training loop."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gemtheory.seeds import Purpose, seed_globals
from gemtheory.training.compiled import CompiledStep
from gemtheory.training.feed import Feed
from gemtheory.training.job import Job
from gemtheory.training.measurement import Arrays, Measurer, Scored, stacked
from gemtheory.training.population import Population, Replicated, Single, Stacked
from gemtheory.training.ranks import ALONE, Ranks
from gemtheory.training.reader import Reader
from gemtheory.training.step import Step


class Training:
    """The networks of `members`, whose rows are (draw, seed, order), from their initial weights to their results."""

    def __init__(self, job: Job, members: np.ndarray, device: torch.device, ranks: Ranks = ALONE) -> None:
        job = replace(job, task=job.task.on(device))
        self.job, self.members, self.device, self.started = job, members, device, time.perf_counter()
        draws = {draw: job.sampler.draw(job.root_seed, draw) for draw in np.unique(members[:, 0]).tolist()}
        train, test = (Reader(job, samples, device) for samples in zip(*(draws[d] for d in members[:, 0]), strict=True))
        self.population = _population(job, members, device, ranks)
        self.feed = Feed(job, members, train, ranks)
        self.step = (CompiledStep if job.execution.compiled else Step)(job, self.population, ranks)
        self.measurer = Measurer(job, members, self.population, train, test, ranks)
        self.steps_done = 0
        self.curve: list[Arrays] = []

    def steps(self) -> Iterator[float]:
        """Train, and yield the share done after each step. At every yield `snapshot` is enough to go on from."""
        recipe, per_epoch = self.job.recipe, len(self.feed.steps)
        self.population.module.train()
        for epoch in range(self.steps_done // per_epoch, recipe.epochs):
            first = self.steps_done % per_epoch
            if first == 0 and epoch in self.job.curve_epochs:
                self.curve.append(self.measurer.summary(*self._scores()))
            progress = torch.full((), epoch / recipe.epochs, device=self.device)
            for index, parts in enumerate(self.feed.epoch(epoch, first), first):
                self.step.take(parts, progress, recipe.learning_rate(epoch, index / per_epoch))
                self.steps_done += 1
                yield self.steps_done / (per_epoch * recipe.epochs)

    def results(self) -> tuple[Arrays, Arrays]:
        """Columns [R] and arrays [R, …], once `steps` is exhausted."""
        scores = self._scores()
        columns, arrays = self.measurer.final(*scores)
        if self.job.curve_epochs:
            arrays |= stacked("curve", [*self.curve, self.measurer.summary(*scores)])
        columns |= dict(zip(("draw", "seed", "order"), self.members.T, strict=True))
        columns["seconds"] = np.full(len(self.members), (time.perf_counter() - self.started) / len(self.members))
        return columns, arrays

    def snapshot(self) -> Arrays:
        saved = {name: value.detach().cpu().numpy() for name, value in self._tensors().items()}
        progress = np.array([self.steps_done, time.perf_counter() - self.started])
        return saved | stacked("curve", self.curve) | {"progress": progress}

    def restore(self, saved: Arrays) -> None:
        for name, value in self._tensors().items():
            value.detach().copy_(torch.from_numpy(saved[name]))
        self.steps_done, self.started = int(saved["progress"][0]), self.started - saved["progress"][1]
        curves = {name.removeprefix("curve_"): value for name, value in saved.items() if name.startswith("curve_")}
        measured = curves["scores"].shape[1] if curves else 0
        self.curve = [{name: value[:, index] for name, value in curves.items()} for index in range(measured)]

    def _tensors(self) -> dict[str, Tensor]:
        owners = {"weights": self.population.state, "optimizer": self.step.optimizer.state}
        return {f"{owner}.{name}": value for owner, state in owners.items() for name, value in state.items()}

    def _scores(self) -> list[Scored]:
        self.measurer.share_buffers()
        return [self.measurer.score(reader) for reader in (self.measurer.train, self.measurer.test)]


def _population(job: Job, members: np.ndarray, device: torch.device, ranks: Ranks) -> Population:
    modules = []
    for key in job.keys(members, Purpose.INITIALISATION):
        seed_globals(key)
        modules.append(job.new_module())
    if job.execution.stacked:
        return Stacked(modules, device)
    (module,) = modules
    kind = Replicated if ranks.size > 1 else Single
    return kind(module, device, job.execution.channels_last, job.recipe.precision == "bfloat16")
