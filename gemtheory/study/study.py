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
    """What to train, what is random, and what to measure. Give it to `gt.run`.

    Each arm is fitted `draws` × `seeds` × `orders` times, on the same data, initial weights and batches as the others.

    Parameters
    ----------
    name
        Under which the study is stored.
    data
        A source from `gt.data`.
    model
        A callable that returns a new `nn.Module`, or a scikit-learn estimator. An arm may have its own.
    recipe
        How networks are trained: a `gt.Recipe`.
    objectives
        The arms by name. Each is an objective such as `gt.GEM()`, a function of a `gt.Batch`, or a `gt.Method`.
    draws, seeds, orders
        The number of training sets, of initialisations for each, and of batch orders for each of those.
    root_seed
        The root of every random stream.
    loss
        "cross_entropy", "binary_cross_entropy", "mse", or a function of (outputs, targets) that gives each example's
        loss. By default it follows from the targets.
    curve_every, curve_epochs
        Also measure every so many epochs, and after these numbers of epochs.
    test_shifts
        Named distortions of the test inputs, under each of which the runs are also scored.
    probes
        Inputs on which each model's outputs are kept, such as `gt.data.grid()`.
    keep_weights
        Store the final weights, for `gt.networks` and `gt.rescore`.
    keep_outputs
        Store the outputs on the test set even where they are many, for AUC and `gt.bias_variance`.
    metrics
        Scores besides the loss: a list of "zero_one", "brier", "calibrated" and "augmented", or a dict of names and
        functions of (outputs, targets). Read them with `Runs.scored_by`.
    class_axis
        1 or -1: where the classes lie in logits whose shape leaves that open.

    Examples
    --------
    >>> arms = {"erm": gt.ERM(), "gem": gt.GEM()}
    >>> study = gt.Study("spirals", gt.data.Spirals(100), gt.models.factory("mlp"), gt.Recipe(epochs=2), arms, draws=3)
    >>> len(gt.run(study, progress=False))
    6
    """

    name: str
    data: Any
    model: Any = None
    recipe: Recipe = field(default_factory=Recipe)
    objectives: dict[str, Any] = field(default_factory=lambda: {"erm": ERM()})
    draws: Count = 30
    seeds: Count = 1
    orders: Count = 1
    root_seed: Index = 0
    loss: Any = None
    curve_every: Count | None = None
    curve_epochs: tuple[Index, ...] = ()
    test_shifts: dict[str, Callable[..., Any]] = field(default_factory=dict)
    probes: Any = None
    keep_weights: bool = False
    keep_outputs: bool = False
    metrics: Any = ()
    class_axis: Literal[1, -1] | None = None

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
        if isinstance(self.loss, type):
            raise InputError(f"loss must be an instance, such as {self.loss.__name__}(reduction='none'), not a class")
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
