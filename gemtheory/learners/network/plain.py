"""The plain back end, which defines training: the user's own module, `backward`, and a `torch.optim` optimiser."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from gemtheory.data.nested import map_leaves
from gemtheory.learners.network.convolutions import put_channels_last
from gemtheory.learners.network.population import Population, logits_of, state_of
from gemtheory.seeds import Keys, seed_globals


class Plain(Population):
    """An ordinary module, as a population of one."""

    size = 1

    def __init__(
        self, module: nn.Module, device: torch.device, channels_last: bool = False, bfloat16: bool = False
    ) -> None:
        self.module, self.device, self.channels_last = module.to(device), device, channels_last
        if channels_last:
            put_channels_last(module, device, bfloat16)
        self.in_training: nn.Module = module

    @property
    def state(self) -> dict[str, Tensor]:
        # Looked up afresh, as a module may replace a tensor instead of updating it.
        return {name: value.detach()[None] for name, value in state_of(self.module).items()}

    def __call__(self, inputs: Any, keys: Keys | None = None) -> Tensor:
        if keys:
            seed_globals(keys.host[0])
        own = map_leaves(lambda part: part[0], inputs)
        if self.channels_last:
            own = own.contiguous(memory_format=torch.channels_last)
        return logits_of(self.in_training if torch.is_grad_enabled() else self.module, own)[None]

    def backward(self, objectives: Sequence[Callable[[], Tensor]]) -> Tensor:
        """Add the gradient of each objective to `.grad`, and give their sum. Each graph is freed before the next."""
        values = []
        for objective in objectives:
            value = objective()
            value.backward()
            values.append(value.detach())
        return sum(values[1:], values[0])


class Replicated(Plain):
    """One network on every rank, under DDP."""

    def __init__(
        self, module: nn.Module, device: torch.device, channels_last: bool = False, bfloat16: bool = False
    ) -> None:
        super().__init__(module, device, channels_last, bfloat16)
        self.in_training = self.parallel = nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def backward(self, objectives: Sequence[Callable[[], Tensor]]) -> Tensor:
        total = torch.zeros((), device=self.device)
        for objective in objectives:
            with nullcontext() if objective is objectives[-1] else self.parallel.no_sync():
                value = objective()
                (value * torch.distributed.get_world_size()).backward()  # DDP averages; the parts must add up
            total = total + value.detach()
        return total
