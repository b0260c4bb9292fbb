"""A network that was trained on standardised images gives wrong outputs on any others, without an error."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gemtheory.data.sampling import Images
from gemtheory.data.transforms import Standardise
from gemtheory.errors import InputError

PIXEL_TOLERANCE = 1e-3


def guard_images(network: nn.Module, statistics: Images, dtype: torch.dtype) -> None:
    """Make the network standardise images that plainly have not been, and refuse those that may not have been."""
    network.register_forward_pre_hook(partial(_standardised, statistics, dtype))


def _standardised(statistics: Images, dtype: torch.dtype, network: nn.Module, arguments: tuple[Any, ...]) -> Any:
    if not arguments or not isinstance(arguments[0], Tensor):
        return None
    images, standardise = arguments[0], Standardise(statistics, dtype, arguments[0].device)
    if images.dtype == torch.uint8:
        return standardise(images)
    low, high = images.detach().aminmax()
    if low < 0 or low == high or _are_whole((images - standardise.offset) / standardise.scale):
        return None
    for pixels in (images * 255, images):
        if pixels.max() <= 255 + PIXEL_TOLERANCE and _are_whole(pixels):
            return standardise(pixels)
    if high <= 1 and (any(statistics.mean) or set(statistics.std) != {1}):
        raise InputError(
            "these images lie between 0 and 1, so they could be plain or standardised; the network was trained on "
            f"(x − {statistics.mean}) / {statistics.std}. Give it 8-bit images or those of gt.examples, or ask "
            "gt.networks for bare=True and standardise them yourself"
        )
    return None


def _are_whole(values: Tensor) -> bool:
    return bool((values - values.round()).abs().max() < PIXEL_TOLERANCE)
