"""A 3×3 convolution by Winograd's F(2×2, 3×3) (Lavin and Gray, 2016).

Each 2×2 tile of the output takes 16 multiplications instead of 36, with about the same rounding error.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

# Along one axis: of four inputs, of three weights, and from four products back to two outputs.
TRANSFORMS = (
    [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
    [[1, 1, 1, 0], [0, 1, -1, -1]],
)


def laid_out(weight: Tensor) -> Tensor:
    """The same values in the order that `convolve` reads them."""
    return weight.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`conv2d` with a padding of 1, for a map with even sides. The result has its channels last."""
    batch, channels, height, width = x.shape
    of_inputs, of_weights, of_products = _transforms(x.dtype)
    pixels = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).reshape(-1, channels)
    tiles = of_inputs @ pixels.index_select(0, _tile_pixels(batch, height, width)).view(16, -1)
    kernels = of_weights @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    products = tiles.view(16, -1, channels) @ kernels.view(16, channels, -1)
    outputs = (of_products @ products.view(16, -1)).view(2, 2, batch, height // 2, width // 2, -1)
    y = outputs.permute(2, 3, 0, 4, 1, 5).reshape(batch, height, width, -1)
    return (y if bias is None else y + bias).permute(0, 3, 1, 2)


@lru_cache
def _transforms(dtype: torch.dtype) -> list[Tensor]:
    return [torch.kron(*[torch.tensor(one_axis, dtype=dtype)] * 2) for one_axis in TRANSFORMS]


@lru_cache
def _tile_pixels(batch: int, height: int, width: int) -> Tensor:
    """Where in the padded maps each of a tile's 16 places lies, for every tile."""
    pixels = torch.arange(batch * (height + 2) * (width + 2)).view(batch, height + 2, width + 2)
    return pixels.unfold(1, 4, 2).unfold(2, 4, 2).permute(3, 4, 0, 1, 2).flatten()
