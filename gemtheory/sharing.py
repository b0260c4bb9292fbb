"""Work that the arms and points of one command have in common is done once, and its result held once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_RESULTS: ContextVar[dict[Any, Any] | None] = ContextVar("results", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    """Inside this block, `shared` functions remember their results. Nothing outlives it, so nothing goes stale."""
    outer = _RESULTS.get()
    token = _RESULTS.set({} if outer is None else outer)
    try:
        yield
    finally:
        _RESULTS.reset(token)


def shared(function: Function) -> Function:
    """Within `sharing`, a call with the very same objects as an earlier one returns that call's result."""

    @wraps(function)
    def remembering(*arguments: Any) -> Any:
        results = _RESULTS.get()
        if results is None:
            return function(*arguments)
        key = (function, *map(_identity, arguments))
        if key not in results:
            results[key] = function(*arguments), arguments  # holding the arguments keeps their ids from being reused
        return results[key][0]

    return cast(Function, remembering)


def _identity(value: Any) -> Any:
    return (type(value), value) if isinstance(value, int | float | str) else id(value)
