"""Distortions of a batch of 8-bit images [N, C, H, W], applied after cropping and before standardising."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from gemtheory.errors import InputError
from gemtheory.settings import Count, Positive, Settings


@dataclass(frozen=True)
class JPEG(Settings):
    """Baseline JPEG with the standard tables and 4:2:0 chroma. The codec runs on the CPU."""

    quality: Annotated[int, Field(ge=1, le=100)]

    def __call__(self, images: Tensor) -> Tensor:
        from torchvision.transforms.v2.functional import jpeg

        _require_images(self, images)
        return jpeg(images.cpu().contiguous(), self.quality).to(images.device)


@dataclass(frozen=True)
class Blur(Settings):
    """Gaussian blur with reflected borders."""

    sigma: Positive
    kernel_size: Count = 9

    def __call__(self, images: Tensor) -> Tensor:
        from torchvision.transforms.v2.functional import gaussian_blur

        _require_images(self, images)
        return gaussian_blur(images, [self.kernel_size] * 2, [self.sigma] * 2)


def _require_images(shift: Any, images: Tensor) -> None:
    if images.dtype != torch.uint8 or images.ndim != 4:
        raise InputError(f"{shift} needs 8-bit images [N, C, H, W], not {images.dtype} {tuple(images.shape)}")


BY_NAME = {"jpeg": JPEG, "blur": Blur}
