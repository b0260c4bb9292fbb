"""The torch calls that a stack carries out in its own way."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from gemtheory.seeds import derive

# Dropout functions, each with the number of trailing axes that share one decision.
DROPOUTS: dict[Any, int] = {F.dropout: 0, F.dropout1d: 1, F.dropout2d: 2, F.dropout3d: 3}
CONVOLUTIONS = {F.conv1d, F.conv2d, F.conv3d, F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d}


class MemberOps(TorchFunctionMode):
    """Active where one member is computed. Without a `key`, dropout does nothing."""

    def __init__(self, key: Tensor | None, tables: dict[Any, Tensor] | None = None, under_vmap: bool = True) -> None:
        """`tables` keeps the tensors that dropout reads alive, as a CUDA graph needs."""
        super().__init__()
        self.key, self.drawn, self.tables = key, 0, {} if tables is None else tables
        self.under_vmap = under_vmap

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear and not kwargs:
            return _linear(*args)
        if func in DROPOUTS:
            return self._dropout(DROPOUTS[func], *args, **(kwargs or {}))
        if not self.under_vmap:
            return func(*args, **(kwargs or {}))
        if func is F.batch_norm:
            return _batch_norm(*args, **(kwargs or {}))
        if func in CONVOLUTIONS and args and torch.is_autocast_enabled(args[0].device.type):
            args, kwargs = tree_map_only(Tensor, _as_autocast_would, (args, kwargs))
        return func(*args, **(kwargs or {}))

    def _dropout(self, shared: int, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        """The mask is a hash of the member's own key, so neither neighbours nor the stack's width change it."""
        if not training or p == 0 or self.key is None:
            return x
        shape = torch.Size((*x.shape[: max(x.ndim - shared, 2)], *[1] * x.ndim)[: x.ndim])
        self.drawn += 1
        kind = shape, self.drawn, x.ndim == 2 and x.stride(0) < x.stride(1), x.device
        if kind not in self.tables:
            self.tables[kind] = _random_table(*kind)
            if x.is_cuda and not self.under_vmap:  # the other members read it from their own streams
                torch.cuda.synchronize(x.device)
        table = self.tables[kind]
        # Multiply-shift hashing: the key's halves scramble a fixed table, and the high bits decide.
        noise = (table ^ self.key.to(torch.int32)) * ((self.key >> 32).to(torch.int32) | 1)
        mask = (noise >= min(int(p * 2**32), 2**32 - 1) - 2**31).to(x.dtype) * (1 / (1 - p) if p < 1 else 0)
        return x.mul_(mask) if inplace else x * mask


def _batch_norm(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    if x.is_cuda:  # cuDNN's branch asks a question about channels-last inputs that vmap refuses
        x = x.contiguous()
    if x.dtype == torch.bfloat16:  # vmap's rule wants the dtype of the statistics
        return F.batch_norm(x.float(), *arguments, **options).bfloat16()
    return F.batch_norm(x, *arguments, **options)


def _as_autocast_would(tensor: Tensor) -> Tensor:
    """vmap takes a convolution apart before autocast sees it."""
    return tensor.to(torch.get_autocast_dtype(tensor.device.type)) if tensor.dtype == torch.float32 else tensor


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """With the batch axis last in memory, narrow layers still fill the vector units and no gradient is transposed."""
    if x.ndim != 2 or weight.ndim != 2:
        return F.linear(x, weight, bias)
    product = torch.mm(weight, x.t())
    return (product if bias is None else product + bias.to(product.dtype)[:, None]).t()


@lru_cache(maxsize=64)
def _random_table(shape: torch.Size, call: int, batch_last: bool, device: torch.device) -> Tensor:
    values = derive(0, call, np.arange(shape.numel())).astype(np.int32).reshape(shape)
    return torch.from_numpy(np.asfortranarray(values) if batch_last else values).to(device, non_blocking=True)
