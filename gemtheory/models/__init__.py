"""Networks by name: the small ones, the paper's CIFAR ones, and any of torchvision's or timm's."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from inspect import signature
from typing import Any

from torch import nn

from gemtheory.errors import InputError, first_line, require, unknown
from gemtheory.models import mobilenet, residual, shufflenet, small, vgg
from gemtheory.settings import check_keywords, construct

__all__ = ["build", "factory"]

BUILT_IN: dict[str, Callable[..., nn.Module]] = {
    "linear": small.linear,
    "mlp": small.mlp,
    "cnn": small.cnn,
    "resnet20": partial(residual.resnet, 3),
    "resnet32": partial(residual.resnet, 5),
    "wrn_40_2": partial(residual.wide_resnet, 6, 2),
    "wrn_40_1": partial(residual.wide_resnet, 6, 1),
    "wrn_16_2": partial(residual.wide_resnet, 2, 2),
    "vgg8": vgg.vgg8,
    "mobilenetv2": mobilenet.mobilenet_v2,
    "shufflev2": shufflenet.shufflenet_v2,
}
# The paper's names. Its ShuffleNetV2 is ShuffleV2 on CIFAR-100, and torchvision's shufflenet_v2_x0_5 on ImageNet.
ALIASES = {
    "shufflenetv2": "shufflev2",
    "squeezenetv1.1": "squeezenet1_1",
    "vit_t": "vit_tiny_patch16_224",
    "deit_ti": "deit_tiny_patch16_224",
    "mobilevitv2_0.5": "mobilevitv2_050",
}


def build(name: str, num_classes: int = 100, **options: Any) -> nn.Module:
    """Make a new network by name.

    Parameters
    ----------
    name
        In any letter case. Built-in names come first, then torchvision's, then timm's; "timm/NAME" insists on timm's.
    num_classes
        The number of outputs.
    **options
        The network's own, such as `width` and `depth` for "mlp".

    Returns
    -------
    torch.nn.Module
    """
    plain = _plain(name)
    if plain in BUILT_IN:
        return construct(BUILT_IN[plain], {"num_classes": num_classes, **options}, f"model {plain}")
    from torchvision import models as vision

    known = [*BUILT_IN, *vision.list_models(vision)]
    try:
        if plain in known:
            return vision.get_model(plain, num_classes=num_classes, **options)
        if plain.startswith("timm/") or find_spec("timm"):
            timm, plain = require("timm", "timm"), plain.removeprefix("timm/")
            if timm.is_model(plain):
                return timm.create_model(plain, num_classes=num_classes, **options)
            known += timm.list_models()
    except (TypeError, OSError, RuntimeError) as error:
        raise InputError(f"cannot build the model {name!r}: {first_line(error)}") from error
    raise unknown("model" if find_spec("timm") else "model (timm is not installed)", name, known)


def factory(name: str, **options: Any) -> Callable[..., nn.Module]:
    """Name a network as a study's model. The study takes the input and output sizes from its data.

    Parameters
    ----------
    name, **options
        As in `build`. A size that is given is kept.

    Returns
    -------
    callable
        It makes a new network at each call.

    Examples
    --------
    >>> model = gt.models.factory("mlp", inputs=3, width=16, num_classes=2)
    >>> model()(torch.zeros(5, 3)).shape
    torch.Size([5, 2])
    """
    if is_built_in(name):
        check_keywords(BUILT_IN[_plain(name)], options, "model")
    return partial(build, name=name, **options)


def is_built_in(name: str) -> bool:
    return _plain(name) in BUILT_IN


def options_of(name: str) -> list[str]:
    """The keywords that a built-in model takes."""
    return list(signature(BUILT_IN[_plain(name)]).parameters) if is_built_in(name) else []


def _plain(name: str) -> str:
    plain = name.lower().replace("-", "_")
    return ALIASES.get(plain, plain)
