"""Whether an objective can be used, and whether networks can share it."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.loading import shifted
from gemtheory.errors import InputError, first_line
from gemtheory.learners.network.model import Network
from gemtheory.learners.network.python_state import host_generators, python_state
from gemtheory.measuring.task_inference import MODEL_ERRORS, trial_outputs
from gemtheory.measuring.tasks import Task
from gemtheory.seeds import seed_globals
from gemtheory.study.objectives import BY_NAME, Batch, Objective
from gemtheory.usercode.copies import independent_copy


@dataclass(frozen=True)
class ObjectiveTraits:
    obstacle: str | None = None  # why each network needs a copy of its own, and so the plain back end
    traceable: bool = True  # whether it makes the same tensor calls in every epoch
    uses_mean: bool = True


def is_built_in(objective: Objective) -> bool:
    return type(objective) in BY_NAME.values()


def examine_objective(
    objective: Objective, network: Network, epochs: int, raw: Any, targets: Tensor
) -> ObjectiveTraits:
    """`raw` [1, B, …] and `targets` [B, …] are a few examples. The objective itself is left as it was."""
    task = network.task
    if objective.needs_classes and task.loss != "cross_entropy":
        raise InputError("this objective needs classes and the cross-entropy loss")
    trial = _Trial(own_copy(objective), task, targets)
    before = python_state(None, trial.objective)
    if type(objective).adapt is not Objective.adapt:
        network.new_module(trial.objective.adapt)
    if objective.shift is not None:
        shifted(trial.objective.shift, raw, np.zeros(1, np.uint64))
    outputs, progress = trial_outputs(task, 2, len(targets)), torch.tensor(0.0)
    try:
        values = trial(outputs[:1].clone().requires_grad_(), progress)
    except InputError:
        raise
    except MODEL_ERRORS as error:
        raise InputError(f"the objective, called with one gt.Batch, failed on it: {first_line(error)}") from error
    if not isinstance(values, Tensor) or values.shape != (1, len(targets)):
        raise InputError("an objective must give one value for each network and example, [R, B]")

    obstacle, traceable = None, True
    if not is_built_in(objective):
        seed_globals(0)
        generators = host_generators()
        traceable = trial.is_tensor_code(outputs, None)
        every_epoch = (torch.tensor(epoch / epochs) for epoch in range(epochs))
        if not traceable and not all(trial.is_tensor_code(outputs, progress) for progress in every_epoch):
            obstacle = "the objective reads the values of tensors, or draws random numbers"
        if host_generators() != generators:
            obstacle = "the objective draws random numbers"
    if python_state(None, trial.objective) != before:
        obstacle = "the objective keeps state of its own"
    if obstacle is None and not is_built_in(objective):
        other = torch.stack([outputs[0], outputs[1] ** 4])
        for progress in (torch.tensor(0.0), torch.tensor(max(epochs - 1, 0) / max(epochs, 1))):
            if not torch.allclose(trial(outputs, progress)[0], trial(other, progress)[0], equal_nan=True):
                raise InputError("the objective mixes the networks of a stack; average with batch.mean(…), not .mean()")
    return ObjectiveTraits(obstacle, traceable and obstacle is None, trial.used_mean)


def own_copy(objective: Objective) -> Objective:
    """A copy whose state, if it has any, starts afresh."""
    has_no_state = is_built_in(objective) and objective.shift is None
    return objective if has_no_state else independent_copy(objective)


class _Trial:
    def __init__(self, objective: Objective, task: Task, targets: Tensor) -> None:
        self.objective, self.task, self.targets, self.used_mean = objective, task, targets, False

    def __call__(self, outputs: Tensor, progress: Tensor, targets: Tensor | None = None, places: Any = None) -> Any:
        runs = len(outputs)
        targets = (self.targets if targets is None else targets).expand(runs, *self.targets.shape)
        places = (torch.arange(len(self.targets)) if places is None else places).expand(runs, -1)
        distorted = None if self.objective.shift is None else outputs.flip(1)
        return self.objective(Batch(self.task, outputs, targets, distorted, places, progress, 0.0, self._mean))

    def is_tensor_code(self, outputs: Tensor, progress: Tensor | None) -> bool:
        """vmap hides the values of what it batches, and refuses torch's random numbers. None hides the progress too."""
        hidden = [
            outputs,
            torch.tensor(0.0) if progress is None else progress,
            self.targets,
            torch.arange(len(self.targets)),
        ]
        axes = (0, 0 if progress is None else None, 0, 0)
        arguments = [value if axis is None else value[None] for value, axis in zip(hidden, axes, strict=True)]
        try:
            with warnings.catch_warnings(action="ignore"):
                return torch.vmap(self, axes)(*arguments).shape == (1, *outputs.shape[:2])
        except Exception:  # whatever vmap cannot do, the plain back end can
            return False

    def _mean(self, values: Tensor) -> Tensor:
        self.used_mean = True
        return values.detach().mean(dim=1, keepdim=True)
