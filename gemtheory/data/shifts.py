"""Distortions of a batch of 8-bit images [N, C, H, W], applied after cropping and before standardising."""

import io
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from PIL import Image
from pydantic import Field
from torch import Tensor

from gemtheory.errors import InputError
from gemtheory.settings import Count, Positive, Settings


@dataclass(frozen=True)
class JPEG(Settings):
    """Baseline JPEG with the standard tables and 4:2:0 chroma. The codec runs on the CPU.

    Parameters
    ----------
    quality
        From 1, the strongest compression, to 100.
    """

    quality: Annotated[int, Field(ge=1, le=100)]

    def __call__(self, images: Tensor) -> Tensor:
        _require_images(self, images)
        pixels = images.permute(0, 2, 3, 1).cpu().contiguous().numpy().copy()
        for image in pixels.squeeze(3) if pixels.shape[3] == 1 else pixels:
            content = io.BytesIO()
            Image.fromarray(image).save(content, "JPEG", quality=self.quality)
            image[...] = Image.open(content, formats=["JPEG"])
        return torch.from_numpy(pixels).to(images.device).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class Blur(Settings):
    """Gaussian blur with reflected borders.

    Parameters
    ----------
    sigma, kernel_size
        The Gaussian's standard deviation, and the side of its window, in pixels.
    """

    sigma: Positive
    kernel_size: Count = 9

    def __call__(self, images: Tensor) -> Tensor:
        from torchvision.transforms.v2.functional import gaussian_blur

        _require_images(self, images)
        return gaussian_blur(images, [self.kernel_size] * 2, [self.sigma] * 2)


def _require_images(shift: Any, images: Tensor) -> None:
    if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[1] not in (1, 3):
        raise InputError(f"{shift} needs 8-bit images [N, C, H, W], not {images.dtype} {tuple(images.shape)}")


BY_NAME = {"jpeg": JPEG, "blur": Blur}
