"""Tensors that say that they are on the card, and operations on them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

from experiments.card.simulation import kernels
from experiments.card.simulation.card import DEVICE, HOST, Card

aten = torch.ops.aten
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
# Their result, or its shape, is needed on the host.
READING = ("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2", "unique_dim")
WITHOUT_LAUNCH = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view")


class CardTensor(Tensor):
    """It has the shape, strides and aliases of `numbers`, a tensor on the CPU."""

    numbers: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, numbers: Tensor) -> "CardTensor":
        layout = (numbers.shape, numbers.stride(), numbers.storage_offset())
        size = numbers.untyped_storage().nbytes()
        tensor = Tensor._make_wrapper_subclass(cls, *layout, dtype=numbers.dtype, device=DEVICE, storage_size=size)
        tensor.numbers = numbers
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return Operations.latest.__torch_dispatch__(func, types, args, kwargs)

    def __repr__(self) -> str:
        return f"CardTensor({self.numbers})"

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if has_torch_function_unary(self):
            return handle_torch_function(Tensor.numpy, (self,), self, force=force) if force else _as_function(self)
        if force:
            return self.detach().cpu().numpy()
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy it first.")


def _as_function(tensor: Tensor) -> Any:
    """`numpy` as a torch function mode sees it. torch's own method would refuse any subclass, with another error."""

    def numpy(tensor: Tensor) -> Any:
        return tensor.numpy()

    return handle_torch_function(numpy, (tensor,), tensor)


class Operations(TorchDispatchMode):
    """It sees every operation, as the ones that make a tensor on the card have no argument that is there."""

    latest: "Operations"

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card, Operations.latest = card, self

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        has_card_tensor, device = CardTensor in types, kwargs.get("device")
        ends_on_card = has_card_tensor if device is None else device.type == "cuda"
        if not (has_card_tensor or ends_on_card):
            return func(*args, **kwargs)
        name, card = func.overloadpacket.__name__, self.card
        if name == "copy_":
            ends_on_card = isinstance(args[0], CardTensor)
            self._transfer(args[1], ends_on_card, len(args) > 2 and args[2])
        elif name == "_to_copy":
            self._transfer(args[0], ends_on_card, kwargs.get("non_blocking", False))
        elif name in INDEXING:
            self._check_indices(args[0], args[1])
        elif device is None:
            _check_devices(func, [args, list(kwargs.values())])
        if name in READING:
            card.wait(name)

        arguments, options = mapped(_numbers_of, args), mapped(_numbers_of, kwargs)
        if device is not None and ends_on_card:
            options["device"] = HOST
        launches = not func.is_view and name not in WITHOUT_LAUNCH
        if launches and card.capturing is not None:
            result = card.capturing.record(func, arguments, options, tensors_in([args, list(kwargs.values())]))
        else:
            card.launches[name] += launches
            result = kernels.compute(card, func, arguments, options)
        if not ends_on_card or result is None:
            return result
        result = mapped(CardTensor, result)
        if _has_aliases(func):
            result = return_and_correct_aliasing(func, args, kwargs, result)
        elif card.capturing is not None:
            card.capturing.own(tensors_in(result))
        return result

    def _transfer(self, source: Tensor, to_card: bool, non_blocking: bool) -> None:
        if isinstance(source, CardTensor) == to_card:
            return
        if not non_blocking:
            self.card.wait("a blocking copy")
        if to_card:
            self.card.uploads.append(source.nbytes)

    def _check_indices(self, indexed: Tensor, indices: list[Tensor | None]) -> None:
        if not isinstance(indexed, CardTensor):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        for index in tensors_in(indices):
            if not isinstance(index, CardTensor) or index.dtype == torch.bool:
                self.card.wait("an index on the host, or a mask")


def mapped(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Several times faster than torch's pytrees, and it runs for every operation."""
    if isinstance(value, Tensor):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)(mapped(function, item) for item in value)
    if type(value) is dict:
        return {name: mapped(function, item) for name, item in value.items()}
    return value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    mapped(found.append, value)
    return found


def _numbers_of(tensor: Tensor) -> Tensor:
    return tensor.numbers if isinstance(tensor, CardTensor) else tensor


def _check_devices(func: Any, arguments: Any) -> None:
    """A tensor on the CPU may stand for a number, unless it is written to."""
    tensors = tensors_in(arguments)
    is_written = func._schema.is_mutable and not isinstance(tensors[0], CardTensor)
    if is_written or any(tensor.ndim and not isinstance(tensor, CardTensor) for tensor in tensors):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu! ({func})"
        )


@cache
def _has_aliases(func: Any) -> bool:
    return any(result.alias_info for result in func._schema.returns)
