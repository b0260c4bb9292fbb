"""Code that was written and checked on a CPU may hold tensors that `module.to(card)` does not reach.

Such are class weights in a loss's closure, a mask in an attribute, and `torch.arange(n)` in a forward pass.
"""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

MIXED_DEVICES = re.compile(r"same device|cuda.* should be the same|can't convert cuda")
# One for the process, as a CUDA graph needs its copies for as long as their originals last.
_COPIES = WeakIdKeyDictionary()


def mixes_devices(error: BaseException) -> bool:
    return isinstance(error, RuntimeError | TypeError) and bool(MIXED_DEVICES.search(str(error)))


def bringing_strays(device: torch.device, wanted: bool = True) -> AbstractContextManager[Any]:
    """In this block, a torch call that fails on mixed devices is made again with copies on the card."""
    return _Bringing() if wanted and device.type == "cuda" else nullcontext()


class _Bringing(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in ("numpy", "__array__") and args[0].is_cuda:
            return getattr(args[0].cpu(), name)(*args[1:], **kwargs)
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
            card = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
            if card is None or not mixes_devices(error):
                raise
            if _writes_to_host(name, args, kwargs):
                raise RuntimeError(
                    f"`{name}` writes values from the card into a tensor on the CPU; make that tensor a buffer of the "
                    "model (register_buffer), give it device=x.device, or run with device='cpu'"
                ) from error
        args, kwargs = tree_map_only(Tensor, lambda tensor: _on(card, tensor), (args, kwargs))
        return func(*args, **kwargs)


def _writes_to_host(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """If so, the write would go to the copy and be lost."""
    if name in ("batch_norm", "instance_norm"):
        return bool(kwargs.get("training", kwargs.get("use_input_stats", True)))
    is_in_place = re.fullmatch(r".*[^_]_|__setitem__|__i(?!n)\w+__", name)
    written = tree_leaves(args[0] if is_in_place else kwargs.get("out"))
    return any(isinstance(tensor, Tensor) and tensor.is_cpu for tensor in written)


def _on(card: torch.device, tensor: Tensor) -> Tensor:
    if tensor.is_cuda or tensor.grad_fn is not None:
        return tensor.to(card)
    # A write through NumPy leaves no trace in a tensor's version, so the values themselves are compared.
    seen, copy = _COPIES.get(tensor, (None, None))
    if copy is None or copy.device != card or not torch.equal(seen, tensor):
        seen, copy = _COPIES[tensor] = tensor.detach().clone(), tensor.detach().to(card)
    return copy
