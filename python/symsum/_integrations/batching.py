"""`vmap` rules: each moves the batch to the front and calls the operator on all of it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._ops import ACTIVATIONS, JACOBIAN_PRODUCTS, REDUCTIONS, ops

Dims = tuple[int | None, ...]
Batched = tuple[Tensor, int]


def _front(x: Tensor, batch_dim: int | None, info: Any) -> Tensor:
    return x.expand(info.batch_size, *x.shape) if batch_dim is None else x.movedim(batch_dim, 0)


def _shifted(op: Any, dim: int, x: Tensor) -> int:
    """Where a sample's `dim` is in the batch `x`."""
    axes = max(x.dim() - 1, 1)
    if not -axes <= dim < axes:
        raise IndexError(
            f"{op.__name__}: dim out of range "
            f"(expected to be in range of [{-axes}, {axes - 1}], but got {dim})"
        )
    return dim % axes + 1


def _with_axis(x: Tensor) -> Tensor:
    """A scalar sample counts as having one axis, which a batch of them needs for real."""
    return x.unsqueeze(1) if x.dim() == 1 else x


def _activation(op: Any, info: Any, dims: Dims, x: Tensor, dim: int = 1, *args: Any) -> Batched:
    x = _front(x, dims[0], info)
    return op(_with_axis(x), _shifted(op, dim, x), *args).view_as(x), 0


def _jacobian_product(op: Any, info: Any, dims: Dims, rule: int, dim: int, *args: Any) -> Batched:
    a, b, vector, x = args
    vector, x = _front(vector, dims[4], info), _front(x, dims[5], info)
    return op(rule, _shifted(op, dim, x), a, b, _with_axis(vector), _with_axis(x)).view_as(x), 0


def _reduction(
    op: Any,
    info: Any,
    dims: Dims,
    x: Tensor,
    dim: list[int] | None = None,
    *args: Any,
    **kwargs: Any,
) -> Batched:
    x = _front(x, dims[0], info)
    axes = [_shifted(op, each, x) for each in dim or range(max(x.dim() - 1, 1))]
    result = op(_with_axis(x), axes, *args, **kwargs)
    return result.view_as(x) if x.dim() == 1 else result, 0


def _aligned(dims: Dims, *tensors: Tensor) -> list[Tensor]:
    """Pads each batched tensor's rank, so that samples broadcast as they would alone."""
    pairs = list(zip(tensors, dims, strict=True))
    rank = max(x.dim() - (dim is not None) for x, dim in pairs)
    return [
        x if dim is None else x.movedim(dim, 0)[(slice(None), *[None] * (rank + 1 - x.dim()))]
        for x, dim in pairs
    ]


def _where(op: Any, info: Any, dims: Dims, condition: Tensor, a: Tensor, b: Tensor) -> Batched:
    # A batch of scalars must promote as a scalar does.
    samples = [
        x.new_empty(()) if dim is not None and x.dim() == 1 else x
        for x, dim in zip((a, b), dims[1:], strict=True)
    ]
    dtype = torch.result_type(*samples)
    return op(*_aligned(dims, condition, a.to(dtype), b.to(dtype))), 0


def _paired(op: Any, info: Any, dims: Dims, kind: int, *tensors: Tensor) -> Batched:
    x1, x2, gamma = tensors
    scalar_rows = any(
        x.dim() == 1 and dim is not None for x, dim in zip((x1, x2), dims[1:3], strict=True)
    )
    if dims[3] is not None or scalar_rows:
        # The kernel takes one gamma a call; and a batch of scalars must not pass for a row.
        batches = [_front(x, dim, info) for x, dim in zip(tensors, dims[1:], strict=True)]
        return torch.stack([op(kind, *sample) for sample in zip(*batches, strict=True)]), 0
    return op(kind, *_aligned(dims[1:3], x1, x2), gamma), 0


def register() -> None:
    rules: list[tuple[Callable[..., Batched], Iterable[Any]]] = [
        (_activation, ACTIVATIONS),
        (_jacobian_product, JACOBIAN_PRODUCTS),
        (_reduction, REDUCTIONS),
        (_where, [ops.where]),
        (_paired, [ops._paired]),
    ]
    for rule, group in rules:
        for op in group:
            torch.library.register_vmap(op.default, partial(rule, op))
