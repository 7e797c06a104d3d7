"""Trains a plain 100-layer network on handwritten digits, with ReLU and converted to SymSum.

The network has no skip connections and no normalisation.
"""

import itertools
from pathlib import Path

from digits import compare
from torch import nn

DEPTH, WIDTH, RATE = 100, 128, 1e-4


def network() -> nn.Module:
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, WIDTH))
    for sizes in itertools.pairwise([*[WIDTH] * (DEPTH - 1), 10]):
        model.extend([nn.ReLU(), nn.Linear(*sizes)])
    return model


if __name__ == "__main__":
    compare(f"A plain {DEPTH}-layer network", network, RATE, Path("deep_digits.png"))
