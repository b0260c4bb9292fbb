"""What training minimises: GEM, the paper's baselines, and the controls that it lacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from gemtheory.errors import InputError
from gemtheory.losses import penalty_terms
from gemtheory.measuring.tasks import Task
from gemtheory.settings import Settings, Share, Weight

Shift = Callable[[Tensor], Tensor]


@dataclass
class Batch:
    """What an objective is given: one step of R networks, on B examples each. No value may mix the R networks.

    Attributes
    ----------
    losses
        Each example's plain loss ℓ, [R, B].
    fit
        What ERM minimises: ℓ with the recipe's label smoothing and class weights, [R, B].
    outputs, targets
        [R, B, …].
    shifted_outputs, shifted_losses
        For the same inputs under the objective's `shift`. Without one they are None and ℓ.
    positions
        Of the examples in the training set, [R, B].
    progress
        The share of the epochs that are complete, as a tensor.
    mean
        A function from values [R, B] to each network's mean over the whole batch, [R, 1], without a gradient. It covers
        all micro-batches and ranks.
    task
        `task.losses(outputs, targets)` gives the study's loss for other outputs or targets.
    label_smoothing, class_weights
        The recipe's. The weights are [R, classes], or None.
    """

    task: Task
    outputs: Tensor
    targets: Tensor
    shifted_outputs: Tensor | None
    positions: Tensor
    progress: Tensor
    label_smoothing: float
    mean: Callable[[Tensor], Tensor]
    class_weights: Tensor | None = None

    @cached_property
    def losses(self) -> Tensor:
        """The plain loss ℓ, [R, B]."""
        return self.task.losses(self.outputs, self.targets)

    @cached_property
    def fit(self) -> Tensor:
        """What ERM minimises: ℓ with the recipe's label smoothing and class weights."""
        return self.fit_of(self.outputs, self.label_smoothing)

    def fit_of(self, outputs: Tensor, smoothing: float) -> Tensor:
        """Values [R, B] whose mean is torch's own mean loss, which weighs examples by their class or their labels."""
        if self.class_weights is not None:
            return self._class_weighted(outputs, smoothing, self.class_weights[:, None])
        is_plain = outputs is self.outputs and not smoothing
        losses = self.losses if is_plain else self.task.losses(outputs, self.targets, smoothing)
        counted = self.task.counted(self.targets)
        if counted is None:
            return losses
        counts = counted.flatten(2).sum(dim=2).to(losses.dtype)
        return losses * counts / self.mean(counts)

    def _class_weighted(self, outputs: Tensor, smoothing: float, weights: Tensor) -> Tensor:
        if self.task.is_binary:
            truth = self.targets.reshape(*self.targets.shape[:2], 1)
            truth, logits = torch.cat([1 - truth, truth], dim=2), F.pad(outputs.reshape(truth.shape), (1, 0))
        elif self.targets.is_floating_point():
            truth, logits = self.targets, outputs
        else:
            classes = torch.arange(outputs.shape[2], device=outputs.device)
            truth, logits = (self.targets[..., None] == classes).to(outputs.dtype), outputs
        smoothed = truth * (1 - smoothing) + smoothing / truth.shape[2]
        totals = -(weights * smoothed * logits.log_softmax(dim=2)).sum(dim=2)
        return totals / self.mean((weights * truth).sum(dim=2)).clamp(min=1e-12)

    @cached_property
    def shifted_losses(self) -> Tensor:
        """ℓ on the shifted inputs, or on the clean ones if the objective has no shift."""
        return self.losses if self.shifted_outputs is None else self.task.losses(self.shifted_outputs, self.targets)


class Objective(ABC):
    """The base of objectives. Training minimises the mean, over a batch, of what `__call__` gives for each example.

    A subclass may keep state: each run gets its own copy. It may set `shift`, to get outputs for distorted inputs too,
    and define `adapt`, to change each new network.
    """

    shift: Any = None  # if set, a batch also has outputs for the inputs that this distorts
    needs_classes: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, batch: Batch) -> Tensor:
        """A value for each network and example, [R, B]."""

    def adapt(self, module: nn.Module) -> None:  # noqa: B027
        """Change a new network before it is trained."""


@dataclass(frozen=True)
class ERM(Settings, Objective):
    """Empirical risk minimisation: the mean loss, with nothing added (the paper's equation 18)."""

    def __call__(self, batch: Batch) -> Tensor:
        return batch.fit


@dataclass(frozen=True)
class GEM(Settings, Objective):
    """Generalization-error-minimised training: ERM + λ·mean(ℓ²) + β·mean(ℓ)², for losses ℓ (the paper's equation 23).

    Parameters
    ----------
    lam, beta
        The weights λ and β.
    shift
        A distortion of the inputs, such as `gt.data.Blur(1.0)`. The two penalties then take the losses of the distorted
        inputs, which the paper calls Case 2.
    """

    lam: Weight = 0.005
    beta: Weight = 0.05
    shift: Shift | None = None

    def __call__(self, batch: Batch) -> Tensor:
        losses = batch.shifted_losses
        return batch.fit + penalty_terms(losses, batch.mean(losses), self.lam, self.beta)


@dataclass(frozen=True)
class StepMatchedERM(Settings, Objective):
    """A control with GEM's larger step but not its reweighting: ERM's gradient times 1 + 2(λ + β)·mean(ℓ).

    Parameters
    ----------
    lam, beta
        The weights λ and β of the GEM that it is matched to.
    """

    lam: Weight = 0.005
    beta: Weight = 0.05

    def __call__(self, batch: Batch) -> Tensor:
        return batch.fit * (1 + 2 * (self.lam + self.beta) * batch.mean(batch.losses))


