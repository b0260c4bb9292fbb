"""`Study`: what to train, what is random, and what to measure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from gemtheory.data.sampling import Source
from gemtheory.errors import InputError, unknown
from gemtheory.measuring.metrics import named_metrics
from gemtheory.measuring.tasks import LOSS_NAMES
from gemtheory.settings import Count, Index, Settings
from gemtheory.study.method import Arm, Method, as_method, as_objective, check_model
from gemtheory.study.objectives import ERM
from gemtheory.study.recipe import Recipe

MAX_RUNS = 10_000_000
MAX_NAME_LENGTH = 200


@dataclass(frozen=True, eq=False)
class Study(Settings):
    """Each arm in `objectives` is fitted `draws` × `seeds` × `orders` times, on the same data, weights and batches.

    docs/studies.md explains each setting.
    """

    name: str
    data: Any
    model: Any = None  # a callable that returns a new nn.Module, or a scikit-learn estimator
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
    keep_outputs: bool = False  # on the test set, however many there are
    metrics: Any = ()  # names such as "zero_one", or {name: function of (outputs, targets)}
    class_axis: Literal[1, -1] | None = None  # of the logits, where their shape leaves it open

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.metrics, str | dict | list | tuple) and not callable(self.metrics):
            raise InputError(f"metrics must be a list of names or a dict of functions, not {self.metrics!r:.60}")
        object.__setattr__(self, "metrics", named_metrics(self.metrics))
        for name in (self.name, *self.objectives, *self.test_shifts, *self.metrics):
            if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
                raise InputError(f"a name needs 1 to {MAX_NAME_LENGTH} printable characters, unlike {name!r:.60}")
        if not isinstance(self.data, Source):
            raise InputError(f"data must be a source such as gt.data.Arrays(…), not {type(self.data).__name__}")
        if self.model is not None:
            check_model(self.model)
        if not (self.loss is None or callable(self.loss) or self.loss in LOSS_NAMES):
            raise unknown("loss", self.loss, LOSS_NAMES)
        if not self.objectives:
            raise InputError("a study needs at least one objective")
        checked = {
            name: given if isinstance(given, Method) else as_objective(given, f"objective {name!r}")
            for name, given in self.objectives.items()
        }
        object.__setattr__(self, "objectives", checked)
        total = self.runs_per_objective * len(self.objectives)
        if total > MAX_RUNS:
            raise InputError(f"this study has {total:,} runs; the limit is {MAX_RUNS:,}")
        if max(self.curve_epochs, default=0) > self.last_epoch:
            raise InputError(f"curve epoch {max(self.curve_epochs)} is past the recipe's {self.last_epoch} epochs")

    @cached_property
    def arms(self) -> dict[str, Arm]:
        arms = {}
        for name, given in self.objectives.items():
            method = as_method(given)
            if method.model is None and self.model is None:
                raise InputError(f"{name!r} has no model; give one to the study, or to its gt.Method")
            try:
                recipe = method.recipe_from(self.recipe)
            except InputError as error:
                raise InputError(f"{name!r}: {error}") from None
            arms[name] = Arm(name, method, self.model if method.model is None else method.model, recipe)
        return arms

    @property
    def runs_per_objective(self) -> int:
        return self.draws * self.seeds * self.orders

    @property
    def last_epoch(self) -> int:
        """Of the arm that trains longest."""
        return max(arm.recipe.epochs for arm in self.arms.values())

    @property
    def measured_epochs(self) -> tuple[int, ...]:
        """Curves end with the last epoch."""
        regular = range(0, self.last_epoch + 1, self.curve_every) if self.curve_every else ()
        chosen = {*regular, *self.curve_epochs}
        return tuple(sorted(chosen | {self.last_epoch})) if chosen else ()
