"""Radar-style peak detection: torch does the filters, and symsum selects, counts and finds.

A cell is a detection if its ratio to the noise around it is at least 1 and the largest of its
3 × 3 neighbourhood, and if it also stands well above a second, guard map.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table
from torch import Tensor

import symsum

SIZE, FILLED, PLANTED = 2048, 1000, 40


def make_maps(seed: int = 0) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A signal map, a guard map, which cells hold data, and where peaks were planted."""
    generator = torch.Generator().manual_seed(seed)
    valid = torch.zeros(SIZE, SIZE, dtype=torch.bool)
    valid[:FILLED, :FILLED] = True
    signal = torch.empty(SIZE, SIZE).exponential_(generator=generator) * valid
    guard = 11 + torch.rand(SIZE, SIZE, generator=generator)
    planted = torch.randint(FILLED, (PLANTED, 2), generator=generator)
    signal[planted.unbind(1)] = 30 + 10 * torch.rand(PLANTED, generator=generator)
    return signal, guard, valid, planted


def ring_sum(x: Tensor) -> Tensor:
    """The sum over each 9 × 9 window without its central 3 × 3."""
    ring = torch.ones(1, 1, 9, 9)
    ring[..., 3:6, 3:6] = 0
    return F.conv2d(x[None, None], ring, padding=4)[0, 0]


def detect(signal: Tensor, guard: Tensor, valid: Tensor) -> tuple[Tensor, int, dict[str, float]]:
    """The detections' coordinates, the number of local peaks, and the seconds of each stage."""
    seconds = {}

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds[name] = time.perf_counter() - start

    with stage("select the valid cells (symsum)"):
        data = symsum.where(valid, signal, 0.0)
    with stage("estimate the noise (torch)"):
        noise = ring_sum(data) / ring_sum(valid.float())
        ratio = data / noise
    with stage("select the valid ratios (symsum)"):
        ratio = symsum.where(valid, ratio, 0.0)
    with stage("compare with neighbours and the guard (torch)"):
        is_peak = (ratio >= 1) & (ratio == F.max_pool2d(ratio[None], 3, 1, 1)[0])
        margin = signal / guard - 0.2
    with stage("select the peaks (symsum)"):
        margin = symsum.where(is_peak, margin, 0.0)
    with stage("count the peaks (symsum)"):
        peaks = int(symsum.count_nonzero(is_peak))
    with stage("find the detections (symsum)"):
        detections = torch.stack(symsum.find(margin, ">", 1), dim=1)
    return detections, peaks, seconds


def draw(signal: Tensor, detections: Tensor, path: Path) -> None:
    figure = Figure(figsize=(7, 7), layout="constrained")
    axes = figure.subplots()
    axes.imshow(signal[:FILLED, :FILLED], cmap="gray", vmax=8)
    axes.scatter(detections[:, 1], detections[:, 0], s=120, facecolors="none", edgecolors="red")
    axes.set(title=f"{len(detections)} detections", xlabel="column", ylabel="row")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("detect_peaks.png"))
    options = parser.parse_args()

    signal, guard, valid, planted = make_maps()
    # A first run, so that no stage is charged for starting threads or touching memory.
    detect(signal, guard, valid)
    detections, peaks, seconds = detect(signal, guard, valid)

    table = Table("stage", "ms")
    for name, spent in seconds.items():
        table.add_row(name, f"{spent * 1e3:8.2f}")
    Console().print(table)
    print(f"{peaks} local peaks, {len(detections)} detections, {len(planted)} planted:")
    print(*map(tuple, detections.tolist()))
    draw(signal, detections, options.plot)
    print(f"Detections: {options.plot}")


if __name__ == "__main__":
    main()
