"""Studies written in TOML: the file, those that it extends, and the settings that a command changes."""

import sys
import tomllib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from gemtheory.errors import InputError
from gemtheory.study.from_tables import dotted, setting_from, study_from, table_at
from gemtheory.study.study import Study
from gemtheory.study.sweeps import Sweep

MAX_FILE_BYTES = 1 << 20
PATH_KEYS = ("root", "path", "frame")  # of the data, relative to the study file
TUNING_OPTIONS = ("draws", "by")

Overrides = Mapping[str, Any] | Sequence[str]


class StudyFile(NamedTuple):
    study: Study | Sweep
    grids: dict[str, Any]  # by arm; empty if the file tunes nothing
    tuning_options: dict[str, Any]


@dataclass(frozen=True)
class WrittenPath:
    """A path that labels a sweep's point as it was written, whichever folder the command is run from."""

    written: str
    found: str

    def __str__(self) -> str:
        return self.written

    def __fspath__(self) -> str:
        return self.found


def read_study(path: str | PathLike[str], overrides: Overrides = ()) -> Study | Sweep:
    """Read a study from a TOML file. Code that the file names, as "module:name", is imported and so runs.

    Parameters
    ----------
    path
        The file. If it has grids under [tune], give it to `gt.tune` to get the study with the winning settings.
    overrides
        Changes to its settings: a dict with dotted keys, or texts such as "recipe.epochs=10". None takes a key away.

    Returns
    -------
    Study or Sweep
        A `Sweep` if the file has [sweep] or [points].

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("small.toml").write_text('data.name = "spirals"\\nmodel.name = "mlp"')
    >>> gt.read_study("small.toml", {"recipe.epochs": 10}).recipe.epochs
    10
    """
    file = read_study_file(path, overrides)
    if file.grids:
        warnings.warn(f"{path} has grids under [tune], but this study is not tuned; gt.tune(path) is", stacklevel=2)
    return file.study


def read_study_file(path: str | PathLike[str], overrides: Overrides = ()) -> StudyFile:
    """As `read_study`, with the file's grids for tuning."""
    if not isinstance(path, str | PathLike):
        raise InputError(f"a study file is named by its path, not by a {type(path).__name__}")
    path = Path(path)
    settings = _read(path, ())
    if not isinstance(overrides, Mapping):
        overrides = dict(map(_parse_override, [overrides] if isinstance(overrides, str) else overrides))
    try:
        for key, value in overrides.items():
            _override(settings, key, value)
        with _importable(path.parent, Path.cwd()):
            # What the command sets holds at every point.
            grid = _changes(table_at(settings, "sweep", take=True), without=overrides)
            named = table_at(settings, "points", take=True)
            points = {name: _changes(table_at(named, name), without=overrides) for name in named}
            tuning = _tuning(table_at(settings, "tune", take=True))
            if any(key.partition(".")[0] == "model" for changes in (grid, *points.values()) for key in changes):
                settings.setdefault("model", {})  # each point names its own
            study = study_from({"name": path.stem} | settings)
        return StudyFile(Sweep(study, grid, points=points) if grid or points else study, *tuning)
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
    _locate_data(settings, path)
    bases = settings.pop("extends", [])
    merged: dict[str, Any] = {}
    for base in bases if isinstance(bases, list) else [bases]:
        merged = _merged(merged, _read(path.parent / str(base), (*extended_by, path.resolve())))
    return _merged(merged, settings)


def _locate_data(settings: dict[str, Any], path: Path) -> None:
    """Makes the paths of the data relative to the study file, which `path` names."""

    def located(written: Any, key: str) -> Any:
        if not isinstance(written, str):
            return written
        if not written.isprintable():
            raise InputError(f"{path}: a backslash in data.{key} became a control character; use 'single quotes'")
        return WrittenPath(written, str(path.parent / Path(written).expanduser()))

    def inner(table: Any, key: str) -> dict[str, Any]:
        found = table.get(key) if isinstance(table, dict) else None
        return found if isinstance(found, dict) else {}

    source = inner(settings, "data")
    for key in PATH_KEYS:
        if isinstance(source.get(key), str):
            source[key] = located(source[key], key).found
    for table in (inner(settings, "sweep"), *inner(settings, "points").values()):
        source = inner(table, "data")
        if isinstance(source.get("path"), list):
            source["path"] = [located(one, "path") for one in source["path"]]
        elif "path" in source:
            source["path"] = located(source["path"], "path")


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
        if value.startswith("[") and value.endswith("]"):  # a shell has taken the quotes of ["sgd", "adam"] away
            return key, [_parse_override(f"{key}={item}")[1] for item in value[1:-1].split(",")]
        return key, None if value.lower() == "none" else value


def _override(settings: dict[str, Any], key: str, value: Any) -> None:
    """None takes the key away, so that its default holds."""
    *tables, last = key.split(".")
    for name in tables:
        settings[name] = settings = table_at(settings, name)
    if value is None:
        settings.pop(last, None)
    else:
        settings[last] = value


def _changes(table: dict[str, Any], without: Mapping[str, Any]) -> dict[str, Any]:
    """A sweep's or a grid's table by dotted keys, less those that lie at or below one of `without`."""
    model = table.get("model")
    # A model of the user's own is made anew, with its keywords; those of a built-in one change the study's.
    is_whole = isinstance(model, dict) and isinstance(model.get("name"), str) and ":" in model["name"]
    flat = dotted(table | {"model": {}}) | {"model": model} if is_whole else dotted(table)
    return {
        key: setting_from(key, value)
        for key, value in flat.items()
        if not any(f"{key}.".startswith(f"{taken}.") for taken in without)
    }


def _tuning(table: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """From [tune], the arms' grids and the options."""
    grids: dict[str, Any] = {}
    options = {}
    for key, value in table.items():
        if isinstance(value, dict):
            grids[key] = _changes(value, {})
        elif isinstance(value, list) and value and all(isinstance(grid, dict) for grid in value):
            grids[key] = [_changes(grid, {}) for grid in value]
        elif key in TUNING_OPTIONS:
            options[key] = value
        else:
            raise InputError(
                f"[tune] takes {' and '.join(TUNING_OPTIONS)}, not {key!r}; each grid stands under the name of its "
                "arm, as in [tune.erm] and then lr = [0.01, 0.1]"
            )
    return grids, options


@contextmanager
def _importable(*folders: Path) -> Iterator[None]:
    added = [str(folder.resolve()) for folder in folders]
    sys.path[:0] = added
    try:
        yield
    finally:
        for folder in added:
            sys.path.remove(folder)
