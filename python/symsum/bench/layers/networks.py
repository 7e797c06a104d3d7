"""Whole convolutional networks that the `models` suite lacks, with random weights."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import symsum

from ..harness import Case, Contest
from ..jobs.families._unet import UNet
from ..peers import installed
from ..training import bottleneck_cnn
from .contests import Shape, contest

Build = Callable[[], nn.Module]


def _inference(build: Build, shape: Shape) -> Contest:
    return contest(torch.inference_mode()(partial(build().eval().forward, torch.randn(shape))))


def _training(build: Build, shape: Shape) -> Contest:
    model, images = build(), torch.randn(shape)
    labels = model(images).argmin(1)
    # A rate of 0 does all the work and keeps the contenders' weights, and losses, equal.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0, momentum=0.9)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return contest(step)


def _case(series: str, name: str, build: Build, shape: Shape, trains: bool) -> Case:
    label = f"{name} in {'training' if trains else 'inference'}, {shape}"
    prepare = partial(_training if trains else _inference, build, shape)
    return Case(series, label, 4 * math.prod(shape), prepare)


def _resnet() -> nn.Module:
    model: nn.Module = import_module("torchvision.models").resnet18()
    return model


def cases() -> Iterator[Case]:
    series, unet = "network: ResNet-18 and a UNet", partial(UNet, classes=3)
    if installed("torchvision"):
        yield _case(series, "ResNet-18", _resnet, (1, 3, 224, 224), trains=False)
        yield _case(series, "ResNet-18", _resnet, (4, 3, 112, 112), trains=True)
    yield _case(series, "UNet", unet, (1, 3, 128, 128), trains=False)
    yield _case(series, "UNet", unet, (2, 3, 96, 96), trains=True)
    cnn = partial(bottleneck_cnn, symsum.SymSum)
    yield _case("network: bottleneck CNN with SymSum", "CNN", cnn, (32, 3, 32, 32), trains=True)
