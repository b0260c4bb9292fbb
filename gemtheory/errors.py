"""The errors that the package raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class GemTheoryError(Exception):
    """A failure whose message tells the user all that there is to know."""


class InputError(GemTheoryError, ValueError):
    """A setting, file, array or model that cannot be used."""


class StoreError(GemTheoryError):
    """A store that cannot be read or written."""


class RunsFailed(GemTheoryError):
    """Some runs raised an exception or crashed their worker. The others are stored."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """An error for a name that does not exist, with the nearest one that does."""
    choices = sorted(valid)
    nearest = get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(choices) or '(none)'}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def first_line(error: BaseException) -> str:
    """One line of another library's error, to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def require(module: str, extra: str) -> Any:
    """Import a module that one of the package's extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"this needs {error.name}; install gemtheory with its [{extra}] extra") from None
