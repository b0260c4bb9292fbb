"""From the tables of a study file to the data, models, objectives and recipes that they name."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import fields
from difflib import get_close_matches
from functools import partial
from typing import Any

from gemtheory import data, models
from gemtheory.data import shifts
from gemtheory.data.augmentation import Augmentation
from gemtheory.errors import InputError, unknown
from gemtheory.settings import check_keywords, construct, import_object
from gemtheory.study import objectives, optimizers
from gemtheory.study.changes import changed_model
from gemtheory.study.method import RECIPE_SETTINGS, Method, is_estimator
from gemtheory.study.recipe import Recipe
from gemtheory.study.study import Study

FUNCTION_KEYS = ("sample", "test_sample", "symmetry", "loss", "backbone", "preprocess")
METHOD_KEYS = (*RECIPE_SETTINGS, "model", "fit")
NO_VALUE = "None"  # TOML has no word of its own for it
# Keys that users look for at the top of a file, with the tables that they belong in.
BELONG_IN = dict.fromkeys(RECIPE_SETTINGS, "recipe") | dict.fromkeys(("validation", "label_noise", "n_train"), "data")


def study_from(settings: dict[str, Any]) -> Study:
    """`settings` are a file's, without its [sweep], [points] and [tune]."""
    known = [item.name for item in fields(Study)]
    for key in settings:
        if key in BELONG_IN:
            raise InputError(f"{key} belongs in [{BELONG_IN[key]}]")
        if key not in known:
            raise unknown("key in the study", key, [*known, "extends", "sweep", "points", "tune"])
    built = _with_functions(settings)
    if "data" in settings:
        built["data"] = _named(_with_name(settings, "data"), data.BY_NAME, "data")
    if "model" in settings:
        built["model"] = _model(_with_name(settings, "model"))
    recipe = _with_optimizer(table_at(settings, "recipe"))
    for key in recipe:
        if key not in RECIPE_SETTINGS and (key in known or key in BELONG_IN):
            place = f"in [{BELONG_IN[key]}]" if key in BELONG_IN else "at the top of the file, before any [table]"
            raise InputError(f"{key} is no setting of the recipe; it belongs {place}")
    recipe["augmentation"] = construct(Augmentation, table_at(recipe, "augmentation"), "recipe.augmentation")
    built["recipe"] = construct(Recipe, recipe, "recipe")
    if "objectives" in settings:
        tables = table_at(settings, "objectives")
        built["objectives"] = {name: _arm(name, table_at(tables, name), settings) for name in tables}
    if "test_shifts" in settings:
        tables = table_at(settings, "test_shifts")
        built["test_shifts"] = {
            name: _named({"name": name} | table_at(tables, name), shifts.BY_NAME, f"test_shifts.{name}")
            for name in tables
        }
    if isinstance(metrics := settings.get("metrics"), str | list | dict):
        listed = [metrics] if isinstance(metrics, str) else metrics
        named = listed if isinstance(listed, dict) else {str(item).rpartition(":")[2]: item for item in listed}
        built["metrics"] = {name: import_object(item) if _is_reference(item) else item for name, item in named.items()}
    if "probes" in settings:
        built["probes"] = construct(data.grid, table_at(settings, "probes"), "probes")
    return construct(Study, built, "the study")


def setting_from(key: str, value: Any) -> Any:
    """A value, or a list of values, that a sweep or a grid gives to a dotted key."""
    last = key.rpartition(".")[2]
    if isinstance(value, list):
        return [setting_from(key, one) for one in value]
    if last == "optimizer":
        return _with_optimizer({last: value})[last]
    if last == "model":
        return _model(_with_name({last: value}, last))
    if last == "fit":
        return _fit(_with_name({last: value}, last))
    if last in FUNCTION_KEYS and _is_reference(value):
        return import_object(value)
    return None if value == NO_VALUE else value


def table_at(settings: dict[str, Any], key: str, take: bool = False) -> dict[str, Any]:
    """A copy of the table under `key`, which is empty if there is none. `take` removes it from `settings`."""
    value = settings.pop(key, {}) if take else settings.get(key, {})
    if not isinstance(value, dict):
        raise InputError(f"{key} must be a table, such as [{key}], not {value!r}")
    return dict(value)


