"""Per-example scores besides the study's loss. A new one is a function here, and a line of METRICS."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gemtheory.errors import InputError, unknown
from gemtheory.measuring.task_inference import check_per_example
from gemtheory.measuring.tasks import Task

TEMPERATURE_RANGE = 100.0  # a temperature lies between this and its inverse
NEWTON_STEPS = 40

# From outputs [R, B, …], targets, and the examples' place in their sample, to values [R, B].
Scorer = Callable[[Tensor, Tensor, slice], Tensor]


class HeldOut(NamedTuple):
    """Outputs and targets [R, size, …] of examples that training did not see."""

    outputs: Tensor
    targets: Tensor
    halves: Tensor | None  # [R, size], 0 or 1, if these are the test examples themselves


class Scorers(NamedTuple):
    train: Scorer
    test: Scorer
    augments_train: bool = False  # whether `train` gets the outputs for D as the recipe augments it


def zero_one(task: Task, held_out: Callable[[], HeldOut]) -> Scorers:
    """1 for a wrong prediction, and 0 for a right one."""
    return _on_both(lambda outputs, targets: 1 - task.correct(outputs, targets))


def brier(task: Task, held_out: Callable[[], HeldOut]) -> Scorers:
    """The squared error of the probabilities, summed over the classes. As in scikit-learn, two classes count as one."""

    def score(outputs: Tensor, targets: Tensor) -> Tensor:
        probabilities = task.probabilities(outputs)
        if task.is_binary:
            return task.per_example((probabilities - targets).square(), targets)
        truth = targets
        if not targets.is_floating_point():
            truth = F.one_hot(targets.clamp(0, task.class_count - 1), task.class_count).movedim(-1, task.class_axis)
        errors = (probabilities - truth).square().sum(dim=task.class_axis)
        return task.per_example(errors / 2 if task.class_count == 2 else errors, targets)

    return _on_both(score)


def calibrated(task: Task, held_out: Callable[[], HeldOut]) -> Scorers:
    """The loss once the logits are divided by a temperature, which is never fitted on the examples that it scores.

    It is fitted on the validation sample. Without one, each half of the test set is scored with the other half's
    temperature, and a training example with both in turn.
    """

    def scaled_losses(outputs: Tensor, targets: Tensor, scales: Tensor) -> Tensor:
        return task.losses(_scaled(outputs, scales), targets)

    seen = held_out()
    if seen.halves is None:
        scale = _best_scale(task, seen, torch.ones(seen.targets.shape[:2], device=seen.outputs.device))
        return _on_both(lambda outputs, targets: scaled_losses(outputs, targets, scale))
    halves = seen.halves
    first, second = (_best_scale(task, seen, (halves == half).float()) for half in (0, 1))

    def on_train(outputs: Tensor, targets: Tensor, part: slice) -> Tensor:
        return (scaled_losses(outputs, targets, first) + scaled_losses(outputs, targets, second)) / 2

    def on_test(outputs: Tensor, targets: Tensor, part: slice) -> Tensor:
        return scaled_losses(outputs, targets, torch.where(halves[:, part] == 0, second, first))

    return Scorers(on_train, on_test)


def augmented(task: Task, held_out: Callable[[], HeldOut]) -> Scorers:
    """The loss, with D's images cropped, flipped and distorted once more as in training. T's stay as they are."""
    return _on_both(task.losses)._replace(augments_train=True)


def _scaled(outputs: Tensor, scales: Tensor) -> Tensor:
    return outputs * scales.reshape(*scales.shape, *[1] * (outputs.ndim - 2))


@torch.enable_grad()
def _best_scale(task: Task, seen: HeldOut, used: Tensor) -> Tensor:
    """The inverse temperature [R, 1] that minimises the loss of the `used` examples, which is convex in it.

    Labels are smoothed by 2/(n + 2), as in Platt's scaling: if n examples happen to be all right, the best
    temperature would otherwise be zero.
    """
    smoothing = 2 / (float(used.sum(dim=1).mean()) + 2)
    plain = replace(task, loss="binary_cross_entropy" if task.is_binary else "cross_entropy")
    scale = torch.ones(len(used), 1, dtype=seen.outputs.dtype, device=used.device)
    low, high = scale / TEMPERATURE_RANGE, scale * TEMPERATURE_RANGE
    for _ in range(NEWTON_STEPS):
        trial = scale.clone().requires_grad_()
        total = (plain.losses(_scaled(seen.outputs, trial), seen.targets, smoothing) * used).sum()
        (slope,) = torch.autograd.grad(total, trial, create_graph=True)
        (bend,) = torch.autograd.grad(slope.sum(), trial)
        slope = slope.detach()
        low, high = torch.where(slope < 0, scale, low), torch.where(slope > 0, scale, high)
        newton = scale - slope / bend
        # Where Newton's step leaves the bracket, the bracket is halved instead.
        previous, scale = scale, torch.where((low <= newton) & (newton <= high), newton, (low * high).sqrt())
        if not ((scale / previous - 1).abs() > math.sqrt(torch.finfo(scale.dtype).eps)).any():
            break
    return scale


def _on_both(score: Callable[[Tensor, Tensor], Tensor]) -> Scorers:
    def scorer(outputs: Tensor, targets: Tensor, part: slice) -> Tensor:
        return score(outputs, targets)

    return Scorers(scorer, scorer)


@dataclass(frozen=True)
class BuiltIn:
    scorers: Callable[[Task, Callable[[], HeldOut]], Scorers]
    needs: Literal["classes", "logits"] | None = None


METRICS = {
    "zero_one": BuiltIn(zero_one, needs="classes"),
    "brier": BuiltIn(brier, needs="logits"),
    "calibrated": BuiltIn(calibrated, needs="logits"),
    "augmented": BuiltIn(augmented),
}


def named_metrics(given: Any) -> dict[str, Any]:
    """From a study's list or dict, each metric's name with a key of METRICS or a function of (outputs, targets)."""
    named: dict[str, Any] = {}
    for item in [given] if isinstance(given, str | dict) or callable(given) else given:
        named |= item if isinstance(item, dict) else {getattr(item, "__name__", str(item)): item}
    for name, metric in named.items():
        if not callable(metric) and (not isinstance(metric, str) or metric not in METRICS):
            if metric == "auc":
                raise InputError(
                    "AUC has no value for one example; ask gt.estimate or gt.compare for it, not the study"
                )
            raise unknown("metric", metric, METRICS)
        if name == "<lambda>":
            raise InputError("a metric needs a name; give it as {'name': function}")
    return named


def check_metric(name: str, metric: Any, task: Task, targets: Tensor) -> None:
    """`targets` are those of a few examples."""
    if callable(metric):
        check_per_example(metric, f"the metric {name!r}", task, targets)
    elif METRICS[metric].needs and not task.has_accuracy:
        raise InputError(f"the metric {name!r} needs classes, and this study's targets are numbers")
    elif METRICS[metric].needs == "logits" and not task.takes_logits:
        raise InputError(f"the metric {name!r} needs logits, so the study's loss must be a cross-entropy")


def scorers_of(metric: Any, task: Task, held_out: Callable[[], HeldOut]) -> Scorers:
    if not callable(metric):
        return METRICS[metric].scorers(task, held_out)

    def score(outputs: Tensor, targets: Tensor) -> Tensor:
        values = metric(outputs.flatten(0, 1), targets.flatten(0, 1)).unflatten(0, outputs.shape[:2])
        return task.per_example(values.to(outputs.dtype), targets)

    return _on_both(score)
