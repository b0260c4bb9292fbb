"""What the arms of a study have in common, and a few examples to try a model on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gemtheory.data.examples import Examples
from gemtheory.data.loading import InputFormat, Loader
from gemtheory.data.nested import map_leaves
from gemtheory.data.sampling import Draw, Sample, Sampler
from gemtheory.measuring.task_inference import check_per_example
from gemtheory.measuring.tasks import Task
from gemtheory.sharing import shared

CPU = torch.device("cpu")
TRIAL_EXAMPLES = 5
TRIAL_DRAWS = 4  # of a generator, to see every class


@dataclass(frozen=True, eq=False)
class Problem:
    """What the arms of a study have in common.

    Attributes
    ----------
    sampler, loss, class_axis
        The opened data, and the study's settings of those names.
    runs, device, ranks
        The number of runs of each arm, where they train, and the processes that share each.
    width
        Of a stack, if the user chose it.
    """

    sampler: Sampler
    loss: Any
    class_axis: int | None
    runs: int
    device: torch.device
    width: int | None = None
    ranks: int = 1


@shared
def trial_draws(sampler: Sampler) -> list[Draw]:
    return [sampler.draw(0, draw) for draw in range(TRIAL_DRAWS if sampler.design.sampling == "fresh" else 1)]


def seen_targets(sampler: Sampler) -> np.ndarray:
    """Of a whole pool and test set, or of a few draws of a generator."""
    return _joined_targets(*(sample.examples for draw in trial_draws(sampler) for sample in draw))


@shared
def _joined_targets(*parts: Examples) -> np.ndarray:
    shape = parts[0].targets.shape[1:]
    return np.concatenate([part.targets.reshape(-1, *shape) for part in parts])


def trial_sample(sampler: Sampler) -> Sample:
    train = trial_draws(sampler)[0].train
    return Sample(train.examples, np.resize(train.rows[:TRIAL_EXAMPLES], TRIAL_EXAMPLES))


def trial_targets(sampler: Sampler) -> np.ndarray:
    sample = trial_sample(sampler)
    return sample.examples.targets[sample.rows]


def check_loss(task: Task, sampler: Sampler) -> None:
    """Refuse a user's loss that does not give each example a value of its own."""
    if callable(task.loss):
        check_per_example(task.loss, "the study's loss", task, task.encode(trial_targets(sampler)))


def trial_inputs(sampler: Sampler, form: InputFormat) -> tuple[Any, Any]:
    """A few inputs: raw [1, B, …], as a shift gets them, and [B, …], as the model does."""
    loader = Loader([trial_sample(sampler)], form, torch.as_tensor, CPU)
    raw = next(loader.raw_inputs(loader.rows, None, [slice(None)], loader.measuring_transform))
    return raw, map_leaves(lambda part: part[0].clone(), loader.model_inputs(raw))
