"""The two halves of a layer's weight, W₁ and W₂, that meet partner features.

While they are equal, the layer sees only each pair's sum, which the activation keeps.
"""

import math
from collections.abc import Iterable
from typing import TypeAlias, cast

import torch
from torch import Tensor, nn

TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_TORCH_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, *TRANSPOSED)

#: Input features, and the partner of each.
Partners: TypeAlias = tuple[list[int], list[int]]
Layer: TypeAlias = nn.Module | Tensor


def is_transposed_linear(module: object) -> bool:
    """Whether it is the `Conv1D` of transformers, as in GPT-2: a linear layer whose weight is
    stored as `[inputs, outputs]`. It is known by name, so that transformers is not imported."""
    return any(
        kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")
        for kind in type(module).__mro__
    )


def is_layer(module: object) -> bool:
    """Whether it is a linear layer or a convolution."""
    return isinstance(module, _TORCH_LAYERS) or is_transposed_linear(module)


def has_inputs_first(layer: Layer) -> bool:
    """Whether the input features lie along axis 0 of its weight."""
    return isinstance(layer, TRANSPOSED) or is_transposed_linear(layer)


def by_input(function: str, layer: Layer) -> Tensor:
    """A view of the weight with the input features along axis 1. A tensor is taken to be one."""
    if not (isinstance(layer, Tensor) or is_layer(layer)):
        raise TypeError(
            f"{function}: expected a Linear, Conv or ConvTranspose, or the weight of one, "
            f"got {type(layer).__name__}"
        )
    weight = layer if isinstance(layer, Tensor) else cast(Tensor, layer.weight)
    if weight.dim() < 2:
        raise ValueError(f"{function}: weight needs 2 or more dims, got {tuple(weight.shape)}")
    return weight.transpose(0, 1) if has_inputs_first(layer) else weight


def remember(layer: nn.Module, partners: Partners) -> None:
    """Keeps partners that are not simply the halves, as after a concatenation, on the layer."""
    vars(layer).pop("_symsum_partners", None)
    features = list(range(by_input("convert", layer).size(1)))
    if partners != (features[: len(features) // 2], features[len(features) // 2 :]):
        vars(layer)["_symsum_partners"] = partners


def remembered(layer: Layer) -> Partners | None:
    partners: Partners | None = getattr(layer, "_symsum_partners", None)
    return partners


def columns(layer: Layer, inputs: int) -> tuple[slice | list[int], slice | list[int]] | None:
    """The indices of W₁ and of W₂ among a weight's `inputs`, if it has partners."""
    if remembered(layer) is None and inputs % 2 == 0:
        return slice(inputs // 2), slice(inputs // 2, None)
    return remembered(layer)


def _halves(function: str, layers: Layer | Iterable[Layer]) -> list[tuple[Tensor, Tensor]]:
    halves = []
    is_one = isinstance(layers, Tensor) or is_layer(layers)
    for layer in cast(Iterable[Layer], [layers] if is_one else layers):
        weight = by_input(function, layer)
        weight = weight.to(torch.promote_types(weight.dtype, torch.float32))
        if getattr(layer, "groups", 1) == 1 and (found := columns(layer, weight.size(1))):
            halves.append((weight[:, found[0]], weight[:, found[1]]))
    if not halves:
        raise ValueError(
            f"{function}: no layer has partner features; one that is grouped, or has an odd "
            "number of inputs, has none"
        )
    return halves


def linearity_penalty(layers: Layer | Iterable[Layer], p: float = 1, eps: float = 0.01) -> Tensor:
    """The sum over `layers` of the `p`-norm of `|W₁ − W₂| + eps`, to add to a loss.

    A layer that is grouped, or has an odd number of inputs, has no halves and adds nothing.
    """
    if not p > 0:
        raise ValueError(f"linearity_penalty: p must be positive, got {p}")
    if not 0 <= eps < math.inf:
        raise ValueError(f"linearity_penalty: eps must be finite and not negative, got {eps}")
    gaps = [(a - b).abs() + eps for a, b in _halves("linearity_penalty", layers)]
    # Torch's 1-norm adds in order, and over millions of equal terms loses several digits.
    norms = [gap.sum() if p == 1 else torch.linalg.vector_norm(gap, p) for gap in gaps]
    return torch.stack([norm.to(norms[0].device) for norm in norms]).sum()


@torch.no_grad()
def partner_correlation(layers: Layer | Iterable[Layer]) -> float:
    """Pearson's correlation of W₁ with W₂, over the elements of all `layers` together.

    It is 1 after `init.symlinear_`, and near 0 for independent weights.
    """
    sides = zip(*_halves("partner_correlation", layers), strict=True)
    both = [torch.cat([half.flatten().cpu().double() for half in side]) for side in sides]
    return torch.stack(both).corrcoef()[0, 1].item()
