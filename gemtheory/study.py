"""`Study`: what to train, what is random, and what to measure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from gemtheory.data.sampling import Source
from gemtheory.errors import InputError, unknown
from gemtheory.objectives import ERM, FromFunction, Objective
from gemtheory.recipe import Recipe
from gemtheory.settings import Count, Index, Settings
from gemtheory.tasks import LOSS_NAMES

MAX_RUNS = 10_000_000
MAX_NAME_LENGTH = 200


@dataclass(frozen=True, eq=False)
class Study(Settings):
    """Each objective is trained `draws` × `seeds` × `orders` times, on the same data, weights and batches."""

    name: str
    data: Any
    model: Any  # a callable that returns a new nn.Module
    recipe: Recipe = field(default_factory=Recipe)
    objectives: dict[str, Any] = field(default_factory=lambda: {"erm": ERM()})
    draws: Count = 30  # training sets
    seeds: Count = 1  # initialisations for each draw
    orders: Count = 1  # batch orders for each initialisation
    root_seed: Index = 0
    loss: Any = None  # one of LOSS_NAMES, or a function that gives each example's loss; by default from the targets
    curve_every: Count | None = None
    curve_epochs: tuple[Index, ...] = ()
    test_shifts: dict[str, Callable[..., Any]] = field(default_factory=dict)
    probes: Any = None  # inputs on which each network's outputs are kept
    keep_weights: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (self.name, *self.objectives, *self.test_shifts):
            if not name.strip() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
                raise InputError(f"a name needs 1 to {MAX_NAME_LENGTH} printable characters, unlike {name!r:.60}")
        if not isinstance(self.data, Source):
            raise InputError(f"data must be a source such as gt.data.Arrays(…), not {type(self.data).__name__}")
        if isinstance(self.model, nn.Module) or not callable(self.model):
            raise InputError("model must be a callable that returns a new nn.Module, such as `lambda: MyNet()`")
        if not (self.loss is None or callable(self.loss) or self.loss in LOSS_NAMES):
            raise unknown("loss", self.loss, LOSS_NAMES)
        if not self.objectives:
            raise InputError("a study needs at least one objective")
        object.__setattr__(self, "objectives", {name: _objective(name, one) for name, one in self.objectives.items()})
        total = self.runs_per_objective * len(self.objectives)
        if total > MAX_RUNS:
            raise InputError(f"this study has {total:,} runs; the limit is {MAX_RUNS:,}")
        if max(self.curve_epochs, default=0) > self.recipe.epochs:
            raise InputError(f"curve epoch {max(self.curve_epochs)} is past the recipe's {self.recipe.epochs} epochs")

    @property
    def runs_per_objective(self) -> int:
        return self.draws * self.seeds * self.orders

    @property
    def measured_epochs(self) -> tuple[int, ...]:
        """Curves end with the last epoch."""
        regular = range(0, self.recipe.epochs + 1, self.curve_every) if self.curve_every else ()
        chosen = {*regular, *self.curve_epochs}
        return tuple(sorted(chosen | {self.recipe.epochs})) if chosen else ()


def _objective(name: str, given: Any) -> Objective:
    if isinstance(given, Objective):
        return given
    if isinstance(given, type | nn.Module) or not callable(given):
        raise InputError(
            f"objective {name!r} must be an instance such as gt.GEM(), or a function of a gt.Batch, not {given!r:.60}"
        )
    return FromFunction(given)
