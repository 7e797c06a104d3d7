"""Finding, counting and selecting elements. Indices are int64, in row-major order."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, overload

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _arguments
from ._arguments import NUMBERS, Dims, as_list, either, into, plain
from ._ops import ops, routes

Comparison: TypeAlias = Literal["==", "!=", "<", "<=", ">", ">="]
Indices: TypeAlias = tuple[Tensor, ...]
Operand: TypeAlias = Tensor | complex | None

_Op: TypeAlias = Callable[..., Tensor]
_nonzero: _Op = ops.nonzero.default
_count_nonzero, _where = routes(ops.count_nonzero), routes(ops.where)
#: By whether `a` is a number, and then whether `b` is.
_WHERE = {
    False: {False: ops.where.default, True: ops.where.ScalarB},
    True: {False: ops.where.ScalarA, True: ops.where.Scalars},
}


def _per_dim(search: _Op, x: Tensor, *args: object) -> Indices:
    """A tensor of indices for each dim. As in torch, a scalar counts as having one."""
    return search(x if type(x) is Tensor and x.dim() else torch.atleast_1d(x), *args).unbind(1)


def _value(x: Tensor, value: float | Tensor) -> Any:
    number = plain(value)
    if not isinstance(number, int) or -(2**63) <= number < 2**63:
        return number
    if 0 < number < 2**64 and x.dtype == torch.uint64:
        return number
    # Operators take no larger integer. Against integer elements, infinity compares the same.
    return float(number) if x.is_floating_point() else math.inf if number > 0 else -math.inf


@overload
def nonzero(
    x: Tensor | None = None,
    *,
    as_tuple: Literal[False] = False,
    out: Tensor | None = None,
    input: Tensor | None = None,
) -> Tensor: ...
@overload
def nonzero(
    x: Tensor | None = None, *, as_tuple: Literal[True], input: Tensor | None = None
) -> Indices: ...
def nonzero(
    x: Tensor | None = None,
    *,
    as_tuple: bool = False,
    out: Tensor | None = None,
    input: Tensor | None = None,
) -> Tensor | Indices:
    """As `torch.nonzero`. NaN is not zero, and -0 is."""
    x = either("nonzero", "x and input", x, input)
    if out is None:
        return _per_dim(_nonzero, x) if as_tuple else _nonzero(x)
    if as_tuple:
        raise RuntimeError("nonzero: out= cannot go with as_tuple=True")
    return into("nonzero", out, _nonzero(x))


def count_nonzero(
    x: Tensor | None = None, dim: Dims = None, *, input: Tensor | None = None, axis: Dims = None
) -> Tensor:
    """As `torch.count_nonzero`."""
    if axis is not None:
        dim = either("count_nonzero", "dim and axis", dim, axis)
    x, call = (
        either("count_nonzero", "x and input", x, input),
        _count_nonzero[is_dynamo_compiling()],
    )
    return call(x) if dim is None else call(x, as_list(dim))


@overload
def where(cond: Tensor | None = None, *, condition: Tensor | None = None) -> Indices: ...
@overload
def where(
    cond: Tensor | None = None,
    a: Operand = None,
    b: Operand = None,
    *,
    out: Tensor | None = None,
    condition: Tensor | None = None,
    input: Operand = None,
    other: Operand = None,
    self: Operand = None,
) -> Tensor: ...
def where(
    cond: Tensor | None = None,
    a: Operand = None,
    b: Operand = None,
    *,
    out: Tensor | None = None,
    condition: Tensor | None = None,
    input: Operand = None,
    other: Operand = None,
    self: Operand = None,
) -> Tensor | Indices:
    """As `torch.where`: `a` where `cond` is true and `b` elsewhere, or alone its non-zeros."""
    if (
        type(cond) is type(a) is type(b) is Tensor
        and out is condition is input is other is self is None
    ):
        return _where[is_dynamo_compiling()](cond, a, b)
    cond = either("where", "cond and condition", cond, condition)
    for theirs in (input, self):
        if theirs is not None:
            a = either("where", "a, input and self", a, theirs)
    if other is not None:
        b = either("where", "b and other", b, other)
    if a is None and b is None and out is None:
        return _per_dim(_nonzero, cond)
    if a is None or b is None:
        raise TypeError("where: give both a and b, or neither and no out")

    a, b = plain(a), plain(b)
    first, second = isinstance(a, NUMBERS), isinstance(b, NUMBERS)
    known = (first or isinstance(a, Tensor)) and (second or isinstance(b, Tensor))
    result: Tensor = (_WHERE[first][second] if known else ops.where)(cond, a, b)
    return result if out is None else into("where", out, result)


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
    value = _value(x, value)
    search: _Op = _arguments.overload(ops.find, value)
    return search(x, op, value, flat=True) if flat else _per_dim(search, x, op, value)


def count(x: Tensor, op: Comparison, value: float | Tensor) -> Tensor:
    """`torch.count_nonzero(x op value)` with no mask tensor, comparing as `find` does."""
    value = _value(x, value)
    result: Tensor = _arguments.overload(ops.count, value)(x, op, value)
    return result
