"""torch's fused optimisers. They act element by element, so a stack's members stay apart."""

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from gemtheory.recipe import Recipe
from gemtheory.training.population import VECTOR, Gradients, Population, Stacked, whole_vectors

ADAMW_DECAY = 0.01


class Optimizer:
    def __init__(self, recipe: Recipe, population: Population) -> None:
        self.recipe, self.population = recipe, population
        self.weights = [weight.detach() for weight in population.trained.values()]
        if isinstance(population, Stacked):
            # The kernels round a partial last vector differently, which would tie a result to its place in the stack.
            self.weights = [
                w.as_strided([whole_vectors(w.numel())], [1]) if w.numel() % VECTOR else w for w in self.weights
            ]
        moments = ("first", "second") if recipe.optimizer != "sgd" else ("first",) * bool(recipe.momentum)
        self.slots = {moment: [torch.zeros_like(weight) for weight in self.weights] for moment in moments}
        self.slots["steps"] = [torch.zeros((), device=weight.device) for weight in self.weights]
        decay = ADAMW_DECAY * (recipe.optimizer == "adamw") if recipe.weight_decay is None else recipe.weight_decay
        self.groups: dict[float, list[int]] = {}
        for index, name in enumerate(population.trained):
            self.groups.setdefault(0.0 if self._is_exempt(name) else decay, []).append(index)

    @property
    def state(self) -> dict[str, Tensor]:
        return {f"{slot}.{index}": value for slot, values in self.slots.items() for index, value in enumerate(values)}

    def step(self, gradients: Gradients, lr: float) -> None:
        recipe = self.recipe
        present = {index: g.to_dense() if g.is_sparse else g for index, g in enumerate(gradients) if g is not None}
        if recipe.clip_norm:
            present = self._clipped(present, recipe.clip_norm)
        for decay, group in self.groups.items():
            used = [index for index in group if index in present]
            weights = [self.weights[index] for index in used]
            grads = [_laid_out_like(self.weights[index], present[index]) for index in used]
            slots = {slot: [values[index] for index in used] for slot, values in self.slots.items()}
            shared = {"fused": True, "lr": lr, "weight_decay": decay, "maximize": False}
            if recipe.optimizer == "sgd":
                own = {"momentum": recipe.momentum, "dampening": 0.0, "nesterov": recipe.nesterov}
                sgd(weights, grads, slots.get("first", [None] * len(used)), **own, **shared)  # type: ignore[arg-type]
            else:
                own = {"beta1": recipe.betas[0], "beta2": recipe.betas[1], "eps": recipe.eps, "amsgrad": False}
                own["decoupled_weight_decay"] = recipe.optimizer == "adamw"
                adam(weights, grads, slots["first"], slots["second"], [], slots["steps"], **own, **shared)  # type: ignore[arg-type]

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

    def _is_exempt(self, name: str) -> bool:
        module = self.population.module
        if self.recipe.no_decay == "norms":
            return "Norm" in type(module.get_submodule(name.rpartition(".")[0])).__name__
        if self.recipe.no_decay == "vectors":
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
