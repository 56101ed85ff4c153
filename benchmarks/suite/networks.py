"""Convolutional networks for periodic domains, so that the suite holds more than neural operators."""

import torch
import torch.nn.functional as F
from torch import nn


def _convolution(inputs, outputs, axes=2, size=3):
    kind = nn.Conv1d if axes == 1 else nn.Conv2d
    return kind(inputs, outputs, size, padding=size // 2, padding_mode="circular")


class ResNet(nn.Module):
    def __init__(self, inputs, outputs, axes, width, depth, size):
        super().__init__()
        self.first = _convolution(inputs, width, axes, size)
        self.blocks = nn.ModuleList(_convolution(width, width, axes, size) for _ in range(depth))
        self.last = _convolution(width, outputs, axes, 1)

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = x + block(F.gelu(x))
        return self.last(F.gelu(x))


class UNet(nn.Module):
    def __init__(self, inputs, outputs, width):
        super().__init__()
        self.down = self._block(inputs, width)
        self.bottom = self._block(width, width)
        self.up = self._block(2 * width, width)
        self.last = nn.Conv2d(width, outputs, 1)

    @staticmethod
    def _block(inputs, outputs):
        first, second = _convolution(inputs, outputs), _convolution(outputs, outputs)
        return nn.Sequential(first, nn.GELU(), second, nn.GELU())

    def forward(self, x):
        fine = self.down(x)
        coarse = F.interpolate(self.bottom(F.avg_pool2d(fine, 2)), scale_factor=2)
        return self.last(self.up(torch.cat([fine, coarse], 1)))
