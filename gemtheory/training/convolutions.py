"""A single convolutional network, laid out with its channels last. The rewrites here change only speed."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def put_channels_last(module: nn.Module, device: torch.device) -> None:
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
            elif layer.groups == layer.in_channels > 1:
                layer.forward = partial(_depthwise, layer)  # type: ignore[method-assign, assignment]


def _keep_gradient_layout(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Where the map ends, its gradient comes back with channels first, which the layers before crawl on."""
    for x in inputs[:1]:
        if isinstance(x, Tensor) and x.requires_grad and x.ndim == 4 and x.stride(1) == 1:
            x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))


def _pointwise(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """With channels last this convolution is a matrix product, which a CPU does faster."""
    return F.linear(x.movedim(-3, -1), layer.weight.flatten(1), layer.bias).movedim(-1, -3)


def _depthwise(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """oneDNN has no fast gradient for a map that is smaller than the kernel, unless it comes padded."""
    if x.shape[-2] >= layer.kernel_size[0]:
        return nn.Conv2d.forward(layer, x)
    rows, columns = map(int, layer.padding)
    padded = F.pad(x, (columns, columns, rows, rows))
    return F.conv2d(padded, layer.weight, layer.bias, layer.stride, 0, layer.dilation, layer.groups)
