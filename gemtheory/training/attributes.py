"""What a module holds besides its parameters, buffers and children."""

import inspect
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from gemtheory.digests import digest

_BOOKKEEPING = frozenset(vars(nn.Module()))
_SCALARS = (bool, int, float, str, type(None))
_DEPTH = 4


def plain_attributes(module: nn.Module) -> list[Any]:
    """A value that is equal for two modules if they differ only in their parameters and buffers."""
    return [
        (type(part).__qualname__, [(k, _comparable(v, _DEPTH)) for k, v in vars(part).items() if k not in _BOOKKEEPING])
        for part in module.modules()
    ]


def _comparable(value: Any, depth: int) -> Any:
    if isinstance(value, _SCALARS):
        return value if value == value else "nan"
    if isinstance(value, nn.Module | nn.Parameter) or depth == 0:
        return type(value).__qualname__
    if isinstance(value, Tensor):
        return digest(value.detach().double().cpu().numpy())
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return digest(np.asarray(value))
    if isinstance(value, list | tuple):
        return [_comparable(item, depth - 1) for item in value]
    if isinstance(value, dict):
        return _comparable(list(value.items()), depth)
    if isinstance(value, partial):
        return _comparable([value.func, value.args, value.keywords], depth)
    if inspect.isfunction(value):
        captured = list(inspect.getclosurevars(value).nonlocals.values()) if value.__closure__ else []
        return [value.__code__, _comparable([value.__defaults__, captured], depth - 1)]
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return getattr(value, "__name__", "")
    return [type(value).__qualname__, _comparable(getattr(value, "__dict__", None), depth - 1)]
