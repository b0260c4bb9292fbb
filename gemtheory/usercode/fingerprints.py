"""A hash of all that an object can reach: code, closures, globals, attributes, hooks and tensors.

pickle does the walking, with cloudpickle's rules for what plain pickle refuses. The rules here replace only what
would differ between two processes that run the same program, such as file names, line numbers and addresses.
"""

import hashlib
import os
import random
import sys
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from gemtheory.digests import digest
from gemtheory.errors import first_line
from gemtheory.usercode.named_files import contents_of, may_read_files
from gemtheory.usercode.ownership import release_of
from gemtheory.usercode.reach import contents, reached_by

# Entries of a class that say where it was written, or that Python adds as the class is used.
CLASS_BOOKKEEPING = {
    "__module__", "__qualname__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__",
    "__annotations__", "__abstractmethods__", "_abc_impl",
}  # fmt: skip
MODULE_BOOKKEEPING = {name for name, value in vars(nn.Module()).items() if not value}
# Each run seeds the global generators, and a function's environment variables are taken by name.
PROCESS_STATE = (vars(random)["_inst"], np.random.normal.__self__, torch.default_generator, os.environ)  # type: ignore[attr-defined]
SCALARS = (int, float, bool, type(None))


class Unhashable(Exception):
    """The object reaches something, such as an open file or a lock, whose content cannot be known."""


def fingerprint(value: Any, stand_ins: Mapping[int, str] | None = None) -> str:
    """A hash that is the same in every process. Objects whose ids are in `stand_ins` count as the text given there."""
    return _Hasher(stand_ins or {}).hash(value)


def parts_of(value: Any, stand_ins: Mapping[int, str]) -> dict[int, Any]:
    """The classes, functions and arrays that an object reaches, by their ids."""
    hasher = _Hasher(stand_ins)
    hasher.hash(value)
    return hasher.parts


