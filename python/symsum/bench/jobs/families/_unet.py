"""A small UNet."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _convolutions(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        convolution = nn.Conv2d(width, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem, self.head = _convolutions(3, 16), nn.Conv2d(16, classes, 1)
        self.down = nn.ModuleList(_convolutions(width, 2 * width) for width in (16, 32, 64))
        self.up = nn.ModuleList(_convolutions(3 * width, width) for width in (64, 32, 16))

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.stem(x), []
        for block in self.down:
            skips.append(x)
            x = block(F.max_pool2d(x, 2))
        for block in self.up:
            x = F.interpolate(x, scale_factor=2, mode="bilinear")
            x = block(torch.cat([skips.pop(), x], dim=1))
        scores: Tensor = self.head(x)
        return scores
