"""A recipe's optimiser as a `torch.optim` object, with its schedule and its state for checkpoints."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim

from gemtheory.errors import InputError, first_line
from gemtheory.study import optimizers
from gemtheory.study.recipe import Recipe

# These update each element from its own gradient and state alone, so they keep the networks of a stack apart.
BY_ELEMENT = (
    optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad, optim.Adadelta, optim.Adamax, optim.NAdam,
    optim.RAdam, optim.ASGD, optim.Rprop,
)  # fmt: skip


def acts_by_element(optimizer: Any) -> bool:
    return optimizers.class_of(optimizer) in BY_ELEMENT


def is_exempt_from_decay(recipe: Recipe, module: nn.Module, name: str) -> bool:
    if recipe.no_decay == "norms":
        return "Norm" in type(module.get_submodule(name.rpartition(".")[0])).__name__
    if recipe.no_decay == "vectors":
        own_list = module.no_weight_decay() if hasattr(module, "no_weight_decay") else ()  # type: ignore[operator]
        return module.get_parameter(name).ndim <= 1 or name.endswith("bias") or name in own_list
    return False


class TorchOptimizer:
    """`weights` are those of `module`, or stacks of them, by name."""

    def __init__(self, recipe: Recipe, module: nn.Module, weights: Mapping[str, Tensor], **options: Any) -> None:
        exempt = {name for name in weights if is_exempt_from_decay(recipe, module, name)}
        groups: Any = [value for name, value in weights.items() if name not in exempt]
        if exempt and optimizers.takes(recipe.optimizer, "weight_decay"):
            groups = [
                {"params": groups},
                {"params": [weights[name] for name in weights if name in exempt], "weight_decay": 0.0},
            ]
        else:
            groups = list(weights.values())
        make = optimizers.class_of(recipe.optimizer) if isinstance(recipe.optimizer, str) else recipe.optimizer
        try:
            self.optimizer = make(groups, **recipe.optimizer_options(), **options)
        except (TypeError, ValueError) as error:
            raise InputError(f"the optimiser cannot be made: {first_line(error)}") from error
        self.lr = recipe.lr
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        self.needs_closure = closure is not None and closure.default is closure.empty

    def step(self, compute_gradients: Callable[[], Any], lr: float) -> None:
        if lr != self.lr:  # otherwise the rate is the optimiser's own, which some adapt
            self.lr = lr
            for group in self.optimizer.param_groups:
                group["lr"] = lr

        def closure() -> Any:
            self.optimizer.zero_grad()
            return compute_gradients()

        if self.needs_closure:
            self.optimizer.step(closure)
        else:
            closure()
            self.optimizer.step()

    def snapshot(self) -> dict[str, np.ndarray] | None:
        """None for an optimiser that may hold more than tensors for each weight."""
        if type(self.optimizer) not in BY_ELEMENT:
            return None
        return {
            f"{index}.{name}": value.detach().cpu().numpy()
            for index, state in self.optimizer.state_dict()["state"].items()
            for name, value in state.items()
            if value is not None
        }

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        state: dict[int, dict[str, Tensor]] = {}
        for label, array in saved.items():
            index, name = label.split(".")
            value, weight = torch.from_numpy(array), weights[int(index)]
            if value.shape == weight.shape and name != "step":  # in the weight's own memory layout, as it was made
                value = torch.empty_like(weight).copy_(value)
            state.setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
