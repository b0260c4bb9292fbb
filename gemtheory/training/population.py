"""The networks that one loop trains. This adapter is all that differs between a stack and a single network."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gemtheory.seeds import seed_globals
from gemtheory.training.attributes import plain_attributes
from gemtheory.training.convolutions import put_channels_last
from gemtheory.training.member_ops import MemberOps

VECTOR = 16  # elements in the widest register
Gradients = Sequence[Tensor | None]


class CannotStack(Exception):
    """The members differ in more than their weights."""


class Keys(NamedTuple):
    """One random key for each member, on the host and on the device."""

    host: np.ndarray
    device: Tensor


class Population(ABC):
    size: int
    state: dict[str, Tensor]  # parameters and buffers, each a view [R, …] of what is trained
    trained: dict[str, Tensor]  # the leaves that take gradients
    module: nn.Module

    @abstractmethod
    def __call__(self, inputs: Tensor, keys: Keys | None = None) -> Tensor:
        """Outputs [R, B, …] for inputs [R, B, …], or [1, B, …] that all members share."""

    @abstractmethod
    def by_member(self, gradient: Tensor) -> Tensor:
        """A view [R, …]."""

    def gradients(self, objectives: Sequence[Callable[[], Tensor]]) -> Gradients:
        """Of the objectives' sum. Each graph is freed before the next is built."""
        total: Gradients = [None] * len(self.trained)
        for objective in objectives:
            part = torch.autograd.grad(objective(), list(self.trained.values()), allow_unused=True)
            total = [a if b is None else b if a is None else a + b for a, b in zip(total, part, strict=True)]
        return total


def state_of(module: nn.Module) -> dict[str, Tensor]:
    return dict(chain(module.named_parameters(), module.named_buffers()))


class Stacked(Population):
    """R copies of one module, run as one batched model."""

    def __init__(self, modules: Sequence[nn.Module], device: torch.device) -> None:
        self.size, self.module = len(modules), modules[0]
        states = [state_of(module) for module in modules]
        layouts = [
            (plain_attributes(module), [(name, value.shape, value.requires_grad) for name, value in state.items()])
            for module, state in zip(modules, states, strict=True)
        ]
        if any(layout != layouts[0] for layout in layouts):
            raise CannotStack("the factory's networks differ in more than their parameters and buffers")
        with torch.no_grad():
            self.state = {name: _stack([state[name] for state in states], device) for name in states[0]}
        self.trained = {name: self.state[name].requires_grad_() for name, v in states[0].items() if v.requires_grad}

    def __call__(self, inputs: Tensor, keys: Keys | None = None) -> Tensor:
        def member(state: dict[str, Tensor], x: Tensor, key: Tensor | None) -> Tensor:
            with MemberOps(key):
                return torch.func.functional_call(self.module, state, (x,))

        shared = len(inputs) < self.size
        axes = (0, None if shared else 0, None if keys is None else 0)
        return torch.vmap(member, axes)(self.state, inputs[0] if shared else inputs, keys and keys.device)

    def by_member(self, gradient: Tensor) -> Tensor:
        return gradient

    def holding(self, tensors: Sequence[Tensor]) -> "Stacked":
        """The same stack with other tensors as its state, for tracing."""
        twin = copy.copy(self)
        twin.state = {name: tensor.detach() for name, tensor in zip(self.state, tensors, strict=True)}
        twin.trained = {name: twin.state[name].requires_grad_() for name in self.trained}
        return twin


def _stack(tensors: list[Tensor], device: torch.device) -> Tensor:
    """With room after it up to a whole vector, for the optimiser."""
    stacked = torch.stack(tensors)
    room = torch.zeros(whole_vectors(stacked.numel()), dtype=stacked.dtype, device=device)
    return room[: stacked.numel()].view(stacked.shape).copy_(stacked).detach()


def whole_vectors(elements: int) -> int:
    return -(-elements // VECTOR) * VECTOR


class Single(Population):
    """An ordinary module, as a population of one."""

    size = 1

    def __init__(
        self, module: nn.Module, device: torch.device, channels_last: bool = False, bfloat16: bool = False
    ) -> None:
        self.module, self.channels_last = module.to(device), channels_last
        if channels_last:
            put_channels_last(module, device, bfloat16)
        self.trained = {name: value for name, value in module.named_parameters() if value.requires_grad}
        self.forward: Callable[[Tensor], Tensor] = module

    @property
    def state(self) -> dict[str, Tensor]:  # type: ignore[override]
        # Looked up afresh, as a module may replace a buffer instead of updating it.
        return {name: value.detach()[None] for name, value in state_of(self.module).items()}

    def __call__(self, inputs: Tensor, keys: Keys | None = None) -> Tensor:
        if keys:
            seed_globals(keys.host[0])
        x = inputs[0].contiguous(memory_format=torch.channels_last) if self.channels_last else inputs[0]
        return (self.forward if torch.is_grad_enabled() else self.module)(x)[None]

    def by_member(self, gradient: Tensor) -> Tensor:
        return gradient[None]


class Replicated(Single):
    """One network on every rank, under DDP."""

    def __init__(
        self, module: nn.Module, device: torch.device, channels_last: bool = False, bfloat16: bool = False
    ) -> None:
        super().__init__(module, device, channels_last, bfloat16)
        self.forward = self.parallel = nn.parallel.DistributedDataParallel(self.module, find_unused_parameters=True)

    def gradients(self, objectives: Sequence[Callable[[], Tensor]]) -> Gradients:
        self.module.zero_grad()
        for objective in objectives:
            with nullcontext() if objective is objectives[-1] else self.parallel.no_sync():
                (objective() * torch.distributed.get_world_size()).backward()  # DDP averages; the parts must add up
        return [parameter.grad for parameter in self.trained.values()]
