"""Image augmentation: whole batches on the device where that is possible, torchvision and timm for the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from gemtheory.data.augmentation import Augmentation
from gemtheory.data.examples import Stream
from gemtheory.data.nested import is_nested, map_leaves
from gemtheory.data.sampling import Images
from gemtheory.errors import InputError, require
from gemtheory.seeds import seed_globals

Transform = Callable[[Any], Any]


class Standardise:
    """8-bit images [..., C, H, W] to (x/255 − mean)/std."""

    def __init__(self, statistics: Images, dtype: torch.dtype, device: torch.device) -> None:
        mean, std = (torch.tensor(v, dtype=torch.float64).view(-1, 1, 1) for v in (statistics.mean, statistics.std))
        self.scale, self.offset = (1 / (255 * std)).to(device, dtype), (-mean / std).to(device, dtype)

    def __call__(self, images: Tensor) -> Tensor:
        if len(self.scale) not in (1, images.shape[-3]):
            raise InputError(f"mean and std have {len(self.scale)} channels, but the images have {images.shape[-3]}")
        return images.to(self.scale.dtype, copy=True).mul_(self.scale).add_(self.offset)


def crop_and_flip(images: Tensor, noise: Tensor, augmentation: Augmentation) -> Tensor:
    """A batch [N, C, H, W] at once. `noise` [N] holds non-negative random integers."""
    if augmentation.crop == "padded":
        padding, (height, width) = augmentation.padding, images.shape[2:]
        windows = F.pad(images, [padding] * 4).unfold(2, height, 1).unfold(3, width, 1)
        top, left = (noise >> 1) % (2 * padding + 1), (noise >> 32) % (2 * padding + 1)
        images = windows[torch.arange(len(images), device=images.device), :, top, left]
    if augmentation.flip:
        images = torch.where((noise & 1).bool().view(-1, 1, 1, 1), images.flip(3), images)
    return images


def measuring_transform(augmentation: Augmentation) -> Transform | None:
    if augmentation.size is None:
        return None
    from torchvision.transforms import v2

    resize = v2.Resize(augmentation.resize or augmentation.size, v2.InterpolationMode(augmentation.interpolation))
    return v2.Compose([resize, v2.CenterCrop(augmentation.size)])


def training_transform(augmentation: Augmentation, statistics: Images) -> Transform | None:
    """The geometry and policy for one PIL image, or None if `crop_and_flip` can do it all."""
    if augmentation.size is None and augmentation.policy is None:
        return None
    from torchvision.transforms import v2

    interpolation, steps = v2.InterpolationMode(augmentation.interpolation), []
    if augmentation.crop == "resized":
        steps.append(v2.RandomResizedCrop(augmentation.train_size or augmentation.size, interpolation=interpolation))
    elif augmentation.size:
        steps.append(measuring_transform(augmentation))
    if augmentation.crop == "padded":
        steps.append(lambda image: v2.RandomCrop(image.size[::-1], augmentation.padding)(image))
    if augmentation.flip:
        steps.append(v2.RandomHorizontalFlip())
    if augmentation.policy == "trivial":
        steps.append(v2.TrivialAugmentWide(interpolation=interpolation))
    elif augmentation.policy:
        fill = tuple(round(255 * mean) for mean in np.broadcast_to(statistics.mean, 3))
        options = {"img_mean": fill, "interpolation": Image.Resampling[augmentation.interpolation.upper()]}
        steps.append(require("timm.data.auto_augment", "timm").rand_augment_transform(augmentation.policy, options))
    return v2.Compose(steps)


def erase_and_mix(augmentation: Augmentation, classes: int) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None:
    """What follows standardising, for one network's batch. Mixed targets are not smoothed."""
    if not (augmentation.erase or augmentation.mixup or augmentation.cutmix):
        return None
    from torchvision.transforms import v2

    erase = v2.RandomErasing(augmentation.erase, value="random" if augmentation.erase_with == "noise" else 0)
    strengths = ((v2.MixUp, augmentation.mixup), (v2.CutMix, augmentation.cutmix))
    mixers = [mixer(alpha=alpha, num_classes=classes) for mixer, alpha in strengths if alpha]

    def apply(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        images = _erased(images, erase) if augmentation.erase else images
        return v2.RandomChoice(mixers)(images, labels) if mixers else (images, labels)

    return apply


def _erased(images: Tensor, erase: Any) -> Tensor:
    """What `erase` does to each image. Its own way waits for the card at each patch that it sends."""
    images = images.clone()
    for index in range(len(images)):
        if torch.rand(1) >= erase.p:
            continue
        patch = erase.make_params([images[index]])
        if patch["v"] is not None:
            rows, columns = slice(patch["i"], patch["i"] + patch["h"]), slice(patch["j"], patch["j"] + patch["w"])
            images[index, :, rows, columns] = patch["v"].to(images.device, non_blocking=True)
    return images


def pixels_of(image: Image.Image) -> Tensor:
    pixels = torch.from_numpy(np.array(image if image.mode == "L" else image.convert("RGB")))
    return pixels[None] if pixels.ndim == 2 else pixels.permute(2, 0, 1)


class PerImage(torch.utils.data.Dataset[Any]):
    """Inputs by (row, key). The key seeds the transform, so no loader's worker count changes a result."""

    def __init__(self, inputs: np.ndarray | Stream, transform: Transform | None) -> None:
        self.inputs, self.transform = inputs, transform

    def __getitem__(self, row_and_key: Any) -> Any:
        row, key = row_and_key
        seed_globals(key)
        item = self.inputs[row]
        if is_nested(item):
            return map_leaves(torch.as_tensor, item)
        if self.transform:
            if isinstance(item, np.ndarray):
                item = Image.fromarray(item[0] if len(item) == 1 else item.transpose(1, 2, 0))
            item = self.transform(item)
        return pixels_of(item) if isinstance(item, Image.Image) else torch.as_tensor(item)
