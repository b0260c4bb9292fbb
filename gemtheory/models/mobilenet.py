"""The half-width MobileNetV2 of the CRD recipe. Unlike the ImageNet design it has plain ReLU and no dropout."""

from torch import nn

from gemtheory.models.layers import Head, Residual, conv_norm, he_initialised

# Expansion, output width, blocks, first stride.
STAGES = ((1, 8, 1, 1), (6, 12, 2, 1), (6, 16, 3, 2), (6, 32, 4, 2), (6, 48, 3, 1), (6, 80, 3, 2), (6, 160, 1, 1))


def mobilenet_v2(num_classes: int) -> nn.Module:
    inputs = 16
    layers: list[nn.Module] = [conv_norm(3, inputs, 3, 2)]
    for expansion, outputs, blocks, first_stride in STAGES:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = expansion * inputs
            block = nn.Sequential(
                conv_norm(inputs, wide, 1),
                conv_norm(wide, wide, 3, stride, depthwise=True),
                conv_norm(wide, outputs, 1, relu=False),
            )
            layers.append(Residual(block) if stride == 1 and inputs == outputs else block)
            inputs = outputs
    return he_initialised(*layers, conv_norm(inputs, 1280, 1), Head(1280, num_classes), head_std=0.01)
