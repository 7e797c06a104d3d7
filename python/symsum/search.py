"""Finding, counting and selecting elements. Indices are int64, in row-major order."""

import math
from collections.abc import Callable
from numbers import Number
from typing import Any, Literal, TypeAlias, overload

import torch
from torch import Tensor

from ._ops import ops
from .reductions import Dims, as_list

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


def _plain(value: Any) -> Any:
    """A NumPy scalar as a Python one, which is all that operators take."""
    foreign = not isinstance(value, (int, float)) and isinstance(value, Number)
    return value.item() if foreign and hasattr(value, "item") else value


def _number(x: Tensor, value: float | Tensor) -> Any:
    number = value.item() if isinstance(value, Tensor) else _plain(value)
    limit = (
        2**64 if isinstance(number, int) and number >= 2**63 and x.dtype == torch.uint64 else 2**63
    )
    if isinstance(number, int) and not -(2**63) <= number < limit:
        # Operators take no larger integer. Against integer elements, infinity compares the same.
        return float(number) if x.is_floating_point() else math.inf if number > 0 else -math.inf
    return number


@overload
def nonzero(x: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(x: Tensor, *, as_tuple: Literal[True]) -> Indices: ...
def nonzero(x: Tensor, *, as_tuple: bool = False) -> Tensor | Indices:
    """As `torch.nonzero`. NaN is not zero, and -0 is."""
    return _per_dim(_nonzero, x) if as_tuple else _nonzero(x)


def count_nonzero(x: Tensor, dim: Dims = None) -> Tensor:
    """As `torch.count_nonzero`."""
    return _count_nonzero(x, as_list(dim))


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
    return _where(cond, _plain(a), _plain(b))


@overload
def find(
    x: Tensor, op: Comparison, value: float | Tensor, *, flat: Literal[False] = False
) -> Indices: ...
@overload
def find(x: Tensor, op: Comparison, value: float | Tensor, *, flat: Literal[True]) -> Tensor: ...
def find(
    x: Tensor, op: Comparison, value: float | Tensor, *, flat: bool = False
) -> Tensor | Indices:
    """`torch.where(x op value)` with no mask tensor; or with `flat`, the row-major positions.

    An integer that the dtype of `x` cannot hold is compared exactly, where torch would wrap it.
    A tensor `value` has one element, and counts as that number.
    """
    value = _number(x, value)
    return _find(x, op, value, flat=True) if flat else _per_dim(_find, x, op, value)


def count(x: Tensor, op: Comparison, value: float | Tensor) -> Tensor:
    """`torch.count_nonzero(x op value)` with no mask tensor, comparing as `find` does."""
    return _count(x, op, _number(x, value))
