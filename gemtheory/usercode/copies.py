"""Copies that share no state with the original, even state that lies in a closure, a global or a class."""

import copy
import enum
import io
import pickle
import threading
import types
from typing import Any, TypeVar

import cloudpickle
from torch import nn

from gemtheory.usercode.ownership import is_users, sent_by_value

T = TypeVar("T")
# What leads out of the process cannot be copied, and is shared.
OUTSIDE = (io.IOBase, type(threading.Lock()), type(threading.RLock()), threading.Thread, types.ModuleType)
MADE_BY_PYTHON = ("__dict__", "__weakref__", "_abc_impl", "__abstractmethods__")


def independent_copy(value: T) -> T:
    """Like `copy.deepcopy`, which would share functions and classes, and so the counters that they hold."""
    file, kept = io.BytesIO(), list[Any]()
    try:
        with sent_by_value():
            _Copier(file, kept).dump(value)
    except (TypeError, pickle.PicklingError):
        return copy.copy(value)  # something in it has no copy, so only its own attributes start afresh
    file.seek(0)
    return _Restorer(file, kept).load()


class _Copier(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, kept: list[Any]) -> None:
        super().__init__(file)
        self.kept = kept

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, (*OUTSIDE, types.CodeType)) or (isinstance(value, type) and not _may_hold_state(value)):
            self.kept.append(value)
            return len(self.kept) - 1
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):  # cloudpickle would find the original again, and write over its attributes
            entries = {name: entry for name, entry in vars(value).items() if name not in MADE_BY_PYTHON}
            abstract = getattr(value, "__abstractmethods__", None)
            return type(value), (value.__name__, value.__bases__, {}), (entries, abstract), None, None, _fill_class
        return super().reducer_override(value)


class _Restorer(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, kept: list[Any]) -> None:
        super().__init__(file)
        self.kept = kept

    def persistent_load(self, index: int) -> Any:
        return self.kept[index]


def _may_hold_state(kind: type) -> bool:
    """Layers keep their classes, so that `isinstance` still finds them in a model."""
    ordinary = not issubclass(kind, nn.Module | enum.Enum | tuple | type) and "__slots__" not in vars(kind)
    return ordinary and is_users(kind.__module__) and "__orig_bases__" not in vars(kind)


def _fill_class(kind: type, state: tuple[dict[str, Any], Any]) -> None:
    entries, abstract = state
    for name, entry in entries.items():
        setattr(kind, name, entry)
    if abstract is not None:
        kind.__abstractmethods__ = abstract  # type: ignore[attr-defined]
