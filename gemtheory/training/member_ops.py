"""The torch calls that a stack carries out in its own way."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

LOW_32 = 0xFFFFFFFF
# Dropout functions, each with the number of trailing axes that share one decision.
DROPOUTS: dict[Any, int] = {F.dropout: 0, F.dropout1d: 1, F.dropout2d: 2, F.dropout3d: 3}


class MemberOps(TorchFunctionMode):
    """Active inside `vmap`, where it sees one member. Without a `key`, dropout does nothing."""

    def __init__(self, key: Tensor | None) -> None:
        super().__init__()
        self.key, self.drawn = key, 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear and not kwargs:
            return _linear(*args)
        if func in DROPOUTS:
            return self._dropout(DROPOUTS[func], *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))

    def _dropout(self, shared: int, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        """The mask is a hash of the member's own key, so neither neighbours nor the stack's width change it."""
        if not training or p == 0 or self.key is None:
            return x
        shape = torch.Size((*x.shape[: max(x.ndim - shared, 2)], *[1] * x.ndim)[: x.ndim])
        counters = torch.arange(self.drawn, self.drawn + shape.numel(), device=x.device)
        self.drawn += shape.numel()
        noise = (
            _scrambled(_scrambled(counters) ^ (self.key & LOW_32)).reshape(shape[::-1]).permute(*range(x.ndim)[::-1])
        )
        mask = (noise >= int(p * 2**32)).to(x.dtype) * (1 / (1 - p) if p < 1 else 0)
        return x.mul_(mask) if inplace else x * mask


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """With the batch axis last in memory, narrow layers still fill the vector units and no gradient is transposed."""
    if x.ndim != 2 or weight.ndim != 2:
        return F.linear(x, weight, bias)
    product = torch.mm(weight, x.t())
    return (product if bias is None else product + bias.to(product.dtype)[:, None]).t()


def _scrambled(x: Tensor) -> Tensor:
    """A bijection of 32-bit integers that mixes well; held in int64, so nothing overflows."""
    for _ in range(2):
        x = ((x ^ (x >> 16)) * 0x45D9F3B) & LOW_32
    return x ^ (x >> 16)
