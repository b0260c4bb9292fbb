"""Fitted models on one sample: fixed weights, evaluation mode, the plain loss and no augmentation."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.loading import Loader, shifted
from gemtheory.data.nested import leaves, map_leaves
from gemtheory.data.run_group import RunGroup
from gemtheory.data.transforms import crop_and_flip, training_transform
from gemtheory.measuring.metrics import Scorer
from gemtheory.measuring.tasks import Task
from gemtheory.seeds import Keys, Purpose, derive, stream

AFTER_TRAINING = 2**40  # in place of an epoch, in the keys of random streams


class Predictor(Protocol):
    """The models of a group of R runs, as they now stand."""

    measuring_batch: int  # the number of examples to give `predict` at a time

    def evaluating(self) -> AbstractContextManager[None]:
        """A block in which `predict` may be called. Training goes on afterwards as if it had not been."""

    def predict(self, inputs: Any, keys: Keys) -> Tensor:
        """Outputs [R, B, …] for inputs [R, B, …], or [1, B, …] that all share. `keys` seed what stays random."""


class Scored(NamedTuple):
    """For each run and example, [R, size]."""

    losses: np.ndarray
    correct: np.ndarray
    others: np.ndarray  # [scorers, R, size]
    outputs: Tensor  # [R, size, …], or with no examples if they were not asked for


class Scoring:
    def __init__(self, predictor: Predictor, task: Task, runs: RunGroup) -> None:
        self.predictor, self.task, self.runs = predictor, task, runs
        self.keys = derive(runs.keys(Purpose.MODEL_NOISE), AFTER_TRAINING)
        draws = np.zeros(len(runs), int) if runs.sampler.design.shared_test else runs.members[:, 0]
        self.shift_keys = stream(runs.root_seed, Purpose.SHIFT, draws)

    @torch.no_grad()
    def score(
        self,
        loader: Loader,
        scorers: Sequence[Scorer] = (),
        shift: Any = None,
        mirrored: bool = False,
        augmented: bool = False,
        keep_outputs: bool = False,
    ) -> Scored:
        """Each example's loss, correctness and value under each of `scorers`."""
        task, targets = self.task, self.targets(loader, mirrored)
        scores = torch.zeros(2 + len(scorers), *targets.shape[:2], dtype=task.dtype, device=loader.device)
        kept = scores.new_zeros(len(targets), targets.shape[1] if keep_outputs else 0, *task.output_shape)
        with self.predictor.evaluating():
            for part, outputs in self._parts(loader, shift, mirrored, augmented):
                if keep_outputs:
                    kept[:, part] = outputs
                scores[0, :, part] = task.losses(outputs, targets[:, part])
                if task.has_accuracy:
                    scores[1, :, part] = task.correct(outputs, targets[:, part])
                for index, scorer in enumerate(scorers, 2):
                    scores[index, :, part] = scorer(outputs, targets[:, part], part)
        # Each rank filled its own columns, so nothing is padded or counted twice.
        values = self.runs.ranks.sum(scores).cpu().numpy()
        return Scored(values[0], values[1], values[2:], self.runs.ranks.sum(kept) if keep_outputs else kept)

    @torch.no_grad()
    def outputs_on(self, probes: Any) -> Tensor:
        """[R, probes, …], for inputs that are no part of the data."""
        loader, step, outputs = self.runs.test, self.predictor.measuring_batch, []
        with self.predictor.evaluating():
            for start in range(0, len(leaves(probes)[0]), step):
                raw = map_leaves(lambda part, start=start: loader.to_device(part[None, start : start + step]), probes)
                outputs.append(self.predictor.predict(loader.model_inputs(raw), self._on_both(self.keys)))
        return torch.cat(outputs, dim=1)

    def targets(self, loader: Loader, mirrored: bool = False) -> Tensor:
        """[R, size, …]."""
        targets = next(loader.targets(_rows(loader, mirrored), [slice(None)]))
        return targets.expand(len(self.runs), *targets.shape[1:])

    def _parts(self, loader: Loader, shift: Any, mirrored: bool, augmented: bool) -> Iterator[tuple[slice, Tensor]]:
        """This rank's share of the sample, a batch at a time, with the outputs on it."""
        rows, step, ranks = _rows(loader, mirrored), self.predictor.measuring_batch, self.runs.ranks
        parts = [slice(start, start + step) for start in range(0, rows.shape[1], step)][ranks.rank :: ranks.size]
        if augmented and loader.form.images:
            batches = self._augmented(loader, parts)
        else:
            batches = loader.raw_inputs(rows, None, parts, loader.measuring_transform)
        for part, raw in zip(parts, batches, strict=True):
            if shift is not None:
                raw = shifted(shift, raw, derive(self.shift_keys[: len(rows)], part.start))
            yield part, self.predictor.predict(loader.model_inputs(raw), self._on_both(derive(self.keys, part.start)))

    def _augmented(self, loader: Loader, parts: Sequence[slice]) -> Iterator[Tensor]:
        """Each run's images under one more random augmentation, from a stream that no epoch uses."""
        assert loader.form.images
        chosen, rows = loader.form.augmentation, loader.rows
        bits = derive(self.runs.keys(Purpose.AUGMENTATION)[:, None], AFTER_TRAINING, np.arange(rows.shape[1]))
        noise, transform = (bits >> np.uint64(1)).view(np.int64), training_transform(chosen, loader.form.images)
        for part, raw in zip(parts, loader.raw_inputs(rows, noise, parts, transform), strict=True):
            if transform is None:
                own_noise = loader.to_device(noise[:, part].flatten())
                raw = crop_and_flip(raw.flatten(0, 1), own_noise, chosen).unflatten(0, raw.shape[:2])
            yield raw

    def _on_both(self, keys: np.ndarray) -> Keys:
        return Keys(keys, self.runs.test.to_device(keys.view(np.int64)))


def _rows(loader: Loader, mirrored: bool) -> np.ndarray:
    rows = loader.rows[:1] if loader.same_for_all else loader.rows
    return rows ^ 1 if mirrored else rows
