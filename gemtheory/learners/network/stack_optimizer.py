"""SGD, Adam and AdamW for a stack. They act element by element, so a stack's members stay apart."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from gemtheory.learners.network.stacked import VECTOR, Gradients, Stacked, whole_vectors
from gemtheory.learners.network.torch_optimizer import is_exempt_from_decay
from gemtheory.study.recipe import Recipe

ADAMW_DECAY = 0.01


class StackOptimizer:
    """torch's fused kernels."""

    def __init__(self, recipe: Recipe, population: Stacked) -> None:
        self.recipe, self.population = recipe, population
        self.weights = [self._as_updated(weight.detach()) for weight in population.trained.values()]
        moments = ["first", "second"]
        if recipe.optimizer == "sgd":
            moments = ["first"] if recipe.momentum else []
        self.slots = {moment: [torch.zeros_like(weight) for weight in self.weights] for moment in moments}
        self.slots["steps"] = [weight.new_zeros((), dtype=torch.float32) for weight in self.weights]
        decay = recipe.weight_decay
        if decay is None:
            decay = ADAMW_DECAY if recipe.optimizer == "adamw" else 0.0
        self.groups: dict[float, list[int]] = {}
        for index, name in enumerate(population.trained):
            own_decay = 0.0 if is_exempt_from_decay(recipe, population.module, name) else decay
            self.groups.setdefault(own_decay, []).append(index)

    def _as_updated(self, weight: Tensor) -> Tensor:
        """The kernels round a partial last vector differently, which would tie a result to its place in the stack."""
        return weight.as_strided([whole_vectors(weight.numel())], [1]) if weight.numel() % VECTOR else weight

    @property
    def state(self) -> dict[str, Tensor]:
        return {f"{slot}.{index}": value for slot, values in self.slots.items() for index, value in enumerate(values)}

    def snapshot(self) -> dict[str, np.ndarray]:
        return {name: value.cpu().numpy() for name, value in self.state.items()}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        for name, value in self.state.items():
            value.copy_(torch.from_numpy(saved[name]))

    def prepared(self, gradients: Gradients) -> Gradients:
        """Clipped, and laid out as `step` takes them."""
        present = clipped(gradients, self.recipe.clip_norm)
        return [_laid_out_like(weight, present[i]) if i in present else None for i, weight in enumerate(self.weights)]

    def step(self, gradients: Gradients, lr: float) -> None:
        for decay, group in self.groups.items():
            used = [index for index in group if gradients[index] is not None]
            slots = {slot: [values[index] for index in used] for slot, values in self.slots.items()}
            if used:
                self._update([self.weights[i] for i in used], [gradients[i] for i in used], slots, lr, decay)

    def _update(
        self, weights: list[Tensor], gradients: list[Any], slots: dict[str, Any], lr: float, decay: float
    ) -> None:
        recipe = self.recipe
        options: dict[str, Any] = {"fused": True, "lr": lr, "weight_decay": decay, "maximize": False}
        if recipe.optimizer == "sgd":
            options |= {"momentum": recipe.momentum, "dampening": 0.0, "nesterov": recipe.nesterov}
            sgd(weights, gradients, slots.get("first", [None] * len(weights)), **options)
        else:
            options |= {"beta1": recipe.betas[0], "beta2": recipe.betas[1], "eps": recipe.eps, "amsgrad": False}
            options["decoupled_weight_decay"] = recipe.optimizer == "adamw"
            adam(weights, gradients, slots["first"], slots["second"], [], slots["steps"], **options)


def clipped(gradients: Gradients, limit: float | None) -> dict[int, Tensor]:
    """The gradients that exist, by their index, scaled as `clip_grad_norm_` would scale each member's."""
    present = {index: g.to_dense() if g.is_sparse else g for index, g in enumerate(gradients) if g is not None}
    if not limit:
        return present
    norms = [torch.linalg.vector_norm(g[..., None], dim=list(range(1, g.ndim + 1))) for g in present.values()]
    scale = (limit / (torch.linalg.vector_norm(torch.stack(norms, dim=1), dim=1) + 1e-6)).clamp(max=1)
    # Not in place: autograd may give two parameters the same tensor.
    return {index: g * scale.view(-1, *[1] * (g.ndim - 1)) for index, g in present.items()}


def _laid_out_like(weight: Tensor, gradient: Tensor) -> Tensor:
    """The fused kernels walk through memory without looking at strides."""
    if gradient.shape != weight.shape:
        return torch.constant_pad_nd(gradient.reshape(-1), [0, weight.numel() - gradient.numel()])
    if gradient.stride() == weight.stride() or (gradient.is_contiguous() and weight.is_contiguous()):
        return gradient
    return torch.empty_like(weight).copy_(gradient)
