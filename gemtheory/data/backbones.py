"""A frozen network, with the preprocessing that its weights were published with."""

from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch
from PIL import Image
from torch import Tensor, nn

from gemtheory import models
from gemtheory.errors import InputError, require

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
USUAL_SIZE = 224


class Backbone(NamedTuple):
    network: nn.Module
    transform: Callable[[Image.Image], Tensor]  # its repr states all its settings
    mode: str = "RGB"

    def prepared(self, image: Image.Image) -> Tensor:
        return self.transform(image.convert(self.mode))


def load_backbone(backbone: Any, size: int | None) -> Backbone:
    """`backbone` is a timm name or a factory. `size` replaces the published side of the input, and nothing else."""
    from torchvision.models import WeightsEnum

    if isinstance(backbone, nn.Module) or not (isinstance(backbone, str) or callable(backbone)):
        raise InputError(f"backbone must be a timm name or a function that returns a network, not {backbone!r:.40}")
    # A torchvision network does not say which weights it holds, so their loading is watched.
    load = WeightsEnum.get_state_dict
    with mock.patch.object(WeightsEnum, "get_state_dict", autospec=True, side_effect=load) as loading:
        network = backbone() if callable(backbone) else models.build(f"timm/{backbone}", 0, pretrained=True)
    if not isinstance(network, nn.Module):
        raise InputError(f"the backbone's factory must return a torch module, not {type(network).__name__}")
    network.eval()

    configured = [part for part in network.modules() if getattr(part, "pretrained_cfg", None)]
    if configured and configured[0] is network:
        return _as_timm_does(network, network.pretrained_cfg, size)
    published = [_as_timm_does(network, part.pretrained_cfg, size) for part in configured]
    published += [Backbone(network, _torchvision_transform(call.args[0], size)) for call in loading.call_args_list]
    if len({repr(one.transform) for one in published}) > 1:
        raise InputError(
            "the backbone's parts were published with different preprocessing; choose one by setting the whole "
            "network's pretrained_cfg to a dict of input_size, mean, std, interpolation and crop_pct"
        )
    return published[0] if published else Backbone(network, _usual_transform(size or USUAL_SIZE))


def _as_timm_does(network: nn.Module, settings: Any, size: int | None) -> Backbone:
    data = require("timm.data", "timm")
    config = data.resolve_data_config(pretrained_cfg=dict(settings))
    channels = config["input_size"][0]
    if size:
        config["input_size"] = (channels, size, size)
    return Backbone(network, data.create_transform(**config), "L" if channels == 1 else "RGB")


def _torchvision_transform(weights: Any, size: int | None) -> Any:
    transform = weights.transforms()
    if not hasattr(transform, "crop_size"):
        raise InputError(f"{weights} are not an image classifier's weights, so they cannot be a backbone")
    if size is None:
        return transform
    return weights.transforms(
        crop_size=size, resize_size=round(size * transform.resize_size[0] / transform.crop_size[0])
    )


def _usual_transform(size: int) -> Any:
    from torchvision.transforms import v2

    to_floats = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)]
    return v2.Compose([v2.Resize(size), v2.CenterCrop(size), *to_floats, v2.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
