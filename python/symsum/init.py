"""Weight initialisation for networks that use SymSum."""

import math
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

from . import partners

__all__ = ["symlinear_"]

Layer = TypeVar("Layer", bound=Tensor | nn.Module)


def symlinear_(
    weight: Layer,
    correlation: float = 1.0,
    gain: float | None = None,
    mode: Literal["fan_in", "fan_out"] = "fan_in",
    generator: torch.Generator | None = None,
    *,
    transposed: bool = False,
) -> Layer:
    """Fills the weight of a Linear, Conv or ConvTranspose that follows a SymSum.

    `weight` is the layer or its weight, and is returned. The weight of a ConvTranspose has its
    input axis first, and needs `transposed=True`; given the layer, its stride is allowed for too.
    The `Conv1D` of transformers is a Linear whose weight also has its input axis first.

    The weight is `√ρ·[Z, Z] + √(1−ρ)·E`, where ρ is `correlation`, `Z` is shared by the two halves
    of the input channels, and `Z` and `E` are normal with deviation `gain / √fan`. At ρ = 1 the
    layer starts out linear: `layer(symsum(x)) == layer(x)`. The default gain keeps the variance.

    An odd number of input channels is left uncorrelated. In a grouped convolution the partners lie
    in different groups, so the layer does not start out linear.
    """
    layer, values = weight, partners.by_input("symlinear_", weight)
    if transposed and isinstance(layer, Tensor):
        values = values.transpose(0, 1)
    if isinstance(layer, nn.Module) and "weight" not in layer._parameters:
        raise ValueError("symlinear_: the layer's weight is computed, as by a parametrisation")
    if not values.is_floating_point():
        raise ValueError(f"symlinear_: weight must be a float tensor, got {values.dtype}")
    if not 0 <= correlation <= 1:
        raise ValueError(f"symlinear_: correlation must be in [0, 1], got {correlation}")
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"symlinear_: mode must be 'fan_in' or 'fan_out', got {mode!r}")
    if gain is not None and not 0 <= gain < math.inf:
        raise ValueError(f"symlinear_: gain must be finite and not negative, got {gain}")
    if values.numel() == 0:
        return weight

    outputs, inputs, *kernel = values.shape
    halves = partners.columns(layer, inputs)
    if halves is None:
        correlation = 0.0
    if gain is None:
        gain = (correlation + (1 - correlation) * (1 - 1 / math.pi)) ** -0.5
    fan: float = (inputs if mode == "fan_in" else outputs) * math.prod(kernel)
    if isinstance(layer, partners.TRANSPOSED) and mode == "fan_in":
        # Each output meets only the inputs of its group, and one tap in every stride.
        fan /= layer.groups * math.prod(map(min, layer.stride, kernel))
    deviation = gain / math.sqrt(fan)

    values = values.detach()
    values.normal_(0, deviation * math.sqrt(1 - correlation), generator=generator)
    if halves is None or correlation == 0:
        return weight

    def draw(columns: int) -> Tensor:
        shared = values.new_empty(outputs, columns, *kernel)
        return shared.normal_(0, deviation * math.sqrt(correlation), generator=generator)

    if isinstance(halves[0], slice):
        # This needs no tensor of indices, which a sharded weight would refuse.
        values.add_(torch.cat([draw(inputs // 2)] * 2, dim=1))
    else:
        # Each input has a column of Z, which its partner shares.
        shared = draw(inputs)
        shared[:, halves[1]] = shared[:, halves[0]]
        values.add_(shared)
    return weight
