"""What a model is like, found by running a few examples through it."""

import traceback
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gemtheory.data.nested import leaves, map_leaves
from gemtheory.errors import InputError, first_line
from gemtheory.learners.network.call_log import CallLog
from gemtheory.learners.network.convolutions import is_depthwise
from gemtheory.learners.network.population import evaluating, logits_of, state_of
from gemtheory.learners.network.python_state import host_generators, python_state
from gemtheory.measuring.task_inference import MODEL_ERRORS
from gemtheory.measuring.tasks import Task
from gemtheory.usercode.ownership import users_frames

SHAKES = 4


@dataclass(frozen=True)
class Anatomy:
    """Flops and activations are those of one example's forward pass."""

    output_shape: tuple[int, ...]
    state_bytes: int
    largest_weight_bytes: int
    input_bytes: int
    activation_bytes: float
    flops: float
    operations: int
    convolutional: bool
    depthwise: bool
    has_batch_norm: bool
    random_forward: bool
    random_in_evaluation: bool
    changed_by_evaluation: bool


def examine(module: nn.Module, inputs: Any) -> Anatomy:
    """Runs `inputs` [B, …] through `module` in both modes, which may change it."""
    state, count = list(state_of(module).values()), len(leaves(inputs)[0])
    with torch.no_grad():
        with evaluating(module):
            before, generators = _whole_state(module), _generators()
            outputs = checked_forward(module, inputs)
            random_in_evaluation, changed_by_evaluation = generators != _generators(), before != _whole_state(module)
        generators = _generators()
        own = map_leaves(torch.clone, inputs)
        with CallLog(*state, *leaves(own)) as log:
            _forward(module, own)
    input_bytes = sum(part[0].nbytes for part in leaves(inputs))
    return Anatomy(
        output_shape=tuple(outputs.shape[1:]),
        state_bytes=sum(tensor.numel() * tensor.element_size() for tensor in state),
        largest_weight_bytes=max(tensor.numel() * tensor.element_size() for tensor in state),
        input_bytes=input_bytes,
        activation_bytes=log.allocated_bytes / count + input_bytes,
        flops=max(log.flops / count, 2 * sum(tensor.numel() for tensor in state)),
        operations=log.calls,
        convolutional="conv2d" in log.names,
        depthwise=any(map(is_depthwise, module.modules())),
        has_batch_norm="batch_norm" in log.names,
        random_forward=generators != _generators(),
        random_in_evaluation=random_in_evaluation,
        changed_by_evaluation=changed_by_evaluation,
    )


def checked_forward(module: nn.Module, inputs: Any) -> Tensor:
    return _forward(module, map_leaves(torch.clone, inputs))  # a model may work in place


def _forward(module: nn.Module, inputs: Any) -> Tensor:
    try:
        outputs = logits_of(module, inputs)
    except (*MODEL_ERRORS, NotImplementedError) as error:
        raise misfit(inputs, error) from error
    count = len(leaves(inputs)[0])
    if not (isinstance(outputs, Tensor) and outputs.shape[:1] == (count,) and outputs.is_floating_point()):
        got = f"{outputs.dtype} {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else type(outputs).__name__
        raise InputError(
            "the model must return one tensor of real numbers with a row for each example, or an object that has one "
            f"as `logits`; for {count} examples it gave {got}"
        )
    return outputs


def misfit(inputs: Any, error: Exception) -> InputError:
    given = map_leaves(lambda part: f"{part.dtype} of shape {tuple(part.shape[1:])}", inputs)
    frames = users_frames(traceback.extract_tb(error.__traceback__))
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return InputError(f"the model does not take the data's inputs, {given}: {first_line(error)}{where}")


@torch.no_grad()
def check_logits(module: nn.Module, inputs: Any, task: Task) -> None:
    """Refuse a model whose outputs stay between 0 and 1 however its weights are shaken, for a loss of logits."""
    if not task.takes_logits:
        return
    for mode in (evaluating(module), nullcontext()):
        with mode:
            if not _is_bounded(module, inputs):
                continue
        remedy = "lambda p, y: torch.nn.functional.nll_loss(p.log(), y, reduction='none')"
        raise InputError(
            "the model gives probabilities, and this loss takes logits, so it would squash them a second time; take "
            "the last Softmax or Sigmoid out of the model, or set the study's loss to "
            + ("torch.nn.BCELoss(reduction='none')" if task.is_binary else remedy)
        )


def _is_bounded(module: nn.Module, inputs: Any) -> bool:
    """It shakes the module's weights."""
    seen = [checked_forward(module, inputs)]
    for shake in range(SHAKES):
        if any(((outputs < 0) | (outputs > 1 + 1e-6)).any() for outputs in seen):
            return False
        for parameter in module.parameters():
            parameter.normal_(std=3.0**shake / parameter[0].numel() ** 0.5 if parameter.ndim > 1 else 3.0**shake)
        seen.append(checked_forward(module, inputs))
    values = torch.cat(seen)
    values = values[values.isfinite()]
    return bool(len(values) and values.min() >= 0 and values.min() < values.max() <= 1 + 1e-6)


def _generators() -> Any:
    return host_generators(), torch.get_rng_state().numpy().tobytes()


def _whole_state(module: nn.Module) -> Any:
    return python_state(module), [(id(value), value._version) for value in module.buffers()]
