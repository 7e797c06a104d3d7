"""What the two training examples share: the data, the comparison, the table and the chart.

The data is the UCI optical digits set (E. Alpaydin and C. Kaynak) that comes with scikit-learn.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track
from rich.table import Table
from sklearn.datasets import load_digits
from torch import Tensor, nn

import symsum

BATCH, HELD_OUT = 64, 360


@dataclass
class Outcome:
    losses: list[float]
    accuracy: float
    seconds_a_step: float


def load() -> tuple[Tensor, Tensor]:
    """Images of 1 × 8 × 8, and their labels. The first `HELD_OUT` are not for training."""
    pixels, digits = load_digits(return_X_y=True)
    order = torch.randperm(len(digits), generator=torch.Generator().manual_seed(0))
    images, labels = torch.tensor(pixels, dtype=torch.float32)[order], torch.tensor(digits)[order]
    images = (images - images[HELD_OUT:].mean(0)) / images[HELD_OUT:].std()
    return images.view(-1, 1, 8, 8), labels


def for_relu(model: nn.Module) -> nn.Module:
    """Gives `model` the usual initialisation for ReLU. Its first layer follows no activation."""
    layers = [each for each in model.modules() if isinstance(each, nn.Linear | nn.Conv2d)]
    for layer in layers:
        nn.init.kaiming_normal_(
            layer.weight, nonlinearity="linear" if layer is layers[0] else "relu"
        )
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return model


def train(
    name: str, model: nn.Module, images: Tensor, labels: Tensor, epochs: int, rate: float
) -> Outcome:
    optimizer = torch.optim.Adam(model.parameters(), lr=rate, fused=True)
    shuffler = torch.Generator().manual_seed(0)
    orders = [
        HELD_OUT + torch.randperm(len(images) - HELD_OUT, generator=shuffler) for _ in range(epochs)
    ]
    losses, seconds = [], []
    for batch in track([batch for order in orders for batch in order.split(BATCH)], name):
        start = time.perf_counter()
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    with torch.no_grad():
        correct = model(images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]
    return Outcome(losses, correct.float().mean().item(), sorted(seconds)[len(seconds) // 2])


def draw(title: str, outcomes: dict[str, list[Outcome]], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for index, (name, runs) in enumerate(outcomes.items()):
        label = f"{name}: {_span([run.accuracy for run in runs], '.0%')} on held-out digits"
        losses = torch.tensor([run.losses for run in runs])
        if len(runs) > 1:
            axes.semilogy(losses.T, color=f"C{index}", alpha=0.3, linewidth=0.6)
        axes.semilogy(losses.median(0).values, color=f"C{index}", label=label)
    axes.set(title=title, xlabel="step", ylabel="training loss")
    axes.legend()
    figure.savefig(path)


def _span(values: list[float], style: str) -> str:
    return " to ".join(dict.fromkeys(format(end(values), style) for end in (min, max)))


def compare(title: str, network: Callable[[], nn.Module], rate: float, plot: Path) -> None:
    """Trains a ReLU `network`, and a copy that `symsum.convert` has switched, as the flags say."""
    parser = argparse.ArgumentParser(description=f"{title}, with ReLU and with SymSum.")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="how many to run")
    parser.add_argument("--plot", type=Path, default=plot)
    options = parser.parse_args()
    if min(options.epochs, options.seeds) < 1:
        parser.error("--epochs and --seeds must be at least 1")

    images, labels = load()
    outcomes: dict[str, list[Outcome]] = {"ReLU": [], "SymSum": []}
    for seed in range(options.seed, options.seed + options.seeds):
        torch.manual_seed(seed)
        stock = for_relu(network())
        switched = copy.deepcopy(stock)
        record = symsum.convert(switched, images[:2])
        if seed == options.seed:
            print(f"Swapped {len(record.swapped)} ReLUs; initialised {len(record.layers)} layers.")
        for name, model in [("ReLU", stock), ("SymSum", switched)]:
            task = f"seed {seed}, {name:6}"
            outcomes[name].append(train(task, model, images, labels, options.epochs, rate))

    table = Table("activation", "held-out accuracy", "time a step")
    for name, runs in outcomes.items():
        seconds = statistics.median(run.seconds_a_step for run in runs)
        table.add_row(name, _span([run.accuracy for run in runs], ".3f"), f"{seconds * 1e3:.1f} ms")
    Console().print(table)
    seeds = f": {options.seeds} seeds and their median" if options.seeds > 1 else ""
    draw(title + seeds, outcomes, options.plot)
    print(f"Loss curves: {options.plot}")
