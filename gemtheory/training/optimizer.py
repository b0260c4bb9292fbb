"""SGD, Adam and AdamW. They act element by element, so a stack's members stay apart."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from gemtheory.recipe import Recipe
from gemtheory.training.population import VECTOR, Gradients, Population, Stacked, whole_vectors

ADAMW_DECAY = 0.01


class Optimizer:
    """torch's fused kernels."""

    def __init__(self, recipe: Recipe, population: Population) -> None:
        self.recipe, self.population = recipe, population
        self.weights = [self._as_updated(weight.detach()) for weight in population.trained.values()]
        moments = ("first", "second") if recipe.optimizer != "sgd" else ("first",) * bool(recipe.momentum)
        self.slots = {moment: [torch.zeros_like(weight) for weight in self.weights] for moment in moments}
        self.slots["steps"] = [weight.new_zeros((), dtype=torch.float32) for weight in self.weights]
        decay = ADAMW_DECAY * (recipe.optimizer == "adamw") if recipe.weight_decay is None else recipe.weight_decay
        self.groups: dict[float, list[int]] = {}
        for index, name in enumerate(population.trained):
            self.groups.setdefault(0.0 if _is_exempt(recipe, population.module, name) else decay, []).append(index)

    def _as_updated(self, weight: Tensor) -> Tensor:
        """The kernels round a partial last vector differently, which would tie a result to its place in the stack."""
        if isinstance(self.population, Stacked) and weight.numel() % VECTOR:
            return weight.as_strided([whole_vectors(weight.numel())], [1])
        return weight

    @property
    def state(self) -> dict[str, Tensor]:
        return {f"{slot}.{index}": value for slot, values in self.slots.items() for index, value in enumerate(values)}

    def step(self, gradients: Gradients, lr: Any) -> None:
        present = {index: g.to_dense() if g.is_sparse else g for index, g in enumerate(gradients) if g is not None}
        if self.recipe.clip_norm:
            present = self._clipped(present, self.recipe.clip_norm)
        for decay, group in self.groups.items():
            used = [index for index in group if index in present]
            slots = {slot: [values[index] for index in used] for slot, values in self.slots.items()}
            if used:
                self._update([self.weights[i] for i in used], [present[i] for i in used], slots, lr, decay)

    def _update(
        self, weights: list[Tensor], gradients: list[Tensor], slots: dict[str, Any], lr: Any, decay: float
    ) -> None:
        recipe, gradients = self.recipe, list(map(_laid_out_like, weights, gradients))
        slots = slots | {name: list(map(_in_memory_order, slots[name], weights)) for name in slots.keys() - {"steps"}}
        gradients, weights = (list(map(_in_memory_order, tensors, weights)) for tensors in (gradients, weights))
        options: dict[str, Any] = {"fused": True, "lr": lr, "weight_decay": decay, "maximize": False}
        if recipe.optimizer == "sgd":
            options |= {"momentum": recipe.momentum, "dampening": 0.0, "nesterov": recipe.nesterov}
            sgd(weights, gradients, slots.get("first", [None] * len(weights)), **options)
        else:
            options |= {"beta1": recipe.betas[0], "beta2": recipe.betas[1], "eps": recipe.eps, "amsgrad": False}
            options["decoupled_weight_decay"] = recipe.optimizer == "adamw"
            adam(weights, gradients, slots["first"], slots["second"], [], slots["steps"], **options)

    def _clipped(self, gradients: dict[int, Tensor], limit: float) -> dict[int, Tensor]:
        """As `clip_grad_norm_`, by each member's own norm."""
        views = [self.population.by_member(gradient)[..., None] for gradient in gradients.values()]
        norms = torch.stack([torch.linalg.vector_norm(view, dim=list(range(1, view.ndim))) for view in views], dim=1)
        scale = (limit / (torch.linalg.vector_norm(norms, dim=1) + 1e-6)).clamp(max=1)
        # Not in place: autograd may give two parameters the same tensor.
        return {
            index: (view * scale.view(-1, *[1] * (view.ndim - 1))).view(gradient.shape)
            for (index, gradient), view in zip(gradients.items(), views, strict=True)
        }


class TraceableOptimizer(Optimizer):
    """The same updates as plain tensor operations, which a compiler fuses with the gradients. `lr` is a tensor."""

    def _as_updated(self, weight: Tensor) -> Tensor:
        return weight

    def _update(
        self, weights: list[Tensor], gradients: list[Tensor], slots: dict[str, Any], lr: Any, decay: float
    ) -> None:
        recipe, (beta1, beta2), steps = self.recipe, self.recipe.betas, slots["steps"][0].add_(1).double()
        for count in slots["steps"][1:]:  # kept up, so that an uncompiled run can take over a checkpoint
            count.add_(1)
        # Stacked, so that they are computed once and not for every element.
        scalars = torch.stack(
            [lr * (1 - beta2**steps).sqrt() / (1 - beta1**steps), recipe.eps * (1 - beta2**steps).sqrt(), lr]
        )
        step_size, eps, lr = scalars.to(weights[0].dtype)
        for index, (weight, gradient) in enumerate(zip(weights, gradients, strict=True)):
            if decay and recipe.optimizer == "adamw":
                weight.mul_(1 - lr * decay)
            elif decay:
                gradient = gradient + decay * weight
            if recipe.optimizer != "sgd":
                first = slots["first"][index].mul_(beta1).add_((1 - beta1) * gradient)
                second = slots["second"][index].mul_(beta2).add_((1 - beta2) * gradient * gradient)
                weight.sub_(step_size * first / (second.sqrt() + eps))
            elif recipe.momentum:
                velocity = slots["first"][index].mul_(recipe.momentum).add_(gradient)
                weight.sub_(lr * (gradient + recipe.momentum * velocity if recipe.nesterov else velocity))
            else:
                weight.sub_(lr * gradient)


def _is_exempt(recipe: Recipe, module: nn.Module, name: str) -> bool:
    if recipe.no_decay == "norms":
        return "Norm" in type(module.get_submodule(name.rpartition(".")[0])).__name__
    if recipe.no_decay == "vectors":
        own_list = module.no_weight_decay() if hasattr(module, "no_weight_decay") else ()  # type: ignore[operator]
        return module.get_parameter(name).ndim <= 1 or name.endswith("bias") or name in own_list
    return False


def _laid_out_like(weight: Tensor, gradient: Tensor) -> Tensor:
    """The fused kernels walk through memory without looking at strides."""
    if gradient.shape != weight.shape:
        return torch.constant_pad_nd(gradient.reshape(-1), [0, weight.numel() - gradient.numel()])
    if gradient.stride() == weight.stride() or (gradient.is_contiguous() and weight.is_contiguous()):
        return gradient
    return torch.empty_like(weight).copy_(gradient)


def _in_memory_order(tensor: Tensor, weight: Tensor) -> Tensor:
    """A view with its axes ordered as the weight's strides are. A CPU's kernels would copy any other there and back."""
    return tensor if weight.is_contiguous() else tensor.permute(sorted(range(weight.ndim), key=weight.stride)[::-1])
