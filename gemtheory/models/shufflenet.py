"""The ShuffleV2 of the CRD recipe."""

import torch
from torch import Tensor, nn

from gemtheory.models.layers import Head, conv_norm

STAGES = ((116, 3), (232, 7), (464, 3))  # width, and basic blocks after the one that halves the map


class ShuffleBlock(nn.Module):
    """Two halves, interleaved. With stride 2 both see the whole input; otherwise the first passes unchanged."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        half, self.splits = outputs // 2, stride == 1
        self.left: nn.Module = nn.Identity()
        if not self.splits:
            self.left = nn.Sequential(
                conv_norm(inputs, inputs, 3, 2, depthwise=True, relu=False), conv_norm(inputs, half, 1)
            )
        self.right = nn.Sequential(
            conv_norm(half if self.splits else inputs, half, 1),
            conv_norm(half, half, 3, stride, depthwise=True, relu=False),
            conv_norm(half, half, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        left, right = x.chunk(2, dim=1) if self.splits else (x, x)
        halves = [self.left(left).movedim(1, -1), self.right(right).movedim(1, -1)]
        return torch.stack(halves, dim=-1).flatten(-2).movedim(-1, 1)  # keeps channels last in memory


def shufflenet_v2(num_classes: int) -> nn.Module:
    inputs = 24
    layers: list[nn.Module] = [conv_norm(3, inputs, 1)]
    for width, blocks in STAGES:
        layers += [ShuffleBlock(inputs, width, 2), *(ShuffleBlock(width, width, 1) for _ in range(blocks))]
        inputs = width
    return nn.Sequential(*layers, conv_norm(inputs, 1024, 1), Head(1024, num_classes))
