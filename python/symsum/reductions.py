"""Sums over any axes, as stand-ins for torch's."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._ops import direct, ops

Dims: TypeAlias = int | Sequence[int] | None

_sum: Callable[..., Tensor] = ops.sum.default
_sum_direct = direct(ops.sum)
_mean: Callable[..., Tensor] = ops.mean.default


def as_list(dim: Dims) -> object:
    """The dispatcher takes a lone dim only as a Python int, but a list of any kind of integer."""
    return (
        [dim]
        if not isinstance(dim, tuple) and isinstance(dim, (int, torch.SymInt, Integral))
        else dim
    )


def sum(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    """As `torch.sum`, with an error that does not grow with the number of terms."""
    if dtype is None and keepdim is False and not is_dynamo_compiling():
        return _sum_direct(x, dim if type(dim) is tuple else as_list(dim))
    return _sum(x, as_list(dim), keepdim, dtype=dtype)


def mean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    """As `torch.mean`, with an error that does not grow with the number of terms."""
    return _mean(x, as_list(dim), keepdim, dtype=dtype)
