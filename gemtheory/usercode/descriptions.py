"""Settings as JSON, to be hashed into a key, stored, and compared with what was stored."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any

import numpy as np

from gemtheory.digests import digest
from gemtheory.sharing import shared
from gemtheory.usercode.fingerprints import Unhashable, fingerprint
from gemtheory.usercode.ownership import PACKAGE

UNHASHABLE = "cannot be hashed"
LONGEST_SHOWN_VALUE = 30


def describe(value: Any) -> Any:
    """Our own settings stay readable, and anything else becomes its fingerprint.

    Settings at their defaults are left out, so that a new setting does not orphan stored runs.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool | int | float | str | None):
        return value if value == value else "nan"
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return digest(value)
    if type(value) in (list, tuple):
        return [describe(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: describe(item) for key, item in value.items()}
    if is_dataclass(value) and type(value).__module__.startswith(f"{PACKAGE}."):
        changed = {item.name: getattr(value, item.name) for item in fields(value) if _is_changed(value, item)}
        return {"kind": type(value).__name__} | describe(changed)
    return _hashed_once(value)


def hashed(value: Any, stand_ins: Mapping[int, str] | None = None) -> str:
    """The fingerprint of `value`, or else UNHASHABLE with a warning."""
    try:
        return fingerprint(value, stand_ins)
    except Unhashable as error:
        name = getattr(value, "__name__", type(value).__name__)
        warnings.warn(
            f"{name} reaches something that cannot be hashed ({error}). An edit to it could go unseen, so stored runs "
            "are not reused: they are trained again each time.",
            stacklevel=1,
        )
        return UNHASHABLE


_hashed_once = shared(hashed)


def _is_changed(instance: Any, item: Field[Any]) -> bool:
    default = item.default if item.default_factory is MISSING else item.default_factory()
    value = getattr(instance, item.name)
    if default is MISSING or default is None:
        return value is not default
    return bool(value != default)


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """The settings in which two descriptions differ, in words for the user."""
    if isinstance(old, dict | None) and isinstance(new, dict | None):
        for key in (old or {}) | (new or {}):
            yield from differences((old or {}).get(key), (new or {}).get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        before, after = ("default" if side is None else str(side) for side in (old, new))
        yield path if max(len(before), len(after)) > LONGEST_SHOWN_VALUE else f"{path} ({before} to {after})"
