"""vgg8 with BatchNorm, as in the CRD recipe."""

from itertools import pairwise

from torch import nn

from gemtheory.models.layers import Head, conv_norm, he_initialised


def vgg8(num_classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((3, 64, 128, 256, 512, 512)):
        layers.append(conv_norm(inputs, outputs, 3, bias=True))
        if outputs < 512:
            layers.append(nn.MaxPool2d(2))
    return he_initialised(*layers, Head(512, num_classes), head_std=0.01)