def dotted(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of nested tables, by keys such as "recipe.lr"."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _with_name(settings: dict[str, Any], key: str) -> dict[str, Any]:
    """A table, or a text that is short for a table with just that `name`."""
    return {"name": settings[key]} if isinstance(settings.get(key), str) else table_at(settings, key)


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and ":" in value


def _model(options: dict[str, Any]) -> Any:
    """A network's factory, or an estimator."""
    name = str(options.pop("name", ""))
    options = {key: None if value == NO_VALUE else value for key, value in options.items()}
    if name.startswith("sklearn.") and not _is_reference(name):
        module, _, kind = name.rpartition(".")
        raise InputError(f'a class is named with a colon: write "{module}:{kind}" for {name!r}')
    if not _is_reference(name):
        return models.factory(name, **options)
    found = import_object(name)
    if is_estimator(found):  # one that the user's module has made, such as a pipeline
        return changed_model(found, dotted(options))
    if not callable(found):
        raise InputError(f"the model {name!r} is neither a factory nor a scikit-learn estimator")
    check_keywords(found, options, f"the model {name}")
    return partial(found, **options)


def _fit(options: dict[str, Any]) -> Any:
    name = str(options.pop("name", ""))
    found = import_object(name)
    if not callable(found):
        raise InputError(f"fit must name a function of (model, run), which {name!r} is not")
    check_keywords(found, options, f"the loop {name}")
    return partial(found, **options)


def _with_optimizer(recipe: dict[str, Any]) -> dict[str, Any]:
    """An optimiser is a name, "module:Class", or a table of one of those as `name` and its own keywords."""
    recipe = {key: None if value == NO_VALUE else value for key, value in recipe.items()}
    if "optimizer" not in recipe:
        return recipe
    options = _with_name(recipe, "optimizer")
    name = str(options.pop("name", ""))
    found = optimizers.checked_optimizer(import_object(name) if _is_reference(name) else name)
    return recipe | {"optimizer": partial(optimizers.class_of(found), **options) if options else found}


def _arm(label: str, table: dict[str, Any], study: dict[str, Any]) -> Any:
    """An objective; or a `Method`, if the table also has a `model`, a `fit` or settings of the recipe."""
    where, name = f"objectives.{label}", str(table.get("name", label))
    own_keys = inspect.signature(import_object(name)).parameters if _is_reference(name) else ()
    changes = {key: table.pop(key) for key in METHOD_KEYS if key in table and key not in own_keys}
    is_objective = _is_reference(name) or _plain(name) in objectives.BY_NAME
    if not is_objective and "name" not in table:
        _check_unnamed(label, table, changes)
        table["name"] = "erm"
    elif _plain(name) == "label_smoothing" and "label_smoothing" in changes:
        raise InputError(f'{where} would smooth twice; give its strength as alpha, or add name = "erm"')
    elif _plain(name) == "dropout" and isinstance(changes.get("model"), dict) and "dropout" in changes["model"]:
        raise InputError(f'in {where}, p would replace the model\'s dropout; give it as p, or add name = "erm"')
    objective = _named({"name": label} | table, objectives.BY_NAME, where, also=METHOD_KEYS)
    if not changes:
        return objective
    try:
        if "model" in changes:
            options = _with_name(changes, "model")
            changes["model"] = _model(options if "name" in options else _with_name(study, "model") | options)
        if "fit" in changes:
            changes["fit"] = _fit(_with_name(changes, "fit"))
        return Method(objective, **_with_optimizer(changes))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _check_unnamed(label: str, others: dict[str, Any], changes: dict[str, Any]) -> None:
    """An arm that names no objective minimises the mean loss, unless it looks as if another was meant."""
    for key in others:
        if get_close_matches(key, METHOD_KEYS, cutoff=0.8):
            raise unknown(f"key in objectives.{label}", key, METHOD_KEYS)
    if others or not changes:
        problem = unknown(f"name in objectives.{label}", label, objectives.BY_NAME)
        raise InputError(f'{problem} (an arm with a label of your own names its objective, as in name = "gem")')
    words = "_" + re.sub(r"[\W\d]+", "_", label.lower()) + "_"
    meant = [name for name in objectives.BY_NAME if name != "erm" and f"_{name}_" in words]
    if meant and "fit" not in changes:
        raise InputError(
            f'objectives.{label} names no objective; add name = "{max(meant, key=len)}", or name = "erm" for the '
            "plain mean loss"
        )


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")


def _named(table: dict[str, Any], choices: Mapping[str, Any], where: str, also: tuple[str, ...] = ()) -> Any:
    """The built-in thing that `name` picks, or the user's "module:name", made with the table's other keys.

    `also` are keys that the table could have had besides, to suggest for a mistyped one.
    """
    name = str(table.pop("name", ""))
    options = _with_functions(table)
    if "shift" in options:
        options["shift"] = _named(table_at(options, "shift"), shifts.BY_NAME, f"{where}.shift")
    if _is_reference(name):
        found = import_object(name)
        if not callable(found):
            raise InputError(f"{where} must name a function or a class, which {name!r} is not")
        is_made = isinstance(found, type) or where == "data"
        return construct(found, options, where) if is_made else partial(found, **options)
    if _plain(name) not in choices:
        raise unknown(f"name in {where}", name, choices)
    own_keys = inspect.signature(choices[_plain(name)]).parameters
    for key in options:
        if key not in own_keys and get_close_matches(key, also, cutoff=0.8):
            raise unknown(f"key in {where}", key, [*own_keys, *also])
    return construct(choices[_plain(name)], options, where)


def _with_functions(table: dict[str, Any]) -> dict[str, Any]:
    return table | {key: import_object(table[key]) for key in FUNCTION_KEYS if _is_reference(table.get(key))}
