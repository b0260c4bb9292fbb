"""A study's settings with names in place of hashes, for reports. No key depends on them."""

import re
from dataclasses import MISSING, fields, is_dataclass
from functools import partial
from os import PathLike
from pathlib import PurePath
from typing import Any

from gemtheory import models
from gemtheory.study.method import Arm, is_estimator
from gemtheory.study.objectives import Objective
from gemtheory.study.study import Study
from gemtheory.usercode.ownership import PACKAGE

SHOWN_AT_DEFAULT = ("optimizer", "lr", "epochs", "batch_size")
LONGEST_LIST, LONGEST_TEXT = 12, 160


def named_settings(study: Study, arm: Arm) -> dict[str, Any]:
    """The data, model, recipe and objective of one arm, as JSON. An estimator has only the first two."""
    settings = {"data": _named(study.data), "model": _named(arm.model)}
    if study.loss is not None:
        settings["loss"] = _named(study.loss)
    if is_estimator(arm.model):
        return settings
    objective = f"own loop: {_named(arm.method.fit)}" if arm.method.fit else _named(arm.method.objective)
    return settings | {"recipe": _named(arm.recipe), "objective": objective}


def _named(value: Any) -> Any:
    """None for what has no short name, such as an array."""
    if isinstance(value, str | PathLike):
        return PurePath(value).name[:LONGEST_TEXT]  # a report should not give away the folders above a file
    if isinstance(value, bool | int | float | None):
        return value if value == value else "nan"
    if isinstance(value, list | tuple):
        items = [_named(item) for item in value[: LONGEST_LIST + 1]]
        return items if len(items) <= LONGEST_LIST and None not in items else None
    if isinstance(value, partial):
        keywords = {name: _named(item) for name, item in value.keywords.items()}
        return {"kind": keywords.pop("name") if value.func is models.build else _named(value.func)} | keywords
    if is_dataclass(value) and type(value).__module__.startswith(f"{PACKAGE}."):
        shown = {"kind": type(value).__name__}
        for item in fields(value):
            named = _named(getattr(value, item.name))
            default = item.default if item.default_factory is MISSING else item.default_factory()
            if isinstance(value, Objective) or item.name in SHOWN_AT_DEFAULT or named != _named(default):
                shown[item.name] = named
        return shown
    if is_estimator(value):
        return " ".join(re.sub(" at 0x[0-9a-fA-F]+", "", repr(value)).split())[:LONGEST_TEXT]
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__)).replace("<lambda>", "your own function")
    return None
