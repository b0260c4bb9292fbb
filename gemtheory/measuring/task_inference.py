"""Which task some targets and a model's outputs make. What could be read in two ways is refused."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gemtheory.data.examples import IGNORED_LABEL
from gemtheory.errors import InputError, first_line
from gemtheory.measuring.tasks import BINARY_LOSSES, CLASS_LOSSES, ELEMENTWISE_LOSSES, Task

MODEL_ERRORS = (RuntimeError, ValueError, IndexError, AssertionError, TypeError, KeyError, AttributeError)


def infer_task(
    targets: np.ndarray, output_shape: tuple[int, ...], dtype: torch.dtype, loss: Any, class_axis: int | None = None
) -> Task:
    """`class_axis` counts from the batch axis, as the user does: 1 or -1."""
    shapes = (
        f"the model gives outputs of shape {output_shape} for each example, and a target has shape {targets.shape[1:]}"
    )
    values = distinct_labels(targets, getattr(loss, "ignore_index", IGNORED_LABEL))
    axes = _class_axes(targets.shape[1:], output_shape, class_axis)
    is_function = callable(loss) and type(loss) not in (*CLASS_LOSSES, *ELEMENTWISE_LOSSES)
    if is_function and values.dtype.kind not in "US":  # the user's function knows its targets; labels give accuracy
        sizes = {axis: output_shape[0 if axis == 2 else -1] for axis in axes}
        axes = [axis for axis in axes if values.dtype.kind in "iub" and values[0] >= 0 and values[-1] < sizes[axis]]
    if axes and (is_function or loss in (None, "cross_entropy") or type(loss) in CLASS_LOSSES):
        if len(axes) > 1 and type(loss) not in CLASS_LOSSES:
            raise InputError(
                f"{shapes}, so the classes could lie along the first axis, [B, V, T], or the last, [B, T, V]; set the "
                "study's class_axis to 1 or -1"
            )
        labels = _labels(values, output_shape[0 if axes[0] == 2 else -1])
        return Task(loss or "cross_entropy", output_shape, dtype, labels, axes[0]).ignoring(targets)
    if is_function or type(loss) in CLASS_LOSSES:
        if values.dtype.kind in "US":
            raise InputError(f"text labels need one output for each class: {shapes}")
        return Task(loss, output_shape, dtype)
    if _squeezed(targets.shape[1:]) != _squeezed(output_shape):
        of_loss = f" of loss={loss!r}" if loss else ""
        raise InputError(f"the model's output does not fit the targets{of_loss}: {shapes}")
    return _task_of_like_shapes(targets, values, Task(loss or "mse", output_shape, dtype), loss, class_axis, shapes)


def _task_of_like_shapes(
    targets: np.ndarray, values: np.ndarray, task: Task, loss: Any, class_axis: int | None, shapes: str
) -> Task:
    """Where there is one target for each output."""
    is_text, width = values.dtype.kind in "US", task.output_shape[0] if task.output_shape else 1
    if loss is None and (is_text or values.tolist() == [0, 1]):
        choice = "'binary_cross_entropy' (logits) or 'mse'"
        if width > 1:
            choice = f"'cross_entropy' (one-hot rows), {choice}"
        raise InputError(f"these targets could be classes or numbers: {shapes}; set the study's loss to {choice}")
    if loss == "binary_cross_entropy" or type(loss) in BINARY_LOSSES:
        if not is_text and values[0] >= 0 and values[-1] <= 1:
            has_padding = bool((targets == IGNORED_LABEL).any())
            if has_padding and callable(loss) and task.has_positions:
                raise InputError(f"{type(loss).__name__} cannot pass over labels of -100; use 'binary_cross_entropy'")
            return task.ignoring(targets) if has_padding else task
        if len(values) != 2:
            raise InputError(f"binary cross-entropy needs two classes, but the targets take {len(values)} values")
        return Task(loss, task.output_shape, task.dtype, _labels(values, 2)).ignoring(targets)
    if is_text:
        raise InputError(f"text labels need one output for each class: {shapes}")
    if loss != "cross_entropy":
        return task
    shaped = targets.reshape(-1, *task.output_shape)
    for axis in (class_axis,) if class_axis else (1, -1):
        if (
            shaped.ndim > 1
            and shaped.shape[axis] > 1
            and values[0] >= 0
            and np.allclose(shaped.sum(axis), 1, atol=1e-3)
        ):
            return Task(loss, task.output_shape, task.dtype, class_axis=2 if axis == 1 else -1)
    raise InputError(f"cross_entropy needs one output for each class, and labels or rows that add up to 1: {shapes}")


def distinct_labels(targets: np.ndarray, ignored: int = IGNORED_LABEL) -> np.ndarray:
    values = np.unique(targets)
    if values.dtype.kind in "US":
        return values
    if values.tolist() == [ignored]:
        raise InputError(f"every label is {ignored}, which counts for nothing")
    return values[values.astype(float) != ignored]


def _class_axes(target_shape: tuple[int, ...], output_shape: tuple[int, ...], given: int | None) -> list[int]:
    """The axes of outputs [R, B, …] along which classes could lie, with one label for each other position."""
    axes = []
    if output_shape and output_shape[0] > 1 and _squeezed(target_shape) == _squeezed(output_shape[1:]):
        axes.append(2)
    if len(output_shape) > 1 and output_shape[-1] > 1 and _squeezed(target_shape) == _squeezed(output_shape[:-1]):
        axes.append(-1)
    if len(axes) > 1 and given is not None:
        return [2 if given == 1 else -1]
    return axes


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _labels(values: np.ndarray, classes: int) -> np.ndarray:
    """The label of each output. Numbers are output indices, unless they are all of 1 to C, or −1 and 1."""
    if values.dtype.kind in "US":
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
    if values.tolist() == list(range(1, classes + 1)) or (classes == 2 and values.tolist() == [-1, 1]):
        return values.astype(np.int64)
    if len(values) == classes:
        raise InputError(
            f"the labels take {classes} values from {values[0]:g} to {values[-1]:g}, which could be the model's "
            f"{classes} classes, or include a mark for 'no label'; number the classes from 0 or give them as text, as "
            f"in y.astype(str), and mark what has no label with {IGNORED_LABEL}"
        )
    raise InputError(
        f"the model has {classes} outputs, but the labels take {len(values)} values from {values[0]:g} to "
        f"{values[-1]:g}; check the model's num_classes, and mark what has no label with {IGNORED_LABEL}"
    )


def trial_outputs(task: Task, runs: int, examples: int) -> Tensor:
    """Outputs [runs, examples, …] between 0 and 1, which every loss takes."""
    shape = torch.Size((runs, examples, *task.output_shape))
    return ((torch.arange(shape.numel()) * 37 % 89 + 1) / 91).to(task.dtype).reshape(shape)


def check_per_example(function: Any, name: str, task: Task, targets: Tensor) -> None:
    """Refuse a user's loss or metric that does not give each of the examples in `targets` a value of its own."""
    outputs = trial_outputs(task, 1, len(targets))[0]
    if type(function) in CLASS_LOSSES and task.class_axis == -1:
        outputs = outputs.movedim(-1, 1)
    try:
        values, some = function(outputs, targets), function(outputs[:3], targets[:3])
    except MODEL_ERRORS as error:
        shapes = f"outputs {tuple(outputs.shape)} and {targets.dtype} targets {tuple(targets.shape)}"
        raise InputError(f"{name} does not take {shapes}: {first_line(error)}") from error
    if not isinstance(values, Tensor) or values.shape[:1] != outputs.shape[:1]:
        raise InputError(f"{name} must give a tensor with one value for each example; use reduction='none'")
    if some.shape != values[:3].shape or not torch.allclose(some, values[:3], rtol=1e-4, equal_nan=True):
        raise InputError(
            f"each example's value must depend on that example alone, and {name} mixes them; look for broadcasting "
            f"between outputs {tuple(outputs.shape)} and targets {tuple(targets.shape)}"
        )
