"""Finding, counting and selecting elements. Indices are int64, in row-major order."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias, overload

import torch
from torch import Tensor

from ._ops import ops
from .reductions import Dims

Comparison: TypeAlias = Literal["==", "!=", "<", "<=", ">", ">="]
Indices: TypeAlias = tuple[Tensor, ...]

_Op: TypeAlias = Callable[..., Tensor]
_nonzero: _Op = ops.nonzero.default
_count_nonzero: _Op = ops.count_nonzero.default
_find: _Op = ops.find.default
_count: _Op = ops.count.default
_where: _Op = ops.where


def _per_dim(search: _Op, x: Tensor, *args: object) -> Indices:
    """A tensor of indices for each dim. As in torch, a scalar counts as having one."""
    return search(torch.atleast_1d(x), *args).unbind(1)


def _number(x: Tensor, value: float) -> float:
    """Operators take no integer past 64 bits. Against integers, infinity compares the same."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return float(value) if x.is_floating_point() else math.inf if value > 0 else -math.inf
    return value


@overload
def nonzero(x: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(x: Tensor, *, as_tuple: Literal[True]) -> Indices: ...
def nonzero(x: Tensor, *, as_tuple: bool = False) -> Tensor | Indices:
    """As `torch.nonzero`. NaN is not zero, and -0 is."""
    return _per_dim(_nonzero, x) if as_tuple else _nonzero(x)


def count_nonzero(x: Tensor, dim: Dims = None) -> Tensor:
    """As `torch.count_nonzero`."""
    return _count_nonzero(x, dim)


@overload
def where(cond: Tensor) -> Indices: ...
@overload
def where(cond: Tensor, a: Tensor | complex, b: Tensor | complex) -> Tensor: ...
def where(
    cond: Tensor, a: Tensor | complex | None = None, b: Tensor | complex | None = None
) -> Tensor | Indices:
    """As `torch.where`: `a` where `cond` is true and `b` elsewhere, or alone its non-zeros."""
    if a is None and b is None:
        return _per_dim(_nonzero, cond)
    if a is None or b is None:
        raise TypeError("where: give both a and b, or neither")
    return _where(cond, a, b)


@overload
def find(x: Tensor, op: Comparison, value: float, *, flat: Literal[False] = False) -> Indices: ...
@overload
def find(x: Tensor, op: Comparison, value: float, *, flat: Literal[True]) -> Tensor: ...
def find(x: Tensor, op: Comparison, value: float, *, flat: bool = False) -> Tensor | Indices:
    """`torch.where(x op value)` with no mask tensor; or with `flat`, the row-major positions.

    An integer that the dtype of `x` cannot hold is compared exactly, where torch would wrap it.
    """
    value = _number(x, value)
    return _find(x, op, value, flat=True) if flat else _per_dim(_find, x, op, value)


def count(x: Tensor, op: Comparison, value: float) -> Tensor:
    """`torch.count_nonzero(x op value)` with no mask tensor, comparing as `find` does."""
    return _count(x, op, _number(x, value))
