"""From a study's factory to a module that is ready to train."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from gemtheory import models
from gemtheory.data.nested import is_nested, map_leaves
from gemtheory.errors import InputError, first_line
from gemtheory.learners.network.call_log import CallLog
from gemtheory.learners.network.population import evaluating, logits_of, state_of
from gemtheory.measuring.task_inference import MODEL_ERRORS, distinct_labels
from gemtheory.measuring.tasks import BINARY_LOSSES, CLASS_LOSSES, ELEMENTWISE_LOSSES
from gemtheory.seeds import seed_globals
from gemtheory.sharing import shared
from gemtheory.study.method import is_estimator


@dataclass(frozen=True, eq=False)
class Builder:
    factory: Callable[[], Any]
    float64: bool
    lazy_inputs: Any = None  # a batch that gives lazy layers their sizes

    def __call__(self, adapt: Callable[[nn.Module], None] | None = None) -> nn.Module:
        """A new module in training mode, with weights from the global generators."""
        module = self.factory()
        if not isinstance(module, nn.Module):
            raise InputError(f"the model's factory must return an nn.Module, not {type(module).__name__}")
        if adapt is not None:
            adapt(module)
        if self.float64:
            module.double()
        # A part in evaluation mode is meant to stay so, unless the whole model is, as a pretrained one is when loaded.
        frozen = [part for part in module.modules() if not part.training] if module.training else []
        module.train()
        for part in frozen:
            part.training = False
        if self.lazy_inputs is not None:
            with torch.no_grad(), evaluating(module):
                logits_of(module, map_leaves(torch.zeros_like, self.lazy_inputs))
        return module


def is_lazy(module: nn.Module) -> bool:
    return any(map(nn.parameter.is_lazy, state_of(module).values()))


@shared
def estimator_from(model: Any) -> Any:
    """The scikit-learn estimator that `model` is or makes, or None."""
    if is_estimator(model) or is_by_name(model):
        return model if is_estimator(model) else None
    seed_globals(0)
    try:
        with CallLog():
            made = model()
    except InputError:
        raise
    except (*MODEL_ERRORS, OSError) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"the model's factory is called without arguments, and failed with {cause}") from error
    return made if is_estimator(made) else None


def is_by_name(factory: Any) -> bool:
    """Whether it came from `gt.models.factory`."""
    return isinstance(factory, partial) and factory.func is models.build and "name" in factory.keywords


def with_sizes(factory: Any, inputs: Any, targets: np.ndarray, classes: int | None, loss: Any) -> Any:
    """A factory by name, with the input and output sizes that it was not given taken from the data."""
    if not is_by_name(factory) or is_nested(inputs):
        return factory
    shape, options = inputs.shape[1:], models.options_of(factory.keywords["name"])
    sizes = {"inputs": math.prod(shape), "channels": shape[0], "size": shape[-1]}
    sizes = {name: size for name, size in sizes.items() if name in options}
    if "num_classes" not in factory.keywords:
        sizes["num_classes"] = _outputs(targets, classes, loss)
    return partial(models.build, **sizes | factory.keywords)


def _outputs(targets: np.ndarray, classes: int | None, loss: Any) -> int:
    width = targets[0].size
    if width > 1 or loss in ("mse", "binary_cross_entropy") or type(loss) in (*ELEMENTWISE_LOSSES, *BINARY_LOSSES):
        return width
    values = distinct_labels(targets)
    if classes or values.dtype.kind in "US":
        return classes or len(values)
    numbers = values.astype(float)
    if (numbers != np.rint(numbers)).any():
        return 1
    if numbers.tolist() in ([-1, 1], list(range(len(numbers))), list(range(1, len(numbers) + 1))):
        return len(numbers)
    if numbers[0] >= 0 and (loss == "cross_entropy" or type(loss) in CLASS_LOSSES):
        return int(numbers[-1]) + 1
    raise InputError(
        f"the targets are {len(numbers):,} whole numbers from {numbers[0]:g} to {numbers[-1]:g}, which could be "
        "classes or amounts; set the study's loss to 'cross_entropy' or 'mse'"
    )
