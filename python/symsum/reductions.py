"""Sums over any axes, as stand-ins for torch's, whose names for the arguments they also take."""

from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._arguments import Dims, Dtype, as_dtype, as_list, either, into
from ._ops import ops, routes

_sum, _mean = routes(ops.sum), routes(ops.mean)


def _reduce(name: str, op: Any, *arguments: Any) -> Tensor:
    x, dim, keepdim, dtype, out, input, axis, keepdims = arguments
    x = either(name, "x and input", x, input)
    if axis is not None:
        dim = either(name, "dim and axis", dim, axis)
    if keepdims is not None:
        keepdim = either(name, "keepdim and keepdims", keepdim or None, keepdims)
    if out is not None and dtype is None:
        dtype = out.dtype
    result: Tensor = op[is_dynamo_compiling()](x, as_list(dim), keepdim, dtype=as_dtype(dtype))
    return result if out is None else into(name, out, result)


def sum(
    x: Tensor | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: Dtype = None,
    out: Tensor | None = None,
    input: Tensor | None = None,
    axis: Dims = None,
    keepdims: bool | None = None,
) -> Tensor:
    """As `torch.sum`, with an error that does not grow with the number of terms."""
    if out is input is None and dtype is None and axis is keepdims is None and x is not None:
        call = _sum[is_dynamo_compiling()]
        if keepdim is not False:
            return call(x, as_list(dim), keepdim)
        return call(x) if dim is None else call(x, (dim,) if type(dim) is int else as_list(dim))
    return _reduce("sum", _sum, x, dim, keepdim, dtype, out, input, axis, keepdims)


def mean(
    x: Tensor | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: Dtype = None,
    out: Tensor | None = None,
    input: Tensor | None = None,
    axis: Dims = None,
    keepdims: bool | None = None,
) -> Tensor:
    """As `torch.mean`, with an error that does not grow with the number of terms."""
    return _reduce("mean", _mean, x, dim, keepdim, dtype, out, input, axis, keepdims)
