"""Radar-style peak detection in plain torch, timed with the switch off and on.

A cell is a detection if it is the largest of its 3 × 3 neighbourhood, and stands far above the
noise at its range. Only `main` knows of symsum.
"""

import argparse
import sys
import timeit
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

import symsum

SIZE, PLANTED = 1024, 40
#: In deviations. Noise reaches this once in 10^11 cells.
THRESHOLD = 25


def make_map(seed: int = 0) -> tuple[Tensor, Tensor]:
    """Echo power by range and bearing, with NaN where a sample was lost; and the targets' cells."""
    generator = torch.Generator().manual_seed(seed)
    noise = torch.linspace(4, 1, SIZE)[:, None]
    power = noise * torch.empty(SIZE, SIZE).exponential_(generator=generator)
    power[torch.rand(SIZE, SIZE, generator=generator) < 0.02] = torch.nan
    # Each target has a range of its own, and none is another's neighbour.
    rows = 2 * torch.randperm(SIZE // 2, generator=generator)[:PLANTED].sort().values
    columns = torch.randint(SIZE, (PLANTED,), generator=generator)
    power[rows, columns] = noise[rows, 0] * (40 + 10 * torch.rand(PLANTED, generator=generator))
    return power, torch.stack([rows, columns], dim=1)


def detect(power: Tensor) -> Tensor:
    """The detections' coordinates."""
    power = power.masked_fill(~power.isfinite(), 0)
    # Targets would inflate the estimate of the noise, so strong cells are left out of it.
    background = torch.where(power > 10 * power.mean(1, keepdim=True), 0.0, power)
    deviation, mean = torch.std_mean(background, 1, keepdim=True)
    is_peak = power == F.max_pool2d(power[None], 3, 1, 1)[0]
    return (is_peak & (power > mean + THRESHOLD * deviation)).nonzero()


def draw(power: Tensor, detections: Tensor, path: Path) -> None:
    figure = Figure(figsize=(7, 7), layout="constrained")
    axes = figure.subplots()
    axes.imshow(power, cmap="gray", vmax=16)
    axes.scatter(detections[:, 1], detections[:, 0], s=120, facecolors="none", edgecolors="red")
    axes.set(title=f"{len(detections)} detections", xlabel="bearing", ylabel="range")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("detect_peaks.png"))
    options = parser.parse_args()

    print(f"Finding peaks in a noisy {SIZE} × {SIZE} map, with the same torch code both times.")
    power, planted = make_map()
    seconds = []
    for state in ("off", "on"):
        with symsum.accelerate(state == "on"):
            detections = detect(power)
            seconds.append(min(timeit.repeat(lambda: detect(power), number=1, repeat=20)))
        if not torch.equal(detections, planted):
            sys.exit(f"With the switch {state}, the detections are not the planted targets.")
        print(f"Switch {state}: found the {len(planted)} targets in {seconds[-1] * 1e3:.1f} ms.")
    print(f"Speed-up: {seconds[0] / seconds[1]:.1f}×")
    draw(power, detections, options.plot)
    print(f"Detections: {options.plot}")


if __name__ == "__main__":
    main()
