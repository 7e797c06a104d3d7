"""Weight initialisation for networks that use SymSum."""

import math
from typing import Literal

import torch
from torch import Tensor

__all__ = ["symlinear_"]


def symlinear_(
    weight: Tensor,
    correlation: float = 1.0,
    gain: float | None = None,
    mode: Literal["fan_in", "fan_out"] = "fan_in",
    generator: torch.Generator | None = None,
) -> Tensor:
    """Fills the weight of a Linear or Conv layer that follows a SymSum, and returns it.

    The weight is `√ρ·[Z, Z] + √(1−ρ)·E`, where ρ is `correlation`, `Z` is shared by the two halves
    of the input channels, and `Z` and `E` are normal with deviation `gain / √fan`. At ρ = 1 the
    layer starts out linear: `layer(symsum(x)) == layer(x)`. The default gain keeps the variance.

    An odd number of input channels is left uncorrelated. In a grouped convolution the partners lie
    in different groups, so the layer does not start out linear.
    """
    if weight.dim() < 2:
        raise ValueError(f"symlinear_: weight needs 2 or more dims, got {tuple(weight.shape)}")
    if not weight.is_floating_point():
        raise ValueError(f"symlinear_: weight must be a float tensor, got {weight.dtype}")
    if not 0 <= correlation <= 1:
        raise ValueError(f"symlinear_: correlation must be in [0, 1], got {correlation}")
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"symlinear_: mode must be 'fan_in' or 'fan_out', got {mode!r}")
    if gain is not None and not 0 <= gain < math.inf:
        raise ValueError(f"symlinear_: gain must be finite and not negative, got {gain}")
    if weight.numel() == 0:
        return weight

    outputs, inputs, *kernel = weight.shape
    if inputs % 2:
        correlation = 0.0
    if gain is None:
        gain = (correlation + (1 - correlation) * (1 - 1 / math.pi)) ** -0.5
    deviation = gain / math.sqrt((inputs if mode == "fan_in" else outputs) * math.prod(kernel))

    with torch.no_grad():
        weight.normal_(0, deviation * math.sqrt(1 - correlation), generator=generator)
        if correlation > 0:
            shared = weight.new_empty(outputs, inputs // 2, *kernel)
            shared.normal_(0, deviation * math.sqrt(correlation), generator=generator)
            weight.add_(torch.cat([shared, shared], dim=1))
    return weight
