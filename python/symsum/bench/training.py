"""Whole training steps, with SymSum and with ReLU."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import symsum

from .activation import composed_symsum
from .harness import OURS, OURS_OFF, RELU_ON, Case, Contest, Run
from .peers import compiled, installed

LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


def bottleneck_cnn(activation: Callable[[], nn.Module]) -> nn.Sequential:
    """A stem and three 64-16-16-64 bottlenecks, with the same weights every time."""
    torch.manual_seed(0)
    widths = [(3, 64, 3), *[(64, 16, 1), (16, 16, 3), (16, 64, 1)] * 3]
    layers: list[nn.Module] = []
    for inputs, outputs, size in widths:
        conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
        layers += [conv, nn.BatchNorm2d(outputs), activation()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


class Composed(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return composed_symsum(x)


def _step(
    model: nn.Module, images: Tensor, layout: torch.memory_format, compile: bool = False
) -> Run:
    images = images.contiguous(memory_format=layout)
    model = model.to(images.device, memory_format=layout)  # type: ignore[call-overload]
    labels = torch.arange(len(images), device=images.device) % 10
    # A rate of 0 does all the work and keeps the contenders' weights, and losses, equal.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0, momentum=0.9)
    forward = compiled(model) if compile else model

    def run() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return run


def _cnn(series: str, layout: torch.memory_format) -> Contest:
    images, compile = torch.randn(32, 3, 32, 32), series.startswith("compiled")
    ours, relu, composed = (
        partial(_step, bottleneck_cnn(each), images, layout, compile)
        for each in (symsum.SymSum, nn.ReLU, Composed)
    )
    if not series.endswith("switch"):
        peers = {"compiled" if compile else "composed": composed()}
        return Contest(ours(), peers, {"relu": relu()}, tolerance=1e-4)
    return Contest(
        ours(),
        {OURS_OFF: ours()},
        {"relu": relu(), RELU_ON: relu()},
        tolerance=1e-4,
        set_up=lambda name: symsum.accelerate(name in (OURS, RELU_ON)),
    )


def _resnet(device: str, batch: int, layout: torch.memory_format) -> Contest:
    ours, relu = (import_module("torchvision.models").resnet50() for _ in range(2))
    symsum.replace_relu(ours)
    images = torch.randn(batch, 3, 224, 224, device=device)
    return Contest(_step(ours, images, layout), yardsticks={"relu": _step(relu, images, layout)})


def cases(device: str) -> Iterator[Case]:
    for name, layout in LAYOUTS.items():
        if device == "cpu":
            for series in (
                "training step",
                "compiled training step",
                "training step with the switch",
            ):
                yield Case(series, name, 32 * 64 * 32 * 32 * 4, partial(_cnn, series, layout))
        elif installed("torchvision"):
            prepare = partial(_resnet, device, 64, layout)
            yield Case("ResNet-50 training step", name, 64 * 64 * 112 * 112 * 4, prepare)
