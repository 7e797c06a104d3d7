"""Draws what each activation does to a pair of partner channels, for docs/activations.md."""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import symsum

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "input": nn.Identity(),
    "ReLU": nn.ReLU(),
    "SymSum": symsum.SymSum(),
    "SoftSymSum": symsum.SoftSymSum(),
    "SoftShrinkHardTanh": symsum.SoftShrinkHardTanh(),
    "MaxMin": symsum.MaxMin(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("pairs.png"))
    path = parser.parse_args().plot

    # The two grids are offset, so that points which trade places do not hide each other.
    pairs = torch.cartesian_prod(torch.linspace(-1.95, 2.05, 21), torch.linspace(-2.05, 1.95, 21))
    angles = torch.atan2(*pairs.T)
    figure = Figure(figsize=(9, 6.2), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True).flat
    for axes, (name, activation) in zip(panels, ACTIVATIONS.items(), strict=True):
        a, b = activation(pairs).T
        axes.scatter(a, b, c=angles, cmap="hsv", s=9)
        axes.set(title=name, aspect="equal", xlabel="a", ylabel="b")
        axes.label_outer()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main()
