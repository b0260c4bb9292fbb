"""Dataclasses whose fields are checked against their annotations."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Annotated, Any, TypeVar, cast, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from gemtheory.errors import InputError, unknown

Count = Annotated[int, Field(ge=1, le=10**9)]
Index = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Portion = Annotated[float, Field(gt=0, le=1)]
T = TypeVar("T")


class Settings:
    def __post_init__(self) -> None:
        for name, hint in _hints(cast(Any, type(self))).items():
            value = getattr(self, name)
            if hint is Any or (inspect.isclass(hint) and issubclass(hint, Settings) and isinstance(value, hint)):
                continue
            try:
                object.__setattr__(self, name, _adapter(hint).validate_python(value))
            except ValidationError as error:
                problem = error.errors()[0]["msg"].replace("Input should", "must", 1)
                raise InputError(f"{type(self).__name__}'s {name} {problem}, not {value!r:.80}") from None


@cache
def _hints(cls: Any) -> dict[str, Any]:
    hints = get_type_hints(cls, include_extras=True)
    return {name: hint for name, hint in hints.items() if name in inspect.signature(cls).parameters}


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    plain = inspect.isclass(hint) and issubclass(hint, Settings)
    return TypeAdapter(hint, config=None if plain else ConfigDict(arbitrary_types_allowed=True))


def check_keywords(function: Callable[..., Any], keywords: Mapping[str, Any], where: str) -> None:
    """Refuse a keyword that `function` does not take, naming the nearest that it does."""
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for keyword in keywords:
            if keyword not in parameters:
                raise unknown(f"key in {where}", keyword, parameters)


def construct(function: Callable[..., T], keywords: Mapping[str, Any], where: str) -> T:
    """`function(**keywords)`, for keywords that a user wrote."""
    check_keywords(function, keywords, where)
    try:
        inspect.signature(function).bind(**keywords)
    except TypeError as error:
        raise InputError(f"{where}: {error}") from None
    return function(**keywords)


def import_object(reference: str) -> Any:
    """The object named by "package.module:name"."""
    module, _, name = reference.partition(":")
    if not module or module.startswith(".") or not name:
        raise InputError(f'your own code is named as "package.module:name", not {reference!r}')
    try:
        found = import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import {reference!r}: {error}") from None
    if not hasattr(found, name):
        raise unknown(f"name in module {module}", name, [known for known in dir(found) if not known.startswith("_")])
    return getattr(found, name)
