"""Measure why a network's test loss differs from its training loss, with honest error bars.

The public names are listed once, in `__init__.pyi`, where editors and type checkers see them. Each is imported on first
use, so `GEMLoss` needs only torch, and analysis needs no torch.
"""

import ast
from importlib import import_module
from importlib.resources import files
from typing import Any

__version__ = "0.1.0"

_STUB = ast.parse(files(__name__).joinpath("__init__.pyi").read_bytes())
_MODULE_OF = {
    imported.name: line.module for line in _STUB.body if isinstance(line, ast.ImportFrom) for imported in line.names
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _MODULE_OF[name] == __name__:
        return import_module(f"{__name__}.{name}")
    return getattr(import_module(str(_MODULE_OF[name])), name)


def __dir__() -> list[str]:
    return __all__
