"""`Method`: one arm of a study, with whatever it does differently from the study."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

from torch import nn

from gemtheory.data.augmentation import Augmentation
from gemtheory.errors import InputError, unknown
from gemtheory.settings import construct
from gemtheory.study import optimizers
from gemtheory.study.objectives import ERM, FromFunction, Objective
from gemtheory.study.recipe import Recipe

RECIPE_SETTINGS = tuple(item.name for item in fields(Recipe))


class Method:
    """An arm of a study. It gets the other arms' draws, and their initial weights and batches where those fit.

    Parameters
    ----------
    objective
        What our loop minimises: `gt.ERM()` by default, another `gt.Objective`, or a function of a `gt.Batch`.
    model
        In place of the study's: a callable that returns a new `nn.Module`, or a scikit-learn estimator.
    fit
        Your own training loop, `fit(model, run)`, in place of ours. `run` is a `gt.Run`. It returns nothing, or
        another module to measure, such as an average of the weights.
    **settings
        Changes to the study's recipe, such as `lr=0.01` or `optimizer=torch.optim.RMSprop`.

    Examples
    --------
    >>> gt.Method(gt.GEM(lam=0.01), weight_decay=0.1)
    Method(GEM(lam=0.01, beta=0.05, shift=None), weight_decay=0.1)
    """

    def __init__(
        self, objective: Any = None, *, model: Any = None, fit: Callable[..., Any] | None = None, **settings: Any
    ) -> None:
        self.objective = ERM() if objective is None else as_objective(objective, "a Method's objective")
        self.model, self.fit, self.settings = model, fit, settings
        for name in settings:
            if name not in RECIPE_SETTINGS:
                raise unknown("setting of a Method", name, (*RECIPE_SETTINGS, "objective", "model", "fit"))
        if model is not None:
            check_model(model)
        if fit is not None and not callable(fit):
            raise InputError(f"fit must be a function of (model, run), not {fit!r:.60}")
        if fit is not None and self.objective != ERM():
            raise InputError("a Method has an objective or a fit, not both: your own loop computes its own loss")

    def __repr__(self) -> str:
        given = {"model": self.model, "fit": self.fit, **self.settings}
        keywords = [f"{name}={value!r}" for name, value in given.items() if value is not None]
        return f"Method({', '.join([repr(self.objective), *keywords])})"

    def recipe_from(self, recipe: Recipe) -> Recipe:
        """The study's recipe with this arm's settings."""
        if not self.settings:
            return recipe
        changes = dict(self.settings)
        if "optimizer" in changes:
            optimizer = optimizers.checked_optimizer(changes["optimizer"])
            own = optimizers.own_options(optimizer)
            # What the study chose for its own optimiser gives way where this one has no use for it, or sets it itself.
            for name, unset in optimizers.UNSET.items():
                if name in own or not optimizers.takes(optimizer, name):
                    changes.setdefault(name, unset)
            if "lr" in own:
                changes.setdefault("lr", own["lr"])
        elif own := {name: changes[name] for name in optimizers.own_options(recipe.optimizer) if name in changes}:
            changes["optimizer"] = partial(recipe.optimizer, **own)
        if changes.get("momentum") == 0:
            changes.setdefault("nesterov", False)
        if changes.get("schedule", "step") != "step":
            changes.setdefault("milestones", ())
        if isinstance(changes.get("augmentation"), dict):
            merged = asdict(recipe.augmentation) | changes["augmentation"]
            changes["augmentation"] = construct(Augmentation, merged, "augmentation")
        return replace(recipe, **changes)


@dataclass(frozen=True, eq=False)
class Arm:
    """The `method` that a study has under `name`, with the `model` and `recipe` that it gets."""

    name: str
    method: Method
    model: Any
    recipe: Recipe


def as_method(given: Any) -> Method:
    return given if isinstance(given, Method) else Method(given)


def as_objective(given: Any, name: str) -> Objective:
    if isinstance(given, Objective):
        return given
    if is_estimator(given):
        raise InputError(f"{name} is a scikit-learn estimator; give it as gt.Method(model=estimator)")
    if isinstance(given, type | nn.Module) or not callable(given):
        raise InputError(
            f"{name} must be an instance such as gt.GEM(), a gt.Method, or a function of a gt.Batch, not {given!r:.60}"
        )
    return FromFunction(given)


def check_model(model: Any) -> None:
    if not is_estimator(model) and (isinstance(model, nn.Module) or not callable(model)):
        raise InputError(
            "model must be a callable that returns a new nn.Module, such as `lambda: MyNet()`, or a scikit-learn "
            "estimator"
        )


def is_estimator(model: Any) -> bool:
    return not isinstance(model, type | nn.Module) and hasattr(model, "fit") and hasattr(model, "get_params")
