"""The plain per-example loss, and the targets that it takes. Tensors have a leading member axis."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gemtheory.errors import InputError

LOSS_NAMES = ("cross_entropy", "binary_cross_entropy", "mse")
UserLoss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Task:
    loss: str | UserLoss
    output_shape: tuple[int, ...]  # for one example
    dtype: torch.dtype
    labels: np.ndarray | None = None  # in the order of the outputs, if targets are class labels

    @property
    def has_accuracy(self) -> bool:
        return self.labels is not None or self.loss in ("cross_entropy", "binary_cross_entropy")

    def on(self, device: torch.device) -> "Task":
        """A user's loss may hold tensors, such as class weights."""
        return replace(self, loss=copy.deepcopy(self.loss).to(device)) if isinstance(self.loss, nn.Module) else self

    def encode(self, targets: np.ndarray) -> Tensor:
        if self.labels is None:
            whole = callable(self.loss) and targets.dtype.kind in "iub"
            encoded = torch.tensor(targets, dtype=torch.int64 if whole else self.dtype)
            return encoded if callable(self.loss) else encoded.reshape(-1, *self.output_shape)
        codes = np.searchsorted(self.labels, targets).clip(max=len(self.labels) - 1)
        strange = self.labels[codes] != targets
        if strange.any():
            raise InputError(
                f"the label {targets[strange].tolist()[0]!r} is not one of the model's {len(self.labels)} classes, "
                f"{self.labels.tolist()[0]!r} to {self.labels.tolist()[-1]!r}"
            )
        if self.loss == "binary_cross_entropy":
            return torch.from_numpy(codes).to(self.dtype).reshape(-1, *self.output_shape)
        return torch.from_numpy(codes).reshape(-1, *self.output_shape[1:])

    def losses(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """[R, B]. An example with several outputs or positions gets their mean."""
        if callable(self.loss):
            losses = self.loss(outputs.flatten(0, 1), targets.flatten(0, 1)).unflatten(0, outputs.shape[:2])
        elif self.loss == "cross_entropy":
            targets = targets.transpose(1, 2) if targets.is_floating_point() else targets
            losses = F.cross_entropy(outputs.transpose(1, 2), targets, reduction="none", label_smoothing=smoothing)
        elif self.loss == "binary_cross_entropy":
            smoothed = targets * (1 - smoothing) + smoothing / 2
            losses = F.binary_cross_entropy_with_logits(outputs, smoothed, reduction="none")
        else:
            losses = (outputs - targets).square()
        return _per_example(losses)

    def correct(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The share of each example's predictions that are right, [R, B]."""
        if self.loss == "binary_cross_entropy":
            return _per_example(((outputs > 0) == (targets > 0.5)).to(outputs.dtype))
        truth = targets.argmax(dim=2) if targets.is_floating_point() else targets
        return _per_example((outputs.max(dim=2).indices == truth).to(outputs.dtype))


def _per_example(values: Tensor) -> Tensor:
    return values.flatten(2).mean(dim=2) if values.ndim > 2 else values


def infer_task(targets: np.ndarray, output_shape: tuple[int, ...], dtype: torch.dtype, loss: Any) -> Task:
    """The task that these targets and a model's outputs make. What could be read in two ways is refused."""
    shapes = (
        f"the model gives outputs of shape {output_shape} for each example, and a target has shape {targets.shape[1:]}"
    )
    text = targets.dtype.kind in "US"
    width = output_shape[0] if output_shape else 1
    like_outputs = _squeezed(targets.shape[1:]) == _squeezed(output_shape)
    like_labels = width > 1 and _squeezed(targets.shape[1:]) == _squeezed(output_shape[1:])
    if callable(loss):
        indices = like_labels and targets.dtype.kind in "iu" and targets.min() >= 0 and targets.max() < width
        return Task(loss, output_shape, dtype, _labels(targets, width) if text or indices else None)
    if like_labels and loss in (None, "cross_entropy"):
        return Task("cross_entropy", output_shape, dtype, _labels(targets, width))
    if not like_outputs:
        raise InputError(f"the model's output does not fit the targets{f' of loss={loss!r}' * bool(loss)}: {shapes}")

    values = np.unique(targets)
    if loss is None and (text or values.tolist() == [0, 1]):
        choice = "'cross_entropy' (one-hot rows), " * (width > 1) + "'binary_cross_entropy' (logits) or 'mse'"
        raise InputError(f"these targets could be classes or numbers: {shapes}; set the study's loss to {choice}")
    if loss == "binary_cross_entropy" and (text or values[0] < 0 or values[-1] > 1):
        if len(values) != 2:
            raise InputError(f"binary_cross_entropy needs two classes, but the targets take {len(values)} values")
        return Task(loss, output_shape, dtype, values)
    if text:
        raise InputError(f"text labels need one output for each class: {shapes}")
    if loss == "cross_entropy" and not (
        width > 1 and values[0] >= 0 and np.allclose(targets.sum(axis=1), 1, atol=1e-3)
    ):
        raise InputError(
            f"cross_entropy needs one output for each class, and labels or rows that add up to 1: {shapes}"
        )
    return Task(loss or "mse", output_shape, dtype)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _labels(targets: np.ndarray, classes: int) -> np.ndarray:
    values = np.unique(targets)
    if targets.dtype.kind in "US":
        if len(values) != classes:
            raise InputError(f"the labels name {len(values)} classes, but the model has {classes} outputs")
        return values
    values = values.astype(float)
    if (values != np.rint(values)).any():
        raise InputError(
            f"the model has {classes} outputs, but the target {values[values != np.rint(values)][0]:g} is not a class "
            "label; for regression give the model one output"
        )
    if values[0] >= 0 and values[-1] < classes:
        return np.arange(classes)
    if len(values) == classes:  # such as 1…C, or −1 and 1
        return values
    raise InputError(
        f"the model has {classes} outputs, but the labels take {len(values)} values from {values[0]:g} to "
        f"{values[-1]:g}; check the model's num_classes"
    )
