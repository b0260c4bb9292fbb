"""Studies written in TOML."""

import inspect
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from gemtheory import data, models
from gemtheory.data import shifts
from gemtheory.data.augmentation import Augmentation
from gemtheory.errors import InputError, unknown
from gemtheory.settings import construct, import_object
from gemtheory.study import objectives, optimizers
from gemtheory.study.method import RECIPE_SETTINGS, Method
from gemtheory.study.recipe import Recipe
from gemtheory.study.study import Study
from gemtheory.study.sweeps import Sweep

MAX_FILE_BYTES = 1 << 20
FUNCTION_KEYS = ("sample", "test_sample", "symmetry", "loss", "backbone", "preprocess")
PATH_KEYS = ("root", "frame")  # of the data, relative to the study file


def read_study(path: str | PathLike[str], overrides: Mapping[str, Any] | Sequence[str] = ()) -> Study | Sweep:
    """The study in a file. `overrides` are dotted keys with their values, or "KEY=VALUE" texts."""
    path = Path(path)
    settings = _read(path, ())
    overrides = overrides if isinstance(overrides, Mapping) else dict(map(_parse_override, overrides))
    try:
        for key, value in overrides.items():
            _override(settings, key, value)
        # What the command sets holds at every point.
        grid = _flat(_table(settings, "sweep", take=True), without=overrides)
        named = _table(settings, "points", take=True)
        points = {name: _flat(_table(named, name), without=overrides) for name in named}
        with _importable(path.parent, Path.cwd()):
            study = _study({"name": path.stem} | settings)
        return Sweep(study, grid, points=points) if grid or points else study
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES or path.resolve() in extended_by:
            raise InputError(f"{path} is larger than 1 MiB, or extends itself")
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = "; write a Windows path in 'single quotes'" if "\\" in str(error) or "hex" in str(error) else ""
        raise InputError(f"{path}: {error}{hint}") from None
    source = settings.get("data")
    for key in PATH_KEYS:
        if isinstance(source, dict) and isinstance(written := source.get(key), str):
            if not written.isprintable():
                raise InputError(f"{path}: a backslash in data.{key} became a control character; use 'single quotes'")
            source[key] = str(path.parent / Path(written).expanduser())
    bases = settings.pop("extends", [])
    merged: dict[str, Any] = {}
    for base in bases if isinstance(bases, list) else [bases]:
        merged = _merged(merged, _read(path.parent / str(base), (*extended_by, path.resolve())))
    return _merged(merged, settings)


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in over.items()
    }


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"a setting is written KEY=VALUE, such as recipe.epochs=10, not {text!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, None if value.lower() == "none" else value


def _override(settings: dict[str, Any], key: str, value: Any) -> None:
    """None takes the key away, so that its default holds."""
    *tables, last = key.split(".")
    for name in tables:
        settings[name] = settings = _table(settings, name)
    if value is None:
        settings.pop(last, None)
    else:
        settings[last] = value


def _table(settings: dict[str, Any], key: str, take: bool = False) -> dict[str, Any]:
    value = settings.pop(key, {}) if take else settings.get(key, {})
    if not isinstance(value, dict):
        raise InputError(f"{key} must be a table, such as [{key}], not {value!r}")
    return dict(value)


