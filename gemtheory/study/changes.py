"""A study with other values at dotted paths, such as "recipe.lr" or "objectives.gem.lam"."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from gemtheory import models
from gemtheory.errors import InputError, first_line, unknown
from gemtheory.settings import check_keywords
from gemtheory.sharing import shared
from gemtheory.study.method import RECIPE_SETTINGS, Method, as_method, is_estimator
from gemtheory.study.objectives import FromFunction
from gemtheory.study.study import Study


def changed(target: Any, changes: Mapping[str, Any], where: str = "") -> Any:
    """A copy of `target` with the values at dotted paths replaced, all at once, as they may depend on each other."""
    direct, nested = _split(changes)
    if is_dataclass(target):
        current = {item.name: getattr(target, item.name) for item in fields(target)}
    else:
        current = dict(target) if isinstance(target, Mapping) else {}
    for name in (*direct, *nested):
        if name not in current:
            raise unknown("setting", where + name, [where + known for known in current])
    current |= direct
    for name in sorted(nested):  # the model comes before the arms, which may start from it
        if isinstance(target, Study) and name == "model":
            current[name] = _changed_once(changed_model, current[name], *chain(*nested[name].items()))
        elif isinstance(target, Study) and name == "data":
            current[name] = _changed_once(_changed_data, current[name], *chain(*nested[name].items()))
        elif isinstance(target, Study) and name == "objectives":
            current[name] = _changed_arms(current[name], nested[name], current["model"])
        else:
            current[name] = changed(current[name], nested[name], f"{where}{name}.")
    return current if isinstance(target, Mapping) else replace(target, **{k: current[k] for k in (*direct, *nested)})


@shared
def _changed_once(change: Callable[..., Any], target: Any, *paths_and_values: Any) -> Any:
    """Points that change their data or model alike get one object, which is then opened and checked once."""
    return change(target, dict(zip(paths_and_values[::2], paths_and_values[1::2], strict=True)))


def _changed_data(source: Any, changes: Mapping[str, Any]) -> Any:
    return changed(source, changes, "data.")


def changed_model(model: Any, changes: Mapping[str, Any]) -> Any:
    if model is None:
        raise InputError("the study has no model to change; name an arm's, as in 'objectives.ARM.model.width'")
    if not is_estimator(model):
        check_keywords(model, changes, "the model's factory")
        return partial(model, **changes)
    try:
        return copy.deepcopy(model).set_params(**{path.replace(".", "__"): value for path, value in changes.items()})
    except ValueError as error:
        raise InputError(first_line(error)) from None


def changed_arm(given: Any, changes: Mapping[str, Any], study_model: Any, where: str) -> Any:
    """An arm with other settings of its objective, its recipe, its `fit` or its model.

    A setting is looked for in that order, unless its path starts with "objective.", "recipe.", "fit." or "model.".
    """
    method = as_method(given)
    parts = {"objective": method.objective, "model": method.model, "fit": method.fit}
    parts |= {name: value for name, value in changes.items() if name in parts}
    model = study_model if parts["model"] is None else parts["model"]
    by_owner: dict[str, dict[str, Any]] = {"objective": {}, "recipe": {}, "fit": {}, "model": {}}
    for path, value in changes.items():
        head, _, rest = path.partition(".")
        if head in by_owner and rest:
            by_owner[head][rest] = value
        elif path not in parts:
            by_owner[_owner(head, method, model, where)][path] = value
    if by_owner["objective"]:
        parts["objective"] = _changed_objective(parts["objective"], by_owner["objective"], where)
    if by_owner["model"]:
        parts["model"] = changed_model(model, by_owner["model"])
    if by_owner["fit"]:
        check_keywords(parts["fit"], by_owner["fit"], f"{where}fit")
        parts["fit"] = partial(parts["fit"], **by_owner["fit"])
    direct, nested = _split(by_owner["recipe"])
    for name, inner in nested.items():  # the augmentation
        own = method.settings.get(name, {})
        direct[name] = changed(own, inner, f"{where}{name}.") if is_dataclass(own) else own | inner
    result = Method(**parts, **method.settings | direct)
    is_plain = not isinstance(given, Method) and not result.settings and result.model is None and result.fit is None
    return result.objective if is_plain else result


def _changed_arms(arms: Mapping[str, Any], changes: Mapping[str, Any], study_model: Any) -> dict[str, Any]:
    by_arm: dict[str, dict[str, Any]] = {}
    result = dict(arms)
    for path, value in changes.items():
        # An arm's name may hold a dot, as "q=0.5" does.
        name = max((name for name in arms if f"{path}.".startswith(f"{name}.")), key=len, default=None)
        if name is None:
            raise unknown("setting", f"objectives.{path.partition('.')[0]}", [f"objectives.{name}" for name in arms])
        if path == name:
            result[name] = value
        else:
            by_arm.setdefault(name, {})[path.removeprefix(f"{name}.")] = value
    for name, inner in by_arm.items():
        result[name] = changed_arm(result[name], inner, study_model, f"objectives.{name}.")
    return result


def _owner(name: str, method: Method, model: Any, where: str) -> str:
    if hasattr(getattr(model, "func", model), "get_params"):  # an estimator, or a partial of its class
        return "model"
    owners = {"objective": _settings_of(method.objective), "recipe": list(RECIPE_SETTINGS)}
    if method.fit is not None:
        owners = {"fit": list(inspect.signature(method.fit).parameters)[2:], "recipe": owners["recipe"]}
    owners["model"] = _options_of(model)
    for owner, names in owners.items():
        if name in names:
            return owner
    raise unknown("setting", where + name, [where + known for names in owners.values() for known in names])


def _options_of(factory: Any) -> list[str]:
    if getattr(factory, "func", None) is models.build and "name" in factory.keywords:
        return models.options_of(factory.keywords["name"])
    return list(inspect.signature(factory).parameters)


def _settings_of(objective: Any) -> list[str]:
    if isinstance(objective, FromFunction):
        return list(inspect.signature(objective.function).parameters)[1:]
    return [item.name for item in fields(objective)] if is_dataclass(objective) else []


def _changed_objective(objective: Any, changes: Mapping[str, Any], where: str) -> Any:
    if isinstance(objective, FromFunction):
        check_keywords(objective.function, changes, where.rstrip("."))
        return FromFunction(partial(objective.function, **changes))
    return changed(objective, changes, where)


def _split(changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The changes without a dot, and the others by the first part of their path."""
    direct, nested = {}, dict[str, dict[str, Any]]()
    for path, value in changes.items():
        head, dot, rest = path.partition(".")
        if dot:
            nested.setdefault(head, {})[rest] = value
        else:
            direct[path] = value
    return direct, nested
