"""Parts that the convolutional networks share."""

from torch import Tensor, nn


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)


def conv_norm(
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    *,
    depthwise: bool = False,
    relu: bool = True,
    bias: bool = False,
) -> nn.Sequential:
    layers = [conv(inputs, outputs, kernel, stride, inputs if depthwise else 1, bias), nn.BatchNorm2d(outputs)]
    return nn.Sequential(*layers, *[nn.ReLU(inplace=True)] * relu)


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, nn.Identity() if shortcut is None else shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


class Head(nn.Linear):
    """The mean over the map, then a linear classifier."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.mean(dim=(2, 3)))


def he_initialised(*layers: nn.Module, head_std: float | None = None, zero_head_bias: bool = True) -> nn.Sequential:
    """Convolutions get variance 2/(k²·output channels), also when depthwise."""
    network = nn.Sequential(*layers)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        elif isinstance(layer, Head):
            if head_std is not None:
                nn.init.normal_(layer.weight, std=head_std)
            if zero_head_bias:
                nn.init.zeros_(layer.bias)
    return network
