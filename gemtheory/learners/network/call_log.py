"""The torch calls that some code makes, with their arithmetic and the memory that they take."""

from collections.abc import Callable
from typing import Any

import psutil
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from gemtheory.errors import InputError

LOOKUPS = ("__get__", "__repr__", "__format__", "__hash__", "__len__", "untyped_storage", "data_ptr")
# These reach a tensor's numbers, or its gradient, without passing through torch's dispatcher.
UNDISPATCHED = {"tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__", "data_ptr", "register_hook"}
CONVOLUTIONS = ("linear", "conv1d", "conv2d", "conv3d")
PRODUCTS = ("matmul", "__matmul__", "mm", "bmm")


class CallLog(TorchFunctionMode):
    """It also refuses a layer that this machine could not hold, before the layer is allocated."""

    def __init__(self, *existing: Tensor) -> None:
        super().__init__()
        self.names: set[str] = set()  # of functions, and of the properties of tensors
        self.calls = self.flops = self.allocated_bytes = 0
        # Holding a tensor keeps its address from being used again.
        self._seen = {address(tensor): tensor for tensor in existing}
        self._memory = psutil.virtual_memory().total

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", type(func).__name__), kwargs or {}
        self.names.add(func.__self__.__name__ if name in ("__get__", "__set__") and _is_property(func) else name)  # type: ignore[attr-defined]
        if name in LOOKUPS:
            return func(*args, **kwargs)
        if name == "empty":  # how layers allocate
            self._check_room(func(*args, **kwargs | {"device": "meta"}).nbytes)
        result = func(*args, **kwargs)
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if isinstance(tensor, Tensor) and not is_lazy(tensor) and address(tensor) not in self._seen:
                self._seen[address(tensor)] = tensor
                self.allocated_bytes += tensor.numel() * tensor.element_size()
        self.calls += 1
        self.flops += _flops(name, args, result)
        return result

    def _check_room(self, more: int) -> None:
        needed = self.allocated_bytes + more
        if needed > self._memory:
            raise InputError(
                f"the model needs {needed / 1e9:,.0f} GB or more, and this machine has {self._memory / 1e9:.0f} GB"
            )


def address(tensor: Tensor) -> int:
    """Equal for the views of one tensor."""
    try:
        return tensor.untyped_storage().data_ptr()
    except (RuntimeError, NotImplementedError):  # it is sparse, or stands for others, as under vmap
        return id(tensor)


def _is_property(func: Any) -> bool:
    return hasattr(getattr(func, "__self__", None), "__name__")


def _flops(name: str, args: Any, result: Any) -> int:
    if name in CONVOLUTIONS and len(args) > 1:
        return 2 * result.numel() * args[1][0].numel()
    if name in PRODUCTS and args:
        return 2 * result.numel() * args[0].shape[-1]
    if name == "scaled_dot_product_attention" and len(args) > 1:
        return 4 * result.numel() * args[1].shape[-2]
    return 0
