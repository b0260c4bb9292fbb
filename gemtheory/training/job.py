"""What the loop is given."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from gemtheory.data.sampling import Images, Sampler
from gemtheory.errors import InputError
from gemtheory.objectives import Objective
from gemtheory.recipe import Recipe
from gemtheory.seeds import Purpose, stream
from gemtheory.tasks import Task


@dataclass(frozen=True)
class Execution:
    """How a job is carried out. Apart from the masks of dropout, none of it changes more than rounding."""

    stacked: bool = False
    width: int = 1  # networks in a stack
    compiled: bool = False
    channels_last: bool = False
    measuring_batch: int = 256
    large_products: bool = True  # whether oneDNN is worth its cost for each call
    multithreaded: bool = False  # whether one step is large enough to share among cores
    resumable: bool = True  # whether weights and optimiser are all the state there is


@dataclass(frozen=True, eq=False)
class Job:
    """One objective of a study, checked and ready to train."""

    sampler: Sampler
    model: Any
    task: Task
    recipe: Recipe
    objective: Objective
    root_seed: int
    integer_inputs: bool = False
    has_batch_norm: bool = False
    curve_epochs: tuple[int, ...] = ()
    test_shifts: dict[str, Any] = field(default_factory=dict)
    probes: np.ndarray | None = None
    keep_weights: bool = False
    execution: Execution = Execution()
    key: str = ""

    @property
    def images(self) -> Images | None:
        own, chosen = self.sampler.images, self.recipe.augmentation
        return own and Images(chosen.mean or own.mean, chosen.std or own.std)

    @property
    def batch_edges(self) -> list[int]:
        assert self.sampler.design.n
        return self.recipe.batch_edges(self.sampler.design.n, fold_lone_example=self.has_batch_norm)

    def keys(self, members: np.ndarray, purpose: Purpose) -> np.ndarray:
        """One key for each row (draw, seed, order) of `members`. Batch orders of one seed share their weights."""
        labels = members.T[:2] if purpose == Purpose.INITIALISATION else members.T
        return stream(self.root_seed, purpose, *labels)

    def new_module(self) -> nn.Module:
        module = built(self.model)
        self.objective.adapt(module)
        return module.double() if self.recipe.precision == "float64" else module

    def autocast(self, device: torch.device) -> Any:
        return torch.autocast(device.type, torch.bfloat16, enabled=self.recipe.precision == "bfloat16")


def built(factory: Any) -> nn.Module:
    module = factory()
    if not isinstance(module, nn.Module):
        raise InputError(f"the model's factory must return an nn.Module, not {type(module).__name__}")
    return module
