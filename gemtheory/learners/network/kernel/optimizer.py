"""SGD, Adam and AdamW as plain tensor operations, which the compiler fuses with the gradients.

torch's own read the step's number and rate in Python. Here all that depends on them is a tensor, the step's `rates`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gemtheory.learners.network.stack_optimizer import ADAMW_DECAY, clipped
from gemtheory.learners.network.torch_optimizer import is_exempt_from_decay
from gemtheory.study.recipe import Recipe

# For checking a kernel. With so large an eps, Adam's step follows the gradient's size and not only its sign.
TRIAL_RATES = (0.1, 0.1, 1e-3)


def rates_of(recipe: Recipe, steps: range, steps_per_epoch: int) -> np.ndarray:
    """[steps, 3]: the learning rate, and Adam's step size and eps with its corrections for bias folded in."""
    if recipe.schedule_per == "step":
        places = (divmod(step, steps_per_epoch) for step in steps)
        lr = np.array([recipe.learning_rate(epoch, index / steps_per_epoch) for epoch, index in places])
    else:
        epochs = np.arange(steps.start, steps.stop) // steps_per_epoch
        lr = np.array([recipe.learning_rate(epoch) for epoch in range(epochs[0], epochs[-1] + 1)])[epochs - epochs[0]]
    counts = np.arange(steps.start, steps.stop) + 1
    first, second = 1 - recipe.betas[0] ** counts, np.sqrt(1 - recipe.betas[1] ** counts)
    return np.stack([lr, lr * second / first, recipe.eps * second], axis=1)


class TracedOptimizer:
    def __init__(self, recipe: Recipe, module: nn.Module) -> None:
        self.recipe = recipe
        self.weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        decay = recipe.weight_decay
        if decay is None:
            decay = ADAMW_DECAY if recipe.optimizer == "adamw" else 0.0
        self.decays = {name: 0.0 if is_exempt_from_decay(recipe, module, name) else decay for name in self.weights}
        moments = ["first", "second"]
        if recipe.optimizer == "sgd":
            moments = ["first"] if recipe.momentum else []
        self.moments = {
            f"{moment}.{name}": torch.zeros_like(weight) for name, weight in self.weights.items() for moment in moments
        }

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor | None], rates: Tensor) -> None:
        """`gradients` are those of `weights`, in order."""
        names = list(self.weights)
        as_stack = [None if gradient is None else gradient[None] for gradient in gradients]
        for number, gradient in clipped(as_stack, self.recipe.clip_norm).items():
            self._update(names[number], gradient[0], *rates)

    def _update(self, name: str, gradient: Tensor, lr: Tensor, step_size: Tensor, eps: Tensor) -> None:
        recipe, weight, decay = self.recipe, self.weights[name], self.decays[name]
        if decay and recipe.optimizer == "adamw":
            weight.mul_(1 - lr * decay)
        elif decay:
            gradient = gradient + decay * weight
        if recipe.optimizer != "sgd":
            beta1, beta2 = recipe.betas
            first = self.moments[f"first.{name}"].mul_(beta1).add_(gradient, alpha=1 - beta1)
            second = self.moments[f"second.{name}"].mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
            weight.add_(-step_size * (first / (second.sqrt() + eps)))
        elif recipe.momentum:
            velocity = self.moments[f"first.{name}"].mul_(recipe.momentum).add_(gradient)
            weight.add_(-lr * (gradient + recipe.momentum * velocity if recipe.nesterov else velocity))
        else:
            weight.add_(-lr * gradient)
