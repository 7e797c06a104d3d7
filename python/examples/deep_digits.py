"""Trains a plain 100-layer network on handwritten digits, once with ReLU and once with SymSum.

The network has no skip connections and no normalisation. The data is the UCI optical digits set
(E. Alpaydin and C. Kaynak) that comes with scikit-learn.
"""

import argparse
import itertools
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

DEPTH, WIDTH, BATCH, RATE, HELD_OUT = 100, 128, 64, 1e-4, 360


@dataclass
class Outcome:
    losses: list[float]
    accuracy: float
    seconds_a_step: float


def network(
    activation: Callable[[], nn.Module], initialise: Callable[[Tensor], Tensor]
) -> nn.Module:
    linears = [nn.Linear(*sizes) for sizes in itertools.pairwise([64, *[WIDTH] * (DEPTH - 1), 10])]
    # The first layer follows no activation, so it is the same in both networks.
    nn.init.kaiming_normal_(linears[0].weight, nonlinearity="linear")
    layers: list[nn.Module] = [linears[0]]
    for linear in linears[1:]:
        initialise(linear.weight)
        layers += [activation(), linear]
    for linear in linears:
        nn.init.zeros_(linear.bias)
    return nn.Sequential(*layers)


def train(name: str, model: nn.Module, images: Tensor, labels: Tensor, epochs: int) -> Outcome:
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE, fused=True)
    shuffler = torch.Generator().manual_seed(0)
    orders = [
        HELD_OUT + torch.randperm(len(images) - HELD_OUT, generator=shuffler) for _ in range(epochs)
    ]
    losses, seconds = [], []
    for batch in track([batch for order in orders for batch in order.split(BATCH)], f"{name:6}"):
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


def draw(outcomes: dict[str, Outcome], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, outcome in outcomes.items():
        axes.semilogy(outcome.losses, label=f"{name}: {outcome.accuracy:.0%} on held-out digits")
    axes.set(title=f"A plain {DEPTH}-layer network", xlabel="step", ylabel="training loss")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("deep_digits.png"))
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    pixels, digits = load_digits(return_X_y=True)
    order = torch.randperm(len(digits), generator=torch.Generator().manual_seed(0))
    images, labels = torch.tensor(pixels, dtype=torch.float32)[order], torch.tensor(digits)[order]
    images = (images - images[HELD_OUT:].mean(0)) / images[HELD_OUT:].std()

    outcomes = {}
    recipes: list[tuple[str, Callable[[], nn.Module], Callable[[Tensor], Tensor]]] = [
        ("ReLU", nn.ReLU, nn.init.kaiming_normal_),
        ("SymSum", symsum.SymSum, symsum.init.symlinear_),
    ]
    for name, activation, initialise in recipes:
        torch.manual_seed(options.seed)
        outcomes[name] = train(
            name, network(activation, initialise), images, labels, options.epochs
        )

    table = Table("activation", "held-out accuracy", "time a step")
    for name, outcome in outcomes.items():
        table.add_row(name, f"{outcome.accuracy:.3f}", f"{outcome.seconds_a_step * 1e3:.1f} ms")
    Console().print(table)
    draw(outcomes, options.plot)
    print(f"Loss curves: {options.plot}")


if __name__ == "__main__":
    main()
