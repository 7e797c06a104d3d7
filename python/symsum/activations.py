"""Activations that mix each channel with a partner, as functions.

Below, `C` is `x.size(dim)` and `R` is `torch.roll(., C // 2, dim)`. With no `dim` it is 1, except
that an input with three axes is refused, since its features may lie along axis 1 or axis -1.
"""

from typing import TYPE_CHECKING, Literal, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.jit import is_scripting  # type: ignore[attr-defined]

from ._ops import ops, routes

# TorchScript has no `Literal`. It also finds an operator only by its full name, and compiles
# nothing after an `if is_scripting()` that returns.
if TYPE_CHECKING:
    Pairs: TypeAlias = Literal["halves", "adjacent"]
else:
    Pairs = str

_symsum, _symsum_, _soft, _shrink, _shrink_, _maxmin, _maxmin_ = (
    routes(op)
    for op in (
        *(ops.symsum, ops.symsum_, ops.soft_symsum),
        *(ops.softshrink_hardtanh, ops.softshrink_hardtanh_, ops.maxmin, ops.maxmin_),
    )
)


def _default_dim(x: Tensor) -> int:
    # What is not a tensor gets the operator's own error.
    if isinstance(x, Tensor) and x.dim() == 3:
        raise RuntimeError(
            "symsum: an input with 3 axes needs a dim, to say which axis holds the features. "
            "Pass dim=-1 for [batch, time, features], as after a Linear, or dim=1 for "
            "[batch, channels, time], as after a Conv1d."
        )
    return 1


# `torch.fx` knows no ranks, so its graph keeps the call, and makes the check on each input.
torch.fx.wrap("_default_dim")


def symsum(x: Tensor, dim: int | None = None) -> Tensor:
    """`maximum(x, 0) + R(minimum(x, 0))`: negative values move to the partner channel."""
    dim = _default_dim(x) if dim is None else dim
    if is_scripting():
        return torch.ops.symsum.symsum(x, dim)
    call = _symsum[is_dynamo_compiling()]
    return call(x) if type(dim) is int and dim == 1 else call(x, dim)


def symsum_(x: Tensor, dim: int | None = None) -> Tensor:
    """`symsum`, in place."""
    dim = _default_dim(x) if dim is None else dim
    if is_scripting():
        return torch.ops.symsum.symsum_(x, dim)
    call = _symsum_[is_dynamo_compiling()]
    return call(x) if type(dim) is int and dim == 1 else call(x, dim)


def soft_symsum(
    x: Tensor, dim: int | None = None, beta: float = 3.0, threshold: float = 20.0
) -> Tensor:
    """`softplus(x) - R(softplus(-x))`, with the `beta` and `threshold` of `F.softplus`."""
    dim = _default_dim(x) if dim is None else dim
    if is_scripting():
        return torch.ops.symsum.soft_symsum(x, dim, beta, threshold)
    return _soft[is_dynamo_compiling()](x, dim, beta, threshold)


def softshrink_hardtanh(x: Tensor, dim: int | None = None, scale: float = 1.0) -> Tensor:
    """`hardtanh(x) + scale * R(softshrink(x, 1))`: the excess over ±1 moves to the partner."""
    dim = _default_dim(x) if dim is None else dim
    if is_scripting():
        return torch.ops.symsum.softshrink_hardtanh(x, dim, scale)
    return _shrink[is_dynamo_compiling()](x, dim, scale)


def softshrink_hardtanh_(x: Tensor, dim: int | None = None, scale: float = 1.0) -> Tensor:
    """`softshrink_hardtanh`, in place."""
    dim = _default_dim(x) if dim is None else dim
    if is_scripting():
        return torch.ops.symsum.softshrink_hardtanh_(x, dim, scale)
    return _shrink_[is_dynamo_compiling()](x, dim, scale)


def maxmin(
    x: Tensor, dim: int | None = None, pairs: Pairs = "halves", descending: bool = True
) -> Tensor:
    """Sorts each pair of channels: `c` and `c + C / 2`, or if adjacent `2k` and `2k + 1`.

    `C` must be even. Ties stay in place, and NaN sorts as largest.
    """
    dim = _default_dim(x) if dim is None else dim
    if is_scripting():
        return torch.ops.symsum.maxmin(x, dim, pairs, descending)
    return _maxmin[is_dynamo_compiling()](x, dim, pairs, descending)


def maxmin_(
    x: Tensor, dim: int | None = None, pairs: Pairs = "halves", descending: bool = True
) -> Tensor:
    """`maxmin`, in place."""
    dim = _default_dim(x) if dim is None else dim
    if is_scripting():
        return torch.ops.symsum.maxmin_(x, dim, pairs, descending)
    return _maxmin_[is_dynamo_compiling()](x, dim, pairs, descending)
