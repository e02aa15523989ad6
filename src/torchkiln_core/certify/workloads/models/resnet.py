"""ResNet-18 (He et al., 2015), for an image without torchvision."""

from __future__ import annotations

from typing import Any

from torch import nn


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> Any:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = (
            _convolution(inputs, outputs, 3, stride),
            _convolution(outputs, outputs, 3, 1),
        )
        self.residual = nn.Sequential(first, nn.ReLU(), second)
        self.shortcut = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Any) -> Any:
        return (self.residual(x) + self.shortcut(x)).relu()


def resnet18() -> Any:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        _convolution(3, 64, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *map(_Block, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )
