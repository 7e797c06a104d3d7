"""Trains a plain 50-layer convolutional network on digits, with ReLU and converted to SymSum.

The network has no skip connections and no normalisation. `symsum.convert` finds that the
activations act on the channels, and follows them through the pooling to the last layer.
"""

from pathlib import Path

from digits import compare
from torch import nn

DEPTH, CHANNELS, RATE = 50, 32, 1e-4


def network() -> nn.Module:
    model = nn.Sequential(nn.Conv2d(1, CHANNELS, 3, padding=1), nn.ReLU(inplace=True))
    model.append(nn.AvgPool2d(2))
    for _ in range(DEPTH - 2):
        conv = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, padding_mode="circular")
        model.extend([conv, nn.ReLU(inplace=True)])
    return model.extend([nn.Flatten(), nn.Linear(CHANNELS * 4 * 4, 10)])


if __name__ == "__main__":
    compare(f"A plain {DEPTH}-layer CNN", network, RATE, Path("deep_cnn.png"))