def _flat(table: dict[str, Any], without: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flat(value, without, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return {key: value for key, value in flat.items() if not any(f"{key}.".startswith(f"{set_}.") for set_ in without)}


@contextmanager
def _importable(*folders: Path) -> Iterator[None]:
    added = [str(folder.resolve()) for folder in folders]
    sys.path[:0] = added
    try:
        yield
    finally:
        for folder in added:
            sys.path.remove(folder)


def _study(settings: dict[str, Any]) -> Study:
    built = _with_functions(settings)
    if "data" in settings:
        built["data"] = _named(_table(settings, "data"), data.BY_NAME, "data")
    if "model" in settings:
        built["model"] = _model(_table(settings, "model"))
    recipe = _with_optimizer(_table(settings, "recipe"))
    recipe["augmentation"] = construct(Augmentation, _table(recipe, "augmentation"), "recipe.augmentation")
    built["recipe"] = construct(Recipe, recipe, "recipe")
    if "objectives" in settings:
        tables = _table(settings, "objectives")
        built["objectives"] = {name: _arm(name, _table(tables, name), settings) for name in tables}
    if "test_shifts" in settings:
        tables = _table(settings, "test_shifts")
        built["test_shifts"] = {
            name: _named({"name": name} | _table(tables, name), shifts.BY_NAME, f"test_shifts.{name}")
            for name in tables
        }
    if isinstance(metrics := settings.get("metrics"), list | dict):
        named = metrics if isinstance(metrics, dict) else {str(item).rpartition(":")[2]: item for item in metrics}
        built["metrics"] = {name: import_object(item) if ":" in str(item) else item for name, item in named.items()}
    if "probes" in settings:
        built["probes"] = construct(data.grid, _table(settings, "probes"), "probes")
    return construct(Study, built, "the study")


def _model(options: dict[str, Any]) -> Any:
    name = str(options.pop("name", ""))
    return partial(import_object(name), **options) if ":" in name else models.factory(name, **options)


def _with_optimizer(recipe: dict[str, Any]) -> dict[str, Any]:
    """An optimiser is a name, "module:Class", or a table of one of those as `name` and its own keywords."""
    if "optimizer" not in recipe:
        return recipe
    options = _table(recipe, "optimizer") if isinstance(recipe["optimizer"], dict) else {"name": recipe["optimizer"]}
    name = str(options.pop("name", ""))
    found = optimizers.checked_optimizer(import_object(name) if ":" in name else name)
    return recipe | {"optimizer": partial(optimizers.class_of(found), **options) if options else found}


def _arm(label: str, table: dict[str, Any], study: dict[str, Any]) -> Any:
    """An objective; or a `Method`, if the table also has a `model`, a `fit` or settings of the recipe."""
    where, name = f"objectives.{label}", str(table.get("name", label))
    own_keys = inspect.signature(import_object(name)).parameters if ":" in name else ()
    changes = {
        key: table.pop(key) for key in (*RECIPE_SETTINGS, "model", "fit") if key in table and key not in own_keys
    }
    if not changes:
        return _named({"name": label} | table, objectives.BY_NAME, where)
    if "model" in changes:
        options = _table(changes, "model")
        changes["model"] = _model(options if "name" in options else _table(study, "model") | options)
    if "fit" in changes:
        options = _table(changes, "fit") if isinstance(changes["fit"], dict) else {"name": changes["fit"]}
        changes["fit"] = partial(import_object(str(options.pop("name", ""))), **options)
    is_objective = ":" in name or name.lower().replace("-", "_") in objectives.BY_NAME
    objective = _named({"name": label if is_objective else "erm"} | table, objectives.BY_NAME, where)
    return Method(objective, **_with_optimizer(changes))


def _named(table: dict[str, Any], choices: Mapping[str, Any], where: str) -> Any:
    """The built-in thing that `name` picks, or the user's "module:name", made with the table's other keys."""
    name = str(table.pop("name", ""))
    options = _with_functions(table)
    if "shift" in options:
        options["shift"] = _named(_table(options, "shift"), shifts.BY_NAME, f"{where}.shift")
    if ":" in name:
        found = import_object(name)
        is_made = isinstance(found, type) or where == "data"
        return construct(found, options, where) if is_made else partial(found, **options)
    plain = name.lower().replace("-", "_")
    if plain not in choices:
        raise unknown(f"name in {where}", name, choices)
    return construct(choices[plain], options, where)


def _with_functions(table: dict[str, Any]) -> dict[str, Any]:
    references = {key: table[key] for key in FUNCTION_KEYS if isinstance(table.get(key), str) and ":" in table[key]}
    return table | {key: import_object(reference) for key, reference in references.items()}
