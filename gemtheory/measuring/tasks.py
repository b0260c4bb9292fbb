"""The plain per-example loss, and the targets that it takes. Tensors have a leading axis of R runs."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gemtheory.data.examples import IGNORED_LABEL
from gemtheory.errors import InputError

LOSS_NAMES = ("cross_entropy", "binary_cross_entropy", "mse")
UserLoss = Callable[[Tensor, Tensor], Tensor]
# torch's own losses, by the targets that they take.
CLASS_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss)
BINARY_LOSSES = (nn.BCELoss, nn.BCEWithLogitsLoss)
ELEMENTWISE_LOSSES = (*BINARY_LOSSES, nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss)


@dataclass(frozen=True, eq=False)
class Task:
    """How a learner's outputs are scored against targets.

    Attributes
    ----------
    loss
        "cross_entropy", "binary_cross_entropy", "mse", or a function of (outputs, targets).
    output_shape, dtype
        Of one example's outputs.
    labels
        In the order of the outputs, if targets are class labels.
    class_axis
        Of outputs [R, B, …]: 2 as torch has it, or -1 as language models do.
    ignored
        The label of positions that count for nothing.
    """

    loss: str | UserLoss
    output_shape: tuple[int, ...]
    dtype: torch.dtype
    labels: np.ndarray | None = None
    class_axis: int = 2
    ignored: int | None = None

    @property
    def is_binary(self) -> bool:
        """Whether each output decides between two classes."""
        return self.loss == "binary_cross_entropy" or type(self.loss) in BINARY_LOSSES

    @property
    def has_accuracy(self) -> bool:
        return self.labels is not None or self.is_binary or self.loss == "cross_entropy"

    @property
    def takes_logits(self) -> bool:
        by_name = self.loss in ("cross_entropy", "binary_cross_entropy")
        return by_name or type(self.loss) in (nn.CrossEntropyLoss, nn.BCEWithLogitsLoss)

    @property
    def has_positions(self) -> bool:
        """Whether an example has several labels, as a sequence has."""
        return int(np.prod(self.output_shape)) > 1 if self.is_binary else len(self.output_shape) > 1

    @property
    def class_count(self) -> int:
        return 2 if self.is_binary else self.output_shape[-1 if self.class_axis == -1 else 0]

    def on(self, device: torch.device) -> "Task":
        """A user's loss may hold tensors, such as class weights."""
        if not isinstance(self.loss, nn.Module):
            return self
        return replace(self, loss=copy.deepcopy(self.loss).to(device, self.dtype))

    def encode(self, targets: np.ndarray) -> Tensor:
        """A source's labels or numbers [N, …], as the loss takes them."""
        if self.labels is None:
            if callable(self.loss) and type(self.loss) not in ELEMENTWISE_LOSSES:
                return torch.tensor(targets, dtype=torch.int64 if targets.dtype.kind in "iub" else self.dtype)
            return torch.tensor(targets, dtype=self.dtype).reshape(-1, *self.output_shape)
        codes = np.searchsorted(self.labels, targets).clip(max=len(self.labels) - 1)
        strange = self.labels[codes] != targets
        if self.ignored is not None:
            is_ignored = targets == self.ignored
            codes[is_ignored], strange[is_ignored] = self.ignored, False
        if strange.any():
            raise InputError(
                f"the label {targets[strange].tolist()[0]!r} is not one of the model's {len(self.labels)} classes, "
                f"{self.labels.tolist()[0]!r} to {self.labels.tolist()[-1]!r}"
            )
        if self.is_binary:
            return torch.from_numpy(codes).to(self.dtype).reshape(-1, *self.output_shape)
        positions = self.output_shape[:-1] if self.class_axis == -1 else self.output_shape[1:]
        return torch.from_numpy(codes).reshape(-1, *positions)

    def losses(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """[R, B]. An example with several outputs or positions gets the mean of those that count."""
        if callable(self.loss):
            if type(self.loss) in CLASS_LOSSES:
                outputs = outputs.movedim(self.class_axis, 2)
            losses = self.loss(outputs.flatten(0, 1), targets.flatten(0, 1)).unflatten(0, outputs.shape[:2])
        elif self.loss == "cross_entropy":
            truth = targets.movedim(self.class_axis, 1) if targets.is_floating_point() else targets
            logits = outputs.movedim(self.class_axis, 1)
            losses = F.cross_entropy(logits, truth, reduction="none", label_smoothing=smoothing)
        elif self.loss == "binary_cross_entropy":
            smoothed = targets * (1 - smoothing) + smoothing / 2
            losses = F.binary_cross_entropy_with_logits(outputs, smoothed, reduction="none")
        else:
            losses = (outputs - targets).square()
        return self.per_example(losses, targets)

    def correct(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The share of each example's predictions that are right, [R, B]."""
        if self.is_binary:
            right = (outputs > (0 if self.takes_logits else 0.5)) == (targets > 0.5)
        else:
            truth = targets.argmax(dim=self.class_axis) if targets.is_floating_point() else targets
            right = outputs.max(dim=self.class_axis).indices == truth
        return self.per_example(right.to(outputs.dtype), targets)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Of each class, or for a binary task of class 1, in the shape of `outputs`."""
        if self.is_binary:
            return outputs.sigmoid() if self.takes_logits else outputs
        return outputs.softmax(dim=self.class_axis)

    def counted(self, targets: Tensor) -> Tensor | None:
        """Which positions count, [R, B, …]; or None if all must."""
        return targets != self.ignored if self.ignored is not None and targets.ndim > 2 else None

    def per_example(self, values: Tensor, targets: Tensor) -> Tensor:
        """From values [R, B, …] for each position, their mean for each example."""
        if values.ndim == 2:
            return values
        counted = self.counted(targets)
        if counted is None or counted.shape != values.shape:
            return values.flatten(2).mean(dim=2)
        return torch.where(counted, values, 0).flatten(2).sum(dim=2) / counted.flatten(2).sum(dim=2).clamp(min=1)

    def class_indices(self, targets: np.ndarray) -> np.ndarray | None:
        """From encoded targets [N, …], each example's one class; or None if examples have no such thing."""
        if not self.has_accuracy or self.has_positions:
            return None
        if self.is_binary:
            return (targets.reshape(-1) > 0.5).astype(np.int64)
        return targets.argmax(axis=1) if targets.ndim == 2 else targets

    def ignoring(self, targets: np.ndarray) -> "Task":
        """The same task, passing over the label that its loss passes over, if `targets` can hold it."""
        label = getattr(self.loss, "ignore_index", IGNORED_LABEL)
        may_occur = (self.has_positions and self.labels is not None) or bool((targets == label).any())
        return replace(self, ignored=label) if targets.dtype.kind in "iuf" and may_occur else self
