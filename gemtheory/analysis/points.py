"""The settings that a sweep's points stand for, read from their labels."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from gemtheory.errors import InputError, unknown
from gemtheory.runs import Runs

POINT = "point"


def named_points(points: Runs | Mapping[Any, Runs]) -> tuple[str, Mapping[Any, Runs]]:
    """The name of an axis and the runs along it: a mapping as it is, or one study's runs at each measured epoch."""
    if isinstance(points, Runs):
        points.require_curves()
        return "epoch", {epoch: points.at(epoch) for epoch in points.design.epochs}
    if not (isinstance(points, Mapping) and points and all(isinstance(one, Runs) for one in points.values())):
        raise InputError(f"expected Runs, or a dict of them such as a sweep's points, not this {type(points).__name__}")
    return POINT, points


def settings_of(labels: Iterable[Any]) -> dict[Any, dict[str, Any]]:
    """Each label's settings: "data.n_train=100, recipe.lr=0.1" gives {"data.n_train": 100, "recipe.lr": 0.1}.

    A part that names no setting counts as the setting "point". So does the whole label, if labels differ in form.
    """
    parsed = {label: _parsed(label) for label in labels}
    is_regular = len({tuple(settings) for settings in parsed.values()}) == 1
    if is_regular and len({tuple(settings.values()) for settings in parsed.values()}) == len(parsed):
        return parsed
    return {label: {POINT: label} for label in parsed}


def setting_columns(labels: Iterable[Any], taken: Iterable[str]) -> dict[Any, dict[str, Any]]:
    """`settings_of`, for a frame that already has the columns `taken` and the label itself."""
    taken = {POINT, *taken}
    return {
        label: {name: value for name, value in settings.items() if name not in taken}
        for label, settings in settings_of(labels).items()
    }


def values_by_setting(labels: Iterable[Any]) -> dict[str, list[Any]]:
    """Each setting's distinct values; numbers in rising order."""
    rows = list(settings_of(labels).values())
    values = {name: list(dict.fromkeys(row[name] for row in rows)) for name in rows[0]}
    return {name: sorted(found) if are_numbers(found) else found for name, found in values.items()}


def main_setting(labels: Iterable[Any], chosen: str | None = None) -> str:
    """The setting for a horizontal axis: `chosen`, or else the numeric one with the most values."""
    values = values_by_setting(labels)
    if chosen is None:
        return max(values, key=lambda name: (len(values[name]) > 1, are_numbers(values[name]), len(values[name])))
    if chosen not in values:
        raise unknown("setting", chosen, values)
    return chosen


def are_numbers(values: Iterable[Any]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value) for value in values)


def _parsed(label: Any) -> dict[str, Any]:
    if not isinstance(label, str):
        return {POINT: label}
    parts: list[str] = []
    for piece in label.split(", "):
        is_inside_brackets = parts and sum(map(parts[-1].count, "([{")) > sum(map(parts[-1].count, ")]}"))
        if parts and (is_inside_brackets or "=" not in piece):
            parts[-1] += f", {piece}"
        else:
            parts.append(piece)
    settings = {}
    for part in parts:
        named = re.fullmatch(r"([^=()]+)=(.*)", part)
        name, text = named.groups() if named else (POINT, part)
        settings[name] = _number_or_text(text) if named else text
    return settings


def _number_or_text(text: str) -> int | float | str:
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) else text
