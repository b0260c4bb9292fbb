"""A single convolutional network, laid out with its channels last. The rewrites here change only speed."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gemtheory.learners.network import winograd

# With fewer channels or a larger map, Winograd's transforms cost more than its products save.
WINOGRAD_CHANNEL_PAIRS, WINOGRAD_PIXELS = 128 * 256, 64


def is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1


def put_channels_last(module: nn.Module, device: torch.device, bfloat16: bool) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if device.type != "cpu":
            continue
        if isinstance(layer, nn.Linear | nn.AdaptiveAvgPool2d | nn.Flatten):
            layer.register_forward_pre_hook(_keep_gradient_layout)
        elif type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
            if layer.kernel_size == layer.stride == (1, 1) and layer.padding == (0, 0) and layer.groups == 1:
                layer.forward = partial(_pointwise, layer)  # type: ignore[method-assign, assignment]
            elif is_depthwise(layer):
                layer.forward = partial(_depthwise, layer)  # type: ignore[method-assign, assignment]
            elif _suits_winograd(layer) and not bfloat16:  # whose rounding the transforms would add to
                layer.weight.data = winograd.laid_out(layer.weight.data)
                layer.forward = partial(_wide, layer)  # type: ignore[method-assign, assignment]


def _keep_gradient_layout(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Where the map ends, its gradient comes back with channels first, which the layers before crawl on."""
    for x in inputs[:1]:
        if isinstance(x, Tensor) and x.requires_grad and x.ndim == 4 and x.stride(1) == 1:
            x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))


def _pointwise(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """With channels last this convolution is a matrix product, which a CPU does faster."""
    return F.linear(x.movedim(-3, -1), layer.weight.flatten(1), layer.bias).movedim(-1, -3)


def _depthwise(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """oneDNN has no fast gradient with a stride in bfloat16, nor for an unpadded map smaller than the kernel."""
    if layer.stride != (1, 1) and torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return _depthwise(layer, x.to(layer.weight.dtype)).to(x.dtype)
    if x.shape[-2] >= layer.kernel_size[0]:
        return nn.Conv2d.forward(layer, x)
    rows, columns = map(int, layer.padding)
    padded = F.pad(x, (columns, columns, rows, rows))
    return F.conv2d(padded, layer.weight, layer.bias, layer.stride, 0, layer.dilation, layer.groups)


def _suits_winograd(layer: nn.Conv2d) -> bool:
    ordinary = layer.stride == layer.padding == layer.dilation == (1, 1) and layer.groups == 1
    return ordinary and layer.kernel_size == (3, 3) and layer.in_channels * layer.out_channels >= WINOGRAD_CHANNEL_PAIRS


def _wide(layer: nn.Conv2d, x: Tensor) -> Tensor:
    height, width = x.shape[-2:]
    if x.ndim != 4 or height % 2 or width % 2 or height * width > WINOGRAD_PIXELS:
        return nn.Conv2d.forward(layer, x)
    return winograd.convolve(x, layer.weight, layer.bias)
