"""How a network is trained, apart from its objective."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from gemtheory.data.augmentation import Augmentation
from gemtheory.errors import InputError
from gemtheory.settings import Count, Index, Portion, Positive, Settings, Share, Weight
from gemtheory.study import optimizers

Momentum = Annotated[float, Field(ge=0, lt=1)]
DEFAULT_LR = 1e-3


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    """How a network is trained. All settings are keywords.

    Parameters
    ----------
    optimizer
        "adam", "adamw" or "sgd"; any `torch.optim` class or its name; or a `functools.partial` of one.
    lr, epochs, batch_size
        The learning rate, the number of passes over the training set, and the examples in each step.
    momentum, nesterov, betas, eps, weight_decay
        As in torch. What is left unset is up to the optimiser.
    no_decay
        Exempt from weight decay: "none"; normalisation layers, "norms"; or all "vectors", and what the model's
        `no_weight_decay` lists.
    clip_norm
        The largest norm of a network's gradient.
    schedule
        "constant"; "step", with `milestones` and `decay`; or "cosine", down to `min_lr`.
    milestones, decay, min_lr
        The rate is multiplied by `decay` after each of the epochs in `milestones`. A cosine ends at `min_lr`.
    warmup_epochs, warmup_start
        The rate first rises in a line, from the share `warmup_start` of `lr`.
    schedule_per
        Whether the rate changes each "epoch" or each "step".
    schedule_epochs
        The length that milestones and warm-up are written for. They scale if `epochs` differs.
    label_smoothing, class_weights
        Of the loss that is minimised, never of the one that is measured. Weights are "balanced", or one for each class.
    early_stopping
        Stop after this many epochs without a lower validation loss, and restore the best epoch's weights.
    drop_last
        Leave out an epoch's last batch if it is short.
    micro_batches
        The number of forward passes that a batch is cut into, to save memory.
    precision
        "model" for the model's own, "float64", or "bfloat16" for autocast in training.
    augmentation
        For images: a dict of settings such as `{"crop": "padded", "flip": True}`. The manual's Studies page lists them.

    Examples
    --------
    >>> recipe = gt.Recipe(optimizer="sgd", lr=0.5, epochs=30, schedule="step", milestones=[10, 20], decay=0.5)
    >>> [recipe.learning_rate(epoch) for epoch in (0, 10, 20)]
    [0.5, 0.25, 0.125]
    """

    optimizer: Any = "adam"
    lr: Weight = DEFAULT_LR
    epochs: Index = 50
    batch_size: Count = 64
    clip_norm: Positive | None = None
    momentum: Momentum = 0.0
    nesterov: bool = False
    betas: tuple[Momentum, Momentum] = (0.9, 0.999)
    eps: Positive = 1e-8
    weight_decay: Weight | None = None
    no_decay: Literal["none", "norms", "vectors"] = "none"
    schedule: Literal["constant", "step", "cosine"] = "constant"
    schedule_per: Literal["epoch", "step"] = "epoch"
    schedule_epochs: Count | None = None
    milestones: tuple[Positive, ...] = ()
    decay: Portion = 0.1
    warmup_epochs: Weight = 0.0
    warmup_start: Share = 0.0
    min_lr: Weight = 0.0
    label_smoothing: Share = 0.0
    class_weights: Literal["balanced"] | tuple[Weight, ...] | None = None
    early_stopping: Count | None = None
    drop_last: bool = False
    micro_batches: Count = 1
    precision: Literal["model", "float64", "bfloat16"] = "model"
    augmentation: Augmentation = field(default_factory=Augmentation)

    def __post_init__(self) -> None:
        object.__setattr__(self, "optimizer", optimizers.checked_optimizer(self.optimizer))
        if self.lr == DEFAULT_LR:
            object.__setattr__(self, "lr", optimizers.own_options(self.optimizer).get("lr", DEFAULT_LR))
        if hasattr(self.class_weights, "tolist"):
            object.__setattr__(self, "class_weights", self.class_weights.tolist())  # type: ignore[union-attr]
        super().__post_init__()
        if (self.schedule == "step") != bool(self.milestones):
            raise InputError("schedule='step' and milestones go together")
        if self.optimizer in ("adam", "adamw") and self.momentum:
            raise InputError(f"momentum is a setting of sgd; {self.optimizer} takes betas")
        own = optimizers.own_options(self.optimizer)
        if self.nesterov and not (self.momentum or own.get("momentum")):
            raise InputError("nesterov needs sgd with a momentum above 0")
        for name, value in self.optimizer_options().items():
            if not optimizers.takes(self.optimizer, name):
                raise InputError(f"the optimiser {optimizers.class_of(self.optimizer).__name__} has no setting {name}")
            if own.get(name, value) != value:
                raise InputError(f"the recipe's {name} is {value}, and its optimiser's own is {own[name]}; give one")

    def optimizer_options(self) -> dict[str, Any]:
        """The keywords for the optimiser's class. What the recipe leaves unset is up to that class."""
        chosen = {name: getattr(self, name) for name, unset in optimizers.UNSET.items() if getattr(self, name) != unset}
        if self.optimizer == "sgd":
            chosen = {name: value for name, value in chosen.items() if name not in ("betas", "eps")}
        return {"lr": self.lr, **chosen}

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
