"""A record of the torch calls that some code makes.

It identifies a user's model where source text, pickles and `repr` all fail, and it also gives the model's cost.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gemtheory.digests import digest
from gemtheory.errors import InputError

_UNRECORDED = ("__get__", "__repr__", "__format__", "__hash__", "__len__", "untyped_storage", "data_ptr")
_CONVOLUTIONS = ("linear", "conv1d", "conv2d", "conv3d")
_PRODUCTS = ("matmul", "__matmul__", "mm", "bmm")


class Recording(TorchFunctionMode):
    """Tensors are named by the call that made them. One made elsewhere, such as a loaded weight, is named by value."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self.names: set[str] = set()
        self.flops = self.allocated_bytes = 0
        self._origins: dict[int, tuple[Any, Tensor]] = {}  # holding a tensor keeps its address from being reused
        self._memory = psutil.virtual_memory().total

    @property
    def digest(self) -> str:
        return digest(self.calls)

    def ignore(self, *tensors: Tensor) -> None:
        """Name these by position, whatever their values."""
        for tensor in tensors:
            self._origins[_address(tensor)] = len(self._origins), tensor

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", type(func).__name__), kwargs or {}
        if name in _UNRECORDED:
            return func(*args, **kwargs)
        self.calls.append([name, self._described(args[:1] if name == "__deepcopy__" else [args, kwargs])])
        self.names.add(name)
        if name == "empty":  # how layers allocate
            self._check_room(func(*args, **kwargs | {"device": "meta"}).nbytes)
        result = func(*args, **kwargs)
        for tensor in result if isinstance(result, tuple | list) else [result]:
            # set_ adopts a storage that was filled out of sight.
            if isinstance(tensor, Tensor) and name != "set_" and _address(tensor) not in self._origins:
                self._origins[_address(tensor)] = len(self._origins), tensor
                self.allocated_bytes += tensor.numel() * tensor.element_size()
        self.flops += _flops(name, args, result)
        return result

    def _check_room(self, more: int) -> None:
        needed = self.allocated_bytes + more
        if needed > self._memory:
            raise InputError(
                f"the model needs {needed / 1e9:,.0f} GB or more, and this machine has {self._memory / 1e9:.0f} GB"
            )

    def _described(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if _address(value) not in self._origins:
                dense = value.detach().to_dense().cpu().contiguous().reshape(-1)
                self._origins[_address(value)] = digest(dense.view(torch.uint8).numpy()), value
            return [self._origins[_address(value)][0], list(value.shape), str(value.dtype)]
        if isinstance(value, list | tuple):
            return [self._described(item) for item in value]
        if isinstance(value, dict):
            return [[str(key), self._described(item)] for key, item in value.items()]
        if isinstance(value, np.ndarray):
            return digest(value)
        if isinstance(value, float | np.floating):
            return f"{value:.12g}"
        if isinstance(value, int | str | slice | torch.dtype | np.integer | None):
            return str(value)
        return value.__name__ if inspect.isroutine(value) else type(value).__name__


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _flops(name: str, args: Any, result: Any) -> int:
    if name in _CONVOLUTIONS and len(args) > 1:
        return 2 * result.numel() * args[1][0].numel()
    if name in _PRODUCTS and args:
        return 2 * result.numel() * args[0].shape[-1]
    if name == "scaled_dot_product_attention" and len(args) > 1:
        return 4 * result.numel() * args[1].shape[-2]
    return 0
