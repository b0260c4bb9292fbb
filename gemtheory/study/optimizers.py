"""A recipe's optimiser: one of three names, any `torch.optim` class, or a partial of one."""

import inspect
from functools import partial
from typing import Any

import torch

from gemtheory.errors import InputError
from gemtheory.settings import check_keywords

NAMED = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
# The recipe's settings that belong to an optimiser, at the values that leave the choice to the optimiser.
UNSET = {"momentum": 0.0, "nesterov": False, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": None}


def checked_optimizer(given: Any) -> Any:
    """A key of NAMED if `given` is one of those three, and otherwise a class or a partial of one."""
    if isinstance(given, str):
        classes = {name.lower(): found for name, found in vars(torch.optim).items() if _is_optimizer(found)}
        given = classes.get(given.lower(), given)
    kind = class_of(given)
    if not _is_optimizer(kind) or (isinstance(given, partial) and given.args):
        raise InputError(
            "Recipe's optimizer must be 'sgd', 'adam' or 'adamw', any torch.optim class or its name, or a "
            f"functools.partial of one with keywords, not {given!r:.80}"
        )
    check_keywords(kind, own_options(given), f"the optimiser {kind.__name__}")
    return next((name for name, known in NAMED.items() if known is given), given)


def class_of(optimizer: Any) -> Any:
    if isinstance(optimizer, str):
        return NAMED.get(optimizer)
    return optimizer.func if isinstance(optimizer, partial) else optimizer


def own_options(optimizer: Any) -> dict[str, Any]:
    return optimizer.keywords if isinstance(optimizer, partial) else {}


def takes(optimizer: Any, setting: str) -> bool:
    parameters = inspect.signature(class_of(optimizer)).parameters
    return setting in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def _is_optimizer(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer) and kind is not torch.optim.Optimizer
