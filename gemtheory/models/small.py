"""Networks small enough to train by the hundred."""

from itertools import pairwise

from torch import nn

from gemtheory.errors import InputError, unknown
from gemtheory.models.layers import conv_norm

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "silu": nn.SiLU}


def linear(num_classes: int, inputs: int, dropout: float = 0.0) -> nn.Module:
    """A head for a frozen backbone's features."""
    return nn.Sequential(nn.Flatten(), nn.Dropout(dropout), nn.Linear(inputs, num_classes))


def mlp(
    num_classes: int,
    inputs: int,
    width: int = 64,
    depth: int = 2,
    activation: str = "relu",
    dropout: float | None = None,
) -> nn.Module:
    """`depth` hidden layers of `width` units."""
    if activation not in ACTIVATIONS:
        raise unknown("activation", activation, ACTIVATIONS)
    sizes = [inputs, *[width] * depth] if isinstance(depth, int) and depth >= 0 else [0]
    if not all(isinstance(size, int) and size > 0 for size in (*sizes, num_classes)):
        raise InputError("an mlp's inputs, width and num_classes must be whole numbers above 0, and depth at least 0")
    layers: list[nn.Module] = [nn.Flatten()]
    for before, after in pairwise(sizes):
        layers += [nn.Linear(before, after), ACTIVATIONS[activation]()]
        layers += [] if dropout is None else [nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], num_classes))


def cnn(
    num_classes: int, channels: int = 3, size: int = 32, width: int = 16, depth: int = 2, dropout: float = 0.0
) -> nn.Module:
    """`depth` units of convolution, BatchNorm, ReLU and max-pooling, doubling from `width` channels, then a head."""
    widths, layers = [channels, *(width << level for level in range(depth))], []
    for before, after in pairwise(widths):
        layers += [conv_norm(before, after, 3), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, linear(num_classes, widths[-1] * (size >> depth) ** 2, dropout))
