"""The CIFAR ResNets and wide ResNets of the CRD recipe."""

from collections.abc import Iterator

from torch import nn

from gemtheory.models.layers import Head, Residual, conv, conv_norm, he_initialised


def _blocks(per_stage: int, widen: int) -> Iterator[tuple[int, int, int]]:
    """Input width, output width and stride."""
    inputs = 16
    for stage in range(3):
        for block in range(per_stage):
            outputs = (16 << stage) * widen
            yield inputs, outputs, 2 if stage and not block else 1
            inputs = outputs


def resnet(per_stage: int, /, num_classes: int) -> nn.Module:
    layers: list[nn.Module] = [conv_norm(3, 16, 3)]
    for inputs, outputs, stride in _blocks(per_stage, 1):
        branch = nn.Sequential(conv_norm(inputs, outputs, 3, stride), conv_norm(outputs, outputs, 3, relu=False))
        shortcut = None if inputs == outputs else conv_norm(inputs, outputs, 1, stride, relu=False)
        layers += [Residual(branch, shortcut), nn.ReLU(inplace=True)]
    return he_initialised(*layers, Head(64, num_classes), zero_head_bias=False)


def wide_resnet(per_stage: int, widen: int, /, num_classes: int, dropout: float = 0.0) -> nn.Module:
    layers: list[nn.Module] = [conv(3, 16, 3)]
    for inputs, outputs, stride in _blocks(per_stage, widen):
        activate = [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)]
        branch = [conv_norm(inputs, outputs, 3, stride), nn.Dropout(dropout), conv(outputs, outputs, 3)]
        if inputs == outputs:
            layers.append(Residual(nn.Sequential(*activate, *branch)))
        else:  # a projection sees the activated input
            layers += [*activate, Residual(nn.Sequential(*branch), conv(inputs, outputs, 1, stride))]
    return he_initialised(*layers, nn.BatchNorm2d(64 * widen), nn.ReLU(inplace=True), Head(64 * widen, num_classes))
