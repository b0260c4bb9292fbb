"""The stacked back end: R copies of one module, run as one batched model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gemtheory.data.nested import as_arguments, leaves, map_leaves
from gemtheory.learners.network.member_ops import MemberOps
from gemtheory.learners.network.population import Population, logits_in, state_of
from gemtheory.learners.network.python_state import alike_but_for_weights
from gemtheory.seeds import Keys

VECTOR = 16  # elements in the widest register
Gradients = Sequence[Tensor | None]


class CannotStack(Exception):
    """The networks would not train together as they do alone."""


class Stacked(Population):
    """`state` holds the members' values [R, …] of each of `module`'s parameters and buffers."""

    def __init__(self, module: nn.Module, state: dict[str, Tensor], device: torch.device) -> None:
        self.size, self.module, self.device = len(next(iter(state.values()))), module, device
        self._state = {name: _with_room(values, device) for name, values in state.items()}
        trained = (name for name, value in state_of(module).items() if value.requires_grad)
        self.trained = {name: self._state[name].requires_grad_() for name in trained}
        self._slots = _slots_of(self.module)
        self._dropout_tables: dict[Any, Tensor] = {}

    @staticmethod
    def of(modules: Sequence[nn.Module], device: torch.device) -> "Stacked":
        if not alike_but_for_weights(modules):
            raise CannotStack("the factory's networks differ in more than their parameters and buffers")
        states = [state_of(module) for module in modules]
        stacked = {name: torch.stack([state[name].detach() for state in states]) for name in states[0]}
        return Stacked(modules[0], stacked, device)

    @property
    def state(self) -> dict[str, Tensor]:
        return self._state

    def __call__(self, inputs: Any, keys: Keys | None = None) -> Tensor:
        shared = len(leaves(inputs)[0]) < self.size
        if shared:
            inputs = map_leaves(lambda part: part[0], inputs)
        axes = (0, None if shared else 0, None if keys is None else 0)
        return torch.vmap(self.member, axes)(self._state, inputs, keys and keys.device)

    def member(self, state: dict[str, Tensor], inputs: Any, key: Tensor | None, under_vmap: bool = True) -> Tensor:
        with MemberOps(key, self._dropout_tables, under_vmap):
            filled = {slot: state[name] for slot, name in self._slots.items()}
            return logits_in(torch.func.functional_call(self.module, filled, *as_arguments(inputs), tie_weights=False))

    def gradients(self, objectives: Sequence[Callable[[], Tensor]]) -> Gradients:
        """Of the objectives' sum, for each tensor in `trained`. Each graph is freed before the next is built."""
        total: Gradients = [None] * len(self.trained)
        for objective in objectives:
            part = torch.autograd.grad(objective(), list(self.trained.values()), allow_unused=True)
            total = [_added(before, more) for before, more in zip(total, part, strict=True)]
        return total


def _slots_of(module: nn.Module) -> dict[str, str]:
    """For each attribute that holds a parameter or buffer, the name of that tensor in the module's state.

    Each is listed once: torch would swap the attributes of a layer that is used twice two times, and not restore them.
    """
    names = {id(tensor): name for name, tensor in state_of(module).items()}
    return {
        slot: names[id(tensor)]
        for prefix, part in module.named_modules()
        for listed in (part.named_parameters, part.named_buffers)
        for slot, tensor in listed(prefix, recurse=False, remove_duplicate=False)
    }


def _added(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    if first is None or second is None:
        return second if first is None else first
    return first + second


def _with_room(stacked: Tensor, device: torch.device) -> Tensor:
    """A copy with room after it up to a whole vector, for the optimiser."""
    room = torch.zeros(whole_vectors(stacked.numel()), dtype=stacked.dtype, device=device)
    return room[: stacked.numel()].view(stacked.shape).copy_(stacked).detach()


def whole_vectors(elements: int) -> int:
    return -(-elements // VECTOR) * VECTOR
