"""Ω(D,θ̂) and Ω(T,θ̂): fixed weights, evaluation mode, the plain loss and no augmentation, the same on both sets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from gemtheory.data.transforms import measuring_transform
from gemtheory.runs import SCORES, TRAIN_LOSSES_KEPT, mean_and_spread
from gemtheory.seeds import Purpose, derive, stream
from gemtheory.training.groups import grouped_test_set
from gemtheory.training.job import Job
from gemtheory.training.population import Keys, Population
from gemtheory.training.ranks import Ranks
from gemtheory.training.reader import Reader, shifted

Arrays = dict[str, np.ndarray]


class Scored(NamedTuple):
    """Each example's loss and correctness, [R, size]."""

    losses: np.ndarray
    correct: np.ndarray


class Measurer:
    def __init__(
        self, job: Job, members: np.ndarray, population: Population, train: Reader, test: Reader, ranks: Ranks
    ) -> None:
        self.job, self.population, self.train, self.test, self.ranks = job, population, train, test, ranks
        self.transform = measuring_transform(job.recipe.augmentation)
        self.keys = derive(job.keys(members, Purpose.MODEL_NOISE), 2**40)  # for models that stay random in evaluation
        shared = job.sampler.design.shared_test
        self.shift_keys = stream(job.root_seed, Purpose.SHIFT, members[:, 0] * (not shared))

    def score(self, reader: Reader, shift: Any = None, mirrored: bool = False) -> Scored:
        rows = (reader.rows[:1] if reader.same_for_all else reader.rows) ^ mirrored
        size, step, task = rows.shape[1], self.job.execution.measuring_batch, self.job.task
        parts = [slice(start, start + step) for start in range(0, size, step)][self.ranks.rank :: self.ranks.size]
        scores = torch.zeros(2, self.population.size, size, dtype=task.dtype, device=reader.device)
        targets = next(reader.gather("targets", rows, [slice(None)]))
        targets = targets.expand(self.population.size, *targets.shape[1:])
        with self._evaluating():
            for part, raw in zip(parts, reader.read(rows, None, parts, self.transform), strict=True):
                if shift is not None:
                    raw = shifted(shift, raw, derive(self.shift_keys[: len(raw)], part.start))
                keys = derive(self.keys, part.start)
                outputs = self.population(reader.model_inputs(raw), self._both(keys))
                scores[0, :, part] = task.losses(outputs, targets[:, part])
                if task.has_accuracy:
                    scores[1, :, part] = task.correct(outputs, targets[:, part])
        # Each rank filled its own columns, so nothing is padded or counted twice.
        return Scored(*self.ranks.sum(scores).cpu().numpy())

    def summary(self, train: Scored, test: Scored) -> Arrays:
        """What curves and shifts keep of a measurement."""
        summary = {"scores": np.stack(list(_score_columns(train, test).values()), axis=1)}
        return summary | (grouped_test_set(*test) if self.job.sampler.design.shared_test else {})

    def final(self, train: Scored, test: Scored) -> tuple[Arrays, Arrays]:
        """The columns and arrays of finished runs."""
        job, state = self.job, self.population.state
        columns = _score_columns(train, test)
        norms = [state[name].detach().reshape(self.population.size, -1).norm(dim=1) for name in self.population.trained]
        arrays = {"test_losses": test.losses, "train_losses": train.losses[:, :TRAIN_LOSSES_KEPT]}
        arrays["features"] = torch.stack(norms, dim=1).float().cpu().numpy()
        # Broken weights that the loss happens not to show still count as divergence.
        columns["train_loss"] = np.where(np.isnan(arrays["features"]).any(axis=1), np.nan, columns["train_loss"])
        if job.task.has_accuracy:
            arrays["test_correct"] = (
                test.correct > 0
                if len(job.task.output_shape) == 1 and job.task.loss != "binary_cross_entropy"
                else test.correct
            )
        else:
            del columns["train_accuracy"], columns["test_accuracy"]
        if job.sampler.symmetric:
            with np.errstate(all="ignore"):
                change = train.losses.astype(float) - self.score(self.train, mirrored=True).losses
                columns["train_variance_floor"] = (change**2).sum(axis=1) / (2 * change.shape[1]) ** 2
        arrays |= stacked("shift", [self.summary(train, self.score(self.test, s)) for s in job.test_shifts.values()])
        if job.probes is not None:
            with self._evaluating():
                chunks = self.test.to_device(job.probes).split(job.execution.measuring_batch)
                outputs = [
                    self.population(self.test.model_inputs(chunk[None]), self._both(self.keys)) for chunk in chunks
                ]
            arrays["probe_outputs"] = torch.cat(outputs, dim=1).cpu().numpy()
        if job.keep_weights:
            arrays |= {f"weights.{name}": value.detach().cpu().numpy() for name, value in state.items()}
        return columns, arrays

    def share_buffers(self) -> None:
        """Each rank has its own BatchNorm statistics; as under DDP's default, the first rank's count."""
        for name, value in self.population.state.items() if self.ranks.size > 1 else ():
            if name not in self.population.trained:
                self.ranks.copy_first(value)

    def _both(self, keys: np.ndarray) -> Keys:
        return Keys(keys, self.test.to_device(keys.view(np.int64)))

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self.population.module.eval()
        with torch.no_grad():
            yield
        self.population.module.train()


def _score_columns(train: Scored, test: Scored) -> Arrays:
    """One number for each member, in the order of SCORES."""
    named = {}
    for name, scored in (("train", train), ("test", test)):
        named[f"{name}_loss"], named[f"{name}_loss_spread"] = mean_and_spread(scored.losses).T
        named[f"{name}_accuracy"] = scored.correct.mean(axis=1, dtype=float)
    return {name: named[name] for name in SCORES}


def stacked(kind: str, summaries: list[Arrays]) -> Arrays:
    """Arrays [R, epochs or shifts, …]."""
    return {f"{kind}_{name}": np.stack([one[name] for one in summaries], axis=1) for name in (summaries or [{}])[0]}