@dataclass(frozen=True)
class HeldOutGEM(Settings, Objective):
    """GEM with its penalties on a fixed part of the training set, and ERM on the rest. The training loss covers both.

    Parameters
    ----------
    lam, beta
        As in `GEM`.
    fraction
        The share of the training set that the penalties take.
    """

    lam: Weight = 0.005
    beta: Weight = 0.05
    fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2

    def __call__(self, batch: Batch) -> Tensor:
        # Multiples of the golden ratio spread the held-out examples evenly through D, however it is sorted.
        held = (((batch.positions + 1) * 2654435769) % 2**32 < self.fraction * 2**32).to(batch.losses.dtype)
        held_share, fitted_share = batch.mean(held).clamp(min=1e-12), batch.mean(1 - held).clamp(min=1e-12)
        penalty = penalty_terms(batch.losses, batch.mean(held * batch.losses) / held_share, self.lam, self.beta)
        return batch.fit * (1 - held) / fitted_share + penalty * held / held_share


@dataclass(frozen=True)
class LabelSmoothing(Settings, Objective):
    """Cross-entropy with the share `alpha` of each label spread over all classes, in place of the recipe's share."""

    alpha: Share = 0.1
    needs_classes = True

    def __call__(self, batch: Batch) -> Tensor:
        return batch.fit_of(batch.outputs, self.alpha)


@dataclass(frozen=True)
class ConfidencePenalty(Settings, Objective):
    """ERM minus `eta` times the entropy of the predicted probabilities (the paper's equation 24)."""

    eta: Weight = 1.0
    needs_classes = True

    def __call__(self, batch: Batch) -> Tensor:
        return batch.fit - self.eta * _cross_entropy_with_prediction(batch, batch.outputs)


@dataclass(frozen=True)
class Dropout(ERM):
    """ERM, with every `nn.Dropout` of the model set to `p`."""

    p: Annotated[float, Field(ge=0, lt=1)] = 0.3

    def adapt(self, module: nn.Module) -> None:
        layers = [layer for layer in module.modules() if isinstance(layer, nn.Dropout)]
        if not layers:
            raise InputError("the Dropout objective needs a model with nn.Dropout layers (their p may be 0)")
        for layer in layers:
            layer.p = self.p


@dataclass(frozen=True)
class DOM(Settings, Objective):
    """Distraction over-memorisation: late in training, examples with a low loss add nothing to the batch's mean.

    Parameters
    ----------
    threshold
        The loss below which an example is dropped.
    start
        The share of the epochs after which that begins.
    adaptive
        Whether the threshold is multiplied by the batch's mean loss.
    """

    threshold: Weight = 0.45
    start: Share = 0.5
    adaptive: bool = False

    def __call__(self, batch: Batch) -> Tensor:
        threshold = self.threshold * batch.mean(batch.losses) if self.adaptive else self.threshold
        return torch.where((batch.losses < threshold) & (batch.progress >= self.start - 1e-6), 0, batch.fit)


@dataclass(frozen=True, kw_only=True)
class StabilityTraining(Settings, Objective):
    """ERM plus the cross-entropy between the predictions for clean and for distorted inputs (the paper's equation 25).

    Parameters
    ----------
    shift
        The distortion. Gradients pass through both predictions.
    tau
        The weight of the second term.
    """

    shift: Shift | None = None
    tau: Weight = 0.01
    needs_classes = True

    def __call__(self, batch: Batch) -> Tensor:
        return batch.fit + self.tau * _cross_entropy_with_prediction(batch, _shifted(self, batch))


@dataclass(frozen=True, kw_only=True)
class CleanPlusShifted(Settings, Objective):
    """A control for GEM with a shift: ERM on both the clean and the distorted inputs.

    Parameters
    ----------
    shift
        The distortion.
    weight
        The share of the loss that the distorted inputs take.
    """

    shift: Shift | None = None
    weight: Share = 0.5

    def __call__(self, batch: Batch) -> Tensor:
        shifted = batch.fit_of(_shifted(self, batch), batch.label_smoothing)
        return (1 - self.weight) * batch.fit + self.weight * shifted


@dataclass(frozen=True)
class FromFunction(Objective):
    """A user's function of a `Batch`."""

    function: Callable[[Batch], Tensor]

    def __call__(self, batch: Batch) -> Tensor:
        return self.function(batch)


def _cross_entropy_with_prediction(batch: Batch, outputs: Tensor) -> Tensor:
    """Of `outputs` against the probabilities that the network gives on the clean inputs, [R, B]."""
    axis = batch.task.class_axis
    return batch.task.per_example(-(batch.outputs.softmax(axis) * outputs.log_softmax(axis)).sum(axis), batch.targets)


def _shifted(objective: Objective, batch: Batch) -> Tensor:
    if batch.shifted_outputs is None:
        raise InputError(f"{type(objective).__name__} needs a shift")
    return batch.shifted_outputs


BY_NAME: dict[str, type[Objective]] = {
    "erm": ERM,
    "gem": GEM,
    "step_matched_erm": StepMatchedERM,
    "held_out_gem": HeldOutGEM,
    "label_smoothing": LabelSmoothing,
    "confidence_penalty": ConfidencePenalty,
    "dropout": Dropout,
    "dom": DOM,
    "stability_training": StabilityTraining,
    "clean_plus_shifted": CleanPlusShifted,
}