class _Hasher(cloudpickle.Pickler):
    def __init__(self, stand_ins: Mapping[int, str]) -> None:
        self.sha256 = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self.sha256.update), protocol=5)
        self.stand_ins = {id(state): type(state).__name__ for state in PROCESS_STATE} | dict(stand_ins)
        self.parts: dict[int, Any] = {}
        self.releases: dict[str, str | None] = {}
        self.texts: set[str] = set()
        self.reads_files = False

    def hash(self, value: Any) -> str:
        try:
            self.dump(value)
            if self.reads_files:
                self.sha256.update("".join(contents_of(self.texts)).encode())
        except Exception as error:  # an object's own pickling can raise anything
            raise Unhashable(first_line(error)) from error
        return self.sha256.hexdigest()[:32]

    def persistent_id(self, value: Any) -> Any:
        """What stands for `value` wherever it occurs, so that it does not matter which equal values are one object."""
        kind = type(value)
        if kind is str:
            self.texts.add(value)
            return b"text " + value.encode(errors="surrogatepass")
        if kind in SCALARS or kind is list or kind is dict:
            return None
        if kind is tuple:
            return list(value)
        if id(value) in self.stand_ins:
            return [self.stand_ins[id(value)]]
        if kind is bytes:
            return b"bytes " + value
        if kind is set or kind is frozenset:
            return {"set": sorted(value, key=repr)}
        if isinstance(value, type | FunctionType | ModuleType | Tensor | np.ndarray):
            self.parts[id(value)] = value
        if (kind is np.ndarray or kind is np.memmap) and not value.dtype.hasobject:
            return f"array {digest(value)}".encode()
        if isinstance(value, type | FunctionType | ModuleType):
            return self._library_name(value)
        if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType):
            return [value.__name__, value.__self__]
        if kind is RemovableHandle:
            return b"handle"
        if kind.__module__ == "torch._ops":
            return str(value).encode()
        return None

    def reducer_override(self, value: Any) -> Any:
        # Given as an object's state, its parts are walked after it has been noted, so they may lead back to it.
        if isinstance(value, FunctionType):
            return dict, (), self._function_parts(value)
        if isinstance(value, CodeType):
            return dict, (), _code_parts(value, None)
        if isinstance(value, type):
            return dict, (), self._class_parts(value)
        if isinstance(value, ModuleType):
            return dict, (), _module_parts(value)
        if isinstance(value, nn.Module) and not isinstance(value, torch.jit.ScriptModule):
            return dict, (), _layer_parts(value)
        if isinstance(value, Tensor):
            return dict, (), _tensor_parts(value)
        if isinstance(value, Path):
            return dict, (), [str(value)]
        if isinstance(value, weakref.ref):
            return dict, (), [value()]
        if hasattr(type(value), "cache_info"):  # functools.cache would be pickled by its name alone
            return dict, (), [value.__wrapped__]
        return NotImplemented

    def _release(self, module_name: str | None) -> str | None:
        top = (module_name or "__main__").partition(".")[0]
        if top not in self.releases:
            self.releases[top] = release_of(top)
        return self.releases[top]

    def _library_name(self, value: Any) -> bytes | None:
        """For a library's module, or a class or function that is found in one under its own name."""
        if isinstance(value, ModuleType):
            module_name, name = value.__name__, ""
        else:
            module_name, name = value.__module__, value.__qualname__
        release = self._release(module_name)
        if release is None:
            return None
        if name and module_name != "builtins":
            found: Any = sys.modules.get(module_name)
            for part in name.split("."):
                found = getattr(found, part, None)
            if found is not value:
                return None
        return f"{release} {module_name} {name}".encode()

    def _function_parts(self, function: FunctionType) -> list[Any]:
        captured = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                captured.append(cell.cell_contents)
        parts: list[Any] = [_code_parts(function.__code__, function.__doc__), captured, vars(function)]
        parts += [function.__defaults__, function.__kwdefaults__]
        release = self._release(function.__globals__.get("__name__"))
        self.reads_files = self.reads_files or (release is None and may_read_files(function))
        return [*parts, release or list(reached_by(function))]

    def _class_parts(self, kind: type) -> list[Any]:
        own = {name: value for name, value in vars(kind).items() if name not in CLASS_BOOKKEEPING}
        return [kind.__name__, type(kind), kind.__bases__, own]


def _code_parts(code: CodeType, docstring: str | None) -> list[Any]:
    constants = list(code.co_consts)
    if docstring is not None and constants[:1] == [docstring]:
        constants[0] = "docstring"
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    signature = [arguments, code.co_argcount, code.co_posonlyargcount, code.co_flags & 0x2AC]  # *, ** and yield
    return [code.co_code, constants, code.co_names, code.co_exceptiontable, signature]


def _module_parts(module: ModuleType) -> list[Any]:
    file = Path(getattr(module, "__file__", None) or "")
    if file.suffix in (".so", ".pyd"):
        return [digest(file.read_bytes())]
    return contents(vars(module))


def _layer_parts(layer: nn.Module) -> list[Any]:
    parts: list[Any] = [type(layer)]
    for name, value in vars(layer).items():
        if name not in MODULE_BOOKKEEPING:
            parts += [name, value]
        elif value:
            # Hooks are filed under serial numbers, which depend on what the process did before.
            parts += [name, list(value.values()) if "_hooks" in name else value]
    return parts


def _tensor_parts(tensor: Tensor) -> list[Any]:
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return [type(tensor)]
    dense = (tensor.dequantize() if tensor.is_quantized else tensor).detach().to_dense().cpu().contiguous()
    content = dense.reshape(-1).view(torch.uint8).numpy()
    return [str(tensor.dtype), list(tensor.shape), tensor.requires_grad, content, hooks_of(tensor), vars(tensor)]


def hooks_of(tensor: Tensor) -> list[Any]:
    tables = (tensor._backward_hooks, tensor._post_accumulate_grad_hooks)
    return [hook for table in tables for hook in (table or {}).values()]
