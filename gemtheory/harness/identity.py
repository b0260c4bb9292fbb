"""What determines a run, in a form that is the same in every process and that can be compared with a stored one."""

import dis
import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache, partial
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from gemtheory.digests import digest
from gemtheory.training.population import state_of

_OPERATORS = ("BINARY_OP", "COMPARE_OP")
_DEPTH = 6


def describe(value: Any, depth: int = _DEPTH) -> Any:
    """As JSON. Settings at their defaults are left out, so that a new setting does not orphan stored runs."""
    if isinstance(value, bool | int | float | str | None):
        return value if value == value else "nan"
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return digest(np.asarray(value))
    if isinstance(value, PurePath | torch.dtype):
        return str(value)
    if depth == 0:
        return type(value).__name__
    if isinstance(value, list | tuple):
        return [describe(item, depth - 1) for item in value]
    if isinstance(value, Mapping):
        return {str(key): describe(item, depth - 1) for key, item in value.items()}
    if isinstance(value, partial):
        return describe({"function": value.func, "arguments": value.args, **value.keywords}, depth)
    if inspect.isroutine(value):
        owner = describe(value.__self__, depth - 1) if inspect.ismethod(value) else None
        return [
            code_of(value) if is_users(value) else value.__name__,
            describe(getattr(value, "__defaults__", None), 2),
            owner,
        ]
    if is_dataclass(value) and not isinstance(value, type):
        settings = {
            item.name: getattr(value, item.name)
            for item in fields(value)
            if is_users(type(value)) or _is_changed(value, item)
        }
    else:
        settings = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("__")}
    kind = code_of(type(value)) if is_users(type(value)) else type(value).__name__
    return {"kind": kind} | {name: describe(item, depth - 1) for name, item in settings.items()}


def _is_changed(instance: Any, item: Any) -> bool:
    default = item.default if item.default_factory is MISSING else item.default_factory()
    return bool(getattr(instance, item.name) != default)


def module_traits(module: nn.Module) -> str:
    """What a recorded pass can miss: branches of the user's code that it did not take, and weights set out of sight."""
    users = [part for part in module.modules() if is_users(type(part))]
    scalars = [[value for value in vars(part).values() if isinstance(value, int | float | str)] for part in users]
    # Five digits, as the last bits of random weights depend on the processor.
    sizes = [[f"{v.detach().double().square().sum():.4e}", v.requires_grad] for v in state_of(module).values()]
    return digest([code_of(kind) for kind in dict.fromkeys(map(type, users))], describe(scalars), sizes)


def code_of(definition: Any) -> str:
    """The constants, names and operators in a function or class. Comments, layout and its own name do not count."""
    members = [definition]
    if inspect.isclass(definition):
        members = [
            v
            for kind in definition.__mro__
            if is_users(kind)
            for k, v in vars(kind).items()
            if k[:2] != "__" or k == "__call__"
        ]
    return digest([list(_tokens(member, set())) for member in members])


def _tokens(member: Any, seen: set[int]) -> Iterator[Any]:
    member = getattr(member, "__func__", None) or getattr(member, "fget", None) or member
    code = member if isinstance(member, CodeType) else getattr(member, "__code__", None)
    if code is None or id(code) in seen:
        return
    seen.add(id(code))
    for instruction in dis.get_instructions(code):
        operand = instruction.argval
        if isinstance(operand, CodeType):
            yield from _tokens(operand, seen)
        elif instruction.opname in _OPERATORS or instruction.opcode in dis.hasname:
            yield str(operand) if instruction.opname != "BINARY_OP" else instruction.argrepr
            helper = getattr(member, "__globals__", {}).get(operand) if instruction.opname == "LOAD_GLOBAL" else None
            if inspect.isfunction(helper) and is_users(helper):
                yield from _tokens(helper, seen)
        elif isinstance(operand, int | float | str) and (
            instruction.opcode in dis.hasconst or "SMALL_INT" in instruction.opname
        ):
            yield operand


def is_users(definition: Any) -> bool:
    """Whether a class or function comes from a notebook or script, and not from an installed library."""
    name = getattr(definition, "__module__", None) or "builtins"
    return name == "__main__" or name not in sys.modules or is_users_module(sys.modules[name])


@cache
def is_users_module(module: ModuleType) -> bool:
    top, file = module.__name__.partition(".")[0], getattr(module, "__file__", None) or ""
    installed = top == "gemtheory" or top in sys.stdlib_module_names or "-packages" in file
    return not installed and file.endswith(".py")


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """In words, for the user."""
    if isinstance(old, dict) or isinstance(new, dict):
        old, new = (side if isinstance(side, dict) else {} for side in (old, new))
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        shown = ["default" if side is None else str(side) for side in (old, new)]
        yield path if max(map(len, shown)) > 30 else f"{path} ({shown[0]} to {shown[1]})"
