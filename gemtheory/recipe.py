"""How a network is trained, apart from its objective."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from gemtheory.errors import InputError
from gemtheory.settings import Count, Index, Portion, Positive, Settings, Share, Weight

Momentum = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class Augmentation(Settings):
    """What happens to images. `crop` and the settings after it act in training only."""

    size: Count | None = None  # the side that the network sees; None keeps the images' own
    resize: Count | None = None  # the shorter side before the centre crop of a measurement; by default `size`
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    mean: tuple[float, ...] | None = None  # by default, the data set's
    std: tuple[Positive, ...] | None = None
    crop: Literal["none", "padded", "resized"] = "none"
    padding: Index = 4
    train_size: Count | None = None  # of a resized crop; by default `size`
    flip: bool = False
    policy: str | None = None  # "trivial" for TrivialAugmentWide, or one of timm's "rand-…" policies
    erase: Share = 0.0
    erase_with: Literal["zeros", "noise"] = "zeros"
    mixup: Weight = 0.0
    cutmix: Weight = 0.0
    repeats: Count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size is None and (self.crop == "resized" or self.resize or self.train_size):
            raise InputError("a resized crop, resize and train_size each need the augmentation's size")
        if self.policy and self.policy != "trivial" and not self.policy.startswith("rand"):
            raise InputError(f"policy must be 'trivial' or one of timm's 'rand-…' policies, not {self.policy!r}")


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    optimizer: Literal["sgd", "adam", "adamw"] = "adam"
    lr: Weight = 1e-3
    epochs: Index = 50
    batch_size: Count = 64
    clip_norm: Positive | None = None  # of each network's own gradient
    momentum: Momentum = 0.0
    nesterov: bool = False
    betas: tuple[Momentum, Momentum] = (0.9, 0.999)
    eps: Positive = 1e-8
    weight_decay: Weight | None = None  # as in torch: 0.01 for AdamW, otherwise 0
    no_decay: Literal["none", "norms", "vectors"] = "none"
    schedule: Literal["constant", "step", "cosine"] = "constant"
    schedule_per: Literal["epoch", "step"] = "epoch"
    schedule_epochs: Count | None = None  # the length that milestones and warm-up are written for, if not `epochs`
    milestones: tuple[Positive, ...] = ()  # the rate is multiplied by `decay` after each of these epochs
    decay: Portion = 0.1
    warmup_epochs: Weight = 0.0
    warmup_start: Share = 0.0  # as a share of `lr`
    min_lr: Weight = 0.0
    label_smoothing: Share = 0.0  # of the objective's first term
    drop_last: bool = False
    micro_batches: Count = 1  # parts of a batch, each with its own forward pass; ranks share them out
    precision: Literal["model", "float64", "bfloat16"] = "model"
    augmentation: Augmentation = field(default_factory=Augmentation)

    def __post_init__(self) -> None:
        if isinstance(self.optimizer, str):
            object.__setattr__(self, "optimizer", self.optimizer.lower())
        super().__post_init__()
        if (self.schedule == "step") != bool(self.milestones):
            raise InputError("schedule='step' and milestones go together")
        if self.optimizer != "sgd" and self.momentum:
            raise InputError(f"momentum is a setting of sgd; {self.optimizer} takes betas")
        if self.nesterov and not self.momentum:
            raise InputError("nesterov needs sgd with a momentum above 0")

    def learning_rate(self, epoch: int, share_of_epoch: float = 0.0) -> float:
        """The rate in the epoch numbered from 0."""
        length = self.schedule_epochs or self.epochs
        elapsed = epoch + (share_of_epoch if self.schedule_per == "step" else 0)
        time = elapsed * length / self.epochs
        if time < self.warmup_epochs:
            start = self.warmup_start
            if start == 0 and self.schedule_per == "epoch":  # a whole epoch at a rate of zero would be wasted
                start = min(length / self.epochs / self.warmup_epochs, 1)
            return self.lr * (start + (1 - start) * time / self.warmup_epochs)
        if self.schedule == "cosine":
            angle = math.pi * (time - self.warmup_epochs) / (length - self.warmup_epochs)
            return self.min_lr + (self.lr - self.min_lr) * (1 + math.cos(angle)) / 2
        return self.lr * self.decay ** sum(time >= milestone for milestone in self.milestones)

    def batch_edges(self, n: int, fold_lone_example: bool = False) -> list[int]:
        """Where an epoch's batches start and end. BatchNorm cannot train on one example, so it may join the last."""
        edges = list(range(0, n + 1, self.batch_size))
        if len(edges) == 1 or (edges[-1] < n and not self.drop_last):
            edges.append(n)
        if fold_lone_example and len(edges) > 2 and edges[-1] - edges[-2] == 1:
            del edges[-2]
        return edges
