"""Taking a common offset out of an activation's input, through the bias of the layer before it.

A trained network may keep most of its pre-activations well below zero, where ReLU and GELU hide
them. Our activations pass that offset on, and it drowns what depends on the input.

The offset is one number for all of a layer's features. That many features pin it down even from a
single token, whereas a mean for each feature would mostly describe the example.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..partners import by_input
from . import layers, ties
from .places import Place
from .producers import Producers
from .trial import Example, halved, run

#: An offset under this share of the values' deviation is left. BERT's are 0.4 to 2 of it.
_LEAST_SHARE = 0.25
#: So is one within this many standard errors of zero, as random weights give in a narrow layer.
_LEAST_ERRORS = 4.0


class _Moments(NamedTuple):
    mean: float
    deviation: float


#: Given a layer, the number of its earlier calls and its result's moments: what to subtract.
_Choice = Callable[[nn.Module, int, _Moments], float]


def _moments(y: Any) -> _Moments:
    """NaN if the values cannot be read, as under `vmap`."""
    with contextlib.suppress(RuntimeError):
        if isinstance(y, Tensor) and y.numel() > 1:
            deviation, mean = torch.std_mean(y.detach().float())
            return _Moments(mean.item(), deviation.item())
    return _Moments(math.nan, math.nan)


def _offset(layer: nn.Module, moments: _Moments, *others: float) -> float:
    """The offset that is worth removing, or 0. Of several estimates it is the smallest."""
    means = [moments.mean, *others]
    if not (all(0 < mean < math.inf for mean in means) or all(-math.inf < x < 0 for x in means)):
        return 0.0
    offset = min(means, key=abs)
    features = by_input("convert", layer).size(0)
    share = max(_LEAST_SHARE, _LEAST_ERRORS / math.sqrt(features))
    return offset if abs(offset) > share * moments.deviation else 0.0


def _watch(
    model: nn.Module,
    example: Example,
    watched: Iterable[nn.Module],
    choose: _Choice,
    *,
    evaluate: bool = True,
) -> dict[nn.Module, list[_Moments]]:
    """The moments of each call's result. Each is shifted on its way, as that moves later ones."""
    seen: dict[nn.Module, list[_Moments]] = defaultdict(list)

    def shift(layer: nn.Module, _: object, y: Any) -> Any:
        moments = _moments(y)
        offset = choose(layer, len(seen[layer]), moments)
        seen[layer].append(moments)
        return y - offset if offset else y

    with contextlib.ExitStack() as hooks:
        for layer in watched:
            hooks.enter_context(layer.register_forward_hook(shift))
        run(model, example, evaluate=evaluate)
    return seen


def _obstacle(
    model: nn.Module, layer: nn.Module, producers: Producers, swapped: Collection[Place]
) -> str | None:
    """Why the bias of a layer cannot take its offset, if it cannot."""
    bias = layer._parameters.get("bias")
    if bias is None:
        return "it has no bias"
    if not bias.requires_grad:
        return "its bias is frozen"
    if layer in producers.shared or not producers.places[layer].issubset(swapped):
        return "its result also goes elsewhere"
    return ties.find(model, {layer: ([], [])}, lambda _: [bias]).get(layer)


def offsets(
    model: nn.Module,
    example: Example,
    producers: Producers,
    swapped: Collection[Place],
    redrawn: Collection[nn.Module],
) -> tuple[dict[nn.Module, float], dict[nn.Module, str]]:
    """What to subtract from the bias of each layer that needs it, and why each other layer that
    needs it must be left. The model has its new activations and weights, and is not changed."""
    kept = {
        layer: _obstacle(model, layer, producers, swapped)
        for layer in model.modules()
        if not producers.places[layer].isdisjoint(swapped)
        and layer not in redrawn
        and not layers.is_absent(layer)
    }
    if not kept:
        return {}, {}

    def whole(layer: nn.Module, _: int, moments: _Moments) -> float:
        return 0.0 if kept[layer] else _offset(layer, moments)

    def means(example: Example, evaluate: bool) -> dict[tuple[nn.Module, int], float]:
        # A model may refuse the altered example, or find it too small to train on.
        with contextlib.suppress(Exception):
            seen = _watch(model, example, kept, whole, evaluate=evaluate)
            return {(x, call): each.mean for x in seen for call, each in enumerate(seen[x])}
        return {}

    at_half = means(halved(example), evaluate=True)
    # The running statistics of a batch norm describe the old weights, until it has been trained.
    has_statistics = any(isinstance(each, _BatchNorm) for each in model.modules())
    in_training = means(example, evaluate=False) if has_statistics else None
    found: dict[nn.Module, list[float]] = defaultdict(list)

    def trusted(layer: nn.Module, call: int, moments: _Moments) -> float:
        # Where a run failed, only the bias is known not to depend on the example.
        key, bias = (layer, call), _moments(layer.bias).mean
        # What grows with the example's scale is not the model's own. This extrapolates to scale 0.
        others = [2 * at_half[key] - moments.mean if key in at_half else bias]
        if in_training is not None:
            others.append(in_training.get(key, bias))
        found[layer].append(_offset(layer, moments, *others))
        return 0.0 if kept[layer] else found[layer][-1]

    _watch(model, example, kept, trusted)
    # A layer that is called several times has one bias for all its calls.
    needed = {layer: offset for layer, each in found.items() if (offset := fmean(each))}
    refused = {layer: why for layer in needed if (why := kept[layer])}
    return {layer: offset for layer, offset in needed.items() if layer not in refused}, refused


@torch.no_grad()
def apply(offsets: dict[nn.Module, float]) -> None:
    for layer, offset in offsets.items():
        layer.get_parameter("bias").sub_(offset)
