"""Small networks of the layers that people use, drawn from a seed."""

from functools import partial

import torch
from torch import nn

SMOOTH = [nn.Tanh, nn.Sigmoid, nn.GELU, partial(nn.GELU, "tanh"), nn.SiLU, nn.Softplus, nn.Mish, nn.LogSigmoid]
KINKED = [nn.ReLU, partial(nn.ReLU, inplace=True), nn.LeakyReLU, nn.ELU, nn.SELU, nn.CELU, nn.ReLU6, nn.Hardswish]
KINKED += [partial(nn.SiLU, inplace=True), nn.PReLU, nn.Softsign, partial(nn.ELU, inplace=True)]
WIDTHS = [1, 2, 3, 5, 8, 15, 16, 17, 33, 50]
VOCABULARY = 11


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Beside(nn.Sequential):
    """Its input and its layers' output, side by side."""

    def forward(self, x):
        return torch.cat([x, super().forward(x)], dim=1)


class MeanOverTokens(nn.Module):
    def forward(self, x):
        return x.mean(dim=1) + x[:, 0]


def activation(rng):
    return rng.choice(SMOOTH + KINKED)()


def dense_layers(rng, width, outputs, dropout):
    layers = []
    for _ in range(rng.randint(0, 2)):
        after = rng.choice(WIDTHS)
        norms = [nn.LayerNorm(after), nn.BatchNorm1d(after), nn.RMSNorm(after), nn.BatchNorm1d(after, affine=False)]
        norm = rng.choice(norms) if after > 2 and rng.random() < 0.5 else nn.Identity()
        layers += [nn.Linear(width, after, bias=rng.random() < 0.8), norm, activation(rng)]
        width, extra = after, rng.random()
        if extra < 0.2:
            layers.append(Residual(nn.Linear(width, width), activation(rng)))
        elif extra < 0.3:
            layers.append(Beside(nn.Linear(width, 4), activation(rng)))
            width += 4
        if dropout and rng.random() < 0.5:
            layers.append(nn.Dropout(0.25))
    return [*layers, nn.Linear(width, outputs)]


def convolutional_layers(rng, channels):
    layers = []
    for _ in range(rng.randint(1, 2)):
        groups = rng.choice([1, 1, channels, 2 if channels % 2 == 0 else 1])
        after, size = groups * rng.choice([1, 2, 3, 6]), rng.choice([1, 2, 3, 3, (3, 1), 5])
        options = {"stride": rng.choice([1, 1, 2]), "padding": 2 if size == 5 else rng.choice([1, 1, 2])}
        options |= {"dilation": 2 if size == 2 else 1, "groups": groups, "bias": rng.random() < 0.5}
        norm = rng.choice([nn.Identity(), nn.BatchNorm2d(after), nn.GroupNorm(1, after)])
        pools = [nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2), nn.AvgPool2d(3, 1, 1), nn.Identity()]
        layers += [nn.Conv2d(channels, after, size, **options), norm, activation(rng), rng.choice(pools)]
        channels = after
    return [*layers, rng.choice([nn.Identity(), nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(1)]), nn.Flatten()]


def random_network(rng, kind, outputs, dropout=False):
    """A network for "rows" of numbers, "tokens" or "images", and a function that gives so many inputs."""
    if kind == "rows":
        first, shape = [], (rng.choice(WIDTHS),)
    elif kind == "tokens":
        width, shape = rng.choice(WIDTHS[:7]), (rng.choice([1, 3, 6]),)
        first = [nn.Embedding(VOCABULARY, width, padding_idx=rng.choice([None, 0]))]
        first += rng.choice([[], [nn.Linear(width, width), activation(rng)]])
        first.append(rng.choice([nn.Flatten(), MeanOverTokens()]))
    else:
        shape = (rng.choice([1, 3, 4]), rng.randint(9, 12), rng.choice([9, 10, 18]))
        first = convolutional_layers(rng, shape[0])

    def inputs(count):
        return torch.randint(VOCABULARY, (count, *shape)) if kind == "tokens" else torch.randn(count, *shape)

    width = nn.Sequential(*first).eval()(inputs(2)).shape[1]
    return nn.Sequential(*first, *dense_layers(rng, width, outputs, dropout)).train(), inputs
