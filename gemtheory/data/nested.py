"""Inputs that are a dict or a tuple of arrays, as a model with several arguments takes them."""

from collections.abc import Callable
from typing import Any


def is_nested(inputs: Any) -> bool:
    return isinstance(inputs, dict | tuple)


def map_leaves(function: Callable[..., Any], inputs: Any, *others: Any) -> Any:
    """`function` of each array of `inputs`, and of the arrays in the same place of `others`."""
    if isinstance(inputs, dict):
        return {name: map_leaves(function, part, *(other[name] for other in others)) for name, part in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(inputs, *others, strict=True))
    return function(inputs, *others)


def leaves(inputs: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, inputs)
    return found


def as_arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A dict goes into a model as keywords, and a tuple in order."""
    if isinstance(inputs, dict):
        return (), inputs
    return (inputs if isinstance(inputs, tuple) else (inputs,)), {}


def example_shapes(inputs: Any) -> Any:
    """The shape of one example, for each array."""
    return map_leaves(lambda part: list(part.shape[1:]), inputs)
