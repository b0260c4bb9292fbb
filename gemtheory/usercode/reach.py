"""What a function's code can reach besides its arguments and closure."""

import dis
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from gemtheory.usercode.ownership import is_users, release_of

LOOKUPS_BY_TEXT = {"globals", "eval", "exec"}
ENVIRONMENT_READERS = {"environ", "getenv"}
NOTEBOOK_BOOKKEEPING = {"In", "Out", "get_ipython", "exit", "quit", "open"}


class Uses(NamedTuple):
    """What some code, and the code nested in it, mentions."""

    paths: list[tuple[str, ...]]  # each global, with the attributes that are read from it at once
    imports: list[tuple[str, tuple[str, ...]]]  # each module, with the names that are taken from it
    names: set[str]
    texts: list[str]


def reached_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Names and values of the globals, imported modules and environment variables that the function can read."""
    uses, namespace = _uses(function.__code__), function.__globals__
    for first, *attributes in uses.paths:
        if first in namespace:
            yield first, _followed(namespace[first], attributes)
    for module_name, taken in uses.imports:
        with suppress(ImportError):  # the function will meet the same error, and may allow for it
            yield from _imported(resolve_name(module_name, namespace.get("__package__")), taken)
    if any(path[0] in LOOKUPS_BY_TEXT and path[0] not in namespace for path in uses.paths):
        yield from contents(namespace)
    if uses.names & ENVIRONMENT_READERS:
        yield from ((text, os.environ[text]) for text in uses.texts if text.isidentifier() and text in os.environ)


def names_in(function: FunctionType) -> set[str]:
    """The globals and attributes that the function mentions."""
    return _uses(function.__code__).names


def contents(namespace: dict[str, Any]) -> list[tuple[str, Any]]:
    """All that a module defines, without what Python or a notebook keeps there."""
    in_notebook = "get_ipython" in namespace
    return [
        (name, value)
        for name, value in sorted(namespace.items())
        if not name.startswith("__") and not (in_notebook and (name.startswith("_") or name in NOTEBOOK_BOOKKEEPING))
    ]


def _followed(value: Any, attributes: list[str]) -> Any:
    """`helpers.loss` reaches that function alone, so that an edit elsewhere in `helpers` trains nothing again."""
    for attribute in attributes:
        if not (isinstance(value, ModuleType) and is_users(value.__name__) and attribute in vars(value)):
            break
        value = vars(value)[attribute]
    return value


def _imported(module_name: str, taken: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if release := release_of(module_name):
        yield module_name, release
        return
    module = import_module(module_name)
    if not taken:
        yield module_name, module
    for name in taken:
        yield name, getattr(module, name) if hasattr(module, name) else import_module(f"{module_name}.{name}")


@lru_cache(maxsize=4096)
def _uses(code: CodeType) -> Uses:
    uses = Uses([], [], set(code.co_names), [constant for constant in code.co_consts if isinstance(constant, str)])
    instructions = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
    in_path = False
    for index, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            uses.paths.append((instruction.argval,))
            in_path = True
        elif in_path and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and not instruction.is_jump_target:
            uses.paths[-1] += (instruction.argval,)
        else:
            in_path = False
        if instruction.opname == "IMPORT_NAME":
            level, taken = (earlier.argval for earlier in instructions[index - 2 : index])
            uses.imports.append(("." * level + instruction.argval, taken or ()))
    for nested in (_uses(constant) for constant in code.co_consts if isinstance(constant, CodeType)):
        uses.paths.extend(nested.paths)
        uses.imports.extend(nested.imports)
        uses.names.update(nested.names)
        uses.texts.extend(nested.texts)
    return uses._replace(paths=list(dict.fromkeys(uses.paths)))
