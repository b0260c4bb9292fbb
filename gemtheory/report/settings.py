"""The table of what a study trained, and how."""

import re
from collections.abc import Sequence
from typing import Any

from gemtheory.analysis.arms import Arm
from gemtheory.analysis.points import values_by_setting
from gemtheory.tables import Table

SETTINGS, VARIES = "Settings", "varies"


def settings_table(arms: Sequence[Arm]) -> Table:
    """What all arms share, then what is each objective's own. Runs made elsewhere have no rows."""
    labels = list(dict.fromkeys(arm.point for arm in arms))
    rows = []
    if labels != [None]:
        rows += [[f"swept: {name}", ", ".join(map(str, found))] for name, found in values_by_setting(labels).items()]
    own: dict[str, dict[str, Any]] = {}
    for objective in dict.fromkeys(arm.objective for arm in arms):
        own[objective] = _merged([arm.runs.settings.get(objective, {}) for arm in arms if arm.objective == objective])
    first = next(iter(own.values()))
    rows += [[name, _text(value)] for name, value in first.items() if name != "objective" and _text(value)]
    for objective, settings in own.items():
        parts = [_text(settings.get("objective"))]
        for name, value in settings.items():
            if name != "objective" and value != first.get(name):
                parts.append(f"{name}: {_text(_changes(first.get(name), value)) or 'its own'}")
        if any(parts):
            rows.append([f"objective {objective}", "; ".join(filter(None, parts))])
    return Table(SETTINGS, ["setting", "value"], rows)


def _merged(descriptions: Sequence[Any]) -> Any:
    """One description for all of a sweep's points."""
    if all(one == descriptions[0] for one in descriptions):
        return descriptions[0]
    if not all(isinstance(one, dict) for one in descriptions):
        return VARIES
    names = dict.fromkeys(name for one in descriptions for name in one)
    return {name: _merged([one.get(name) for one in descriptions]) for name in names}


def _changes(usual: Any, own: Any) -> Any:
    if not (isinstance(usual, dict) and isinstance(own, dict) and usual.get("kind") == own.get("kind")):
        return own
    return {name: own.get(name, "default") for name in usual | own if own.get(name) != usual.get(name)}


def _text(description: Any) -> str:
    """As a call would be written. A hash says nothing to a reader, and is left out."""
    if isinstance(description, dict):
        texts = {name: _text(value) for name, value in description.items()}
        kind = texts.pop("kind", "")
        keywords = ", ".join(f"{name}={text}" for name, text in texts.items() if text)
        return f"{kind}({keywords})" if kind and keywords else kind or keywords
    if isinstance(description, list):
        return f"[{', '.join(map(_text, description))}]"
    return "" if description is None or re.fullmatch("[0-9a-f]{32,}", str(description)) else str(description)
