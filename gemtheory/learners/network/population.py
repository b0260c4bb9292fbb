"""The networks that one loop trains. A back end is a kind of `Population`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gemtheory.data.nested import as_arguments
from gemtheory.errors import InputError
from gemtheory.seeds import Keys


class Population(ABC):
    size: int
    module: nn.Module
    device: torch.device

    @property
    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """Parameters and buffers, each a view [R, …] of what is trained."""

    @abstractmethod
    def __call__(self, inputs: Any, keys: Keys | None = None) -> Tensor:
        """Outputs [R, B, …] for inputs [R, B, …], or [1, B, …] that all members share."""

    def evaluating(self) -> AbstractContextManager[None]:
        return evaluating(self.module)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: value.detach().cpu().numpy() for name, value in self.state.items()}

    def fits(self, weights: Mapping[str, np.ndarray]) -> bool:
        return {name: value.shape for name, value in weights.items()} == {k: v.shape for k, v in self.state.items()}

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        if not self.fits(weights):
            raise InputError(
                "the stored weights are not those of the study's model, as when fit returns another kind of module; "
                "they are in runs.arrays, under names that start with 'weights.'"
            )
        for name, value in self.state.items():
            value.detach().copy_(torch.from_numpy(weights[name]))

    def weight_norms(self) -> np.ndarray:
        """Of each parameter that takes gradients, [R, parameters]."""
        state, names = self.state, [name for name, value in self.module.named_parameters() if value.requires_grad]
        norms = [state[name].detach().reshape(self.size, -1).norm(dim=1).float() for name in names or state]
        return torch.stack(norms, dim=1).cpu().numpy() if norms else np.zeros((self.size, 0), np.float32)


def state_of(module: nn.Module) -> dict[str, Tensor]:
    return dict(chain(module.named_parameters(), module.named_buffers()))


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each part is in the mode that it was in before."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        module.train(modes[0][1])  # a module may do more in `train` than set the flags
        for part, training in modes:
            if part.training != training:
                part.training = training


def logits_of(module: Any, inputs: Any) -> Any:
    arguments, keywords = as_arguments(inputs)
    return logits_in(module(*arguments, **keywords))


def logits_in(outputs: Any) -> Any:
    """A model may return a tensor, or something that holds one as `logits`."""
    if isinstance(outputs, Tensor):
        return outputs
    return outputs.get("logits", outputs) if isinstance(outputs, Mapping) else getattr(outputs, "logits", outputs)
