"""DTensor rules."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from .._ops import (
    ACTIVATIONS,
    IN_PLACE,
    JACOBIAN_PRODUCTS,
    REDUCTIONS,
    SEARCHES,
    formula,
    ops,
    overloads,
)


def _detached(x: DTensor) -> DTensor:
    """Torch 2.11 cannot redistribute a tensor that requires grad from below autograd."""
    return cast(DTensor, x.detach())


def _on_shards(call: Callable[..., torch.Tensor], dim: int, *tensors: DTensor) -> DTensor:
    """Runs `call` on shards that hold all of `dim`. The result is sharded as the last tensor is."""
    x = tensors[-1]
    mesh, channels = x.device_mesh, dim % max(x.dim(), 1)
    whole: list[Placement] = [
        p if type(p) is Shard and p.dim != channels else Replicate() for p in x.placements
    ]
    local = call(*(_detached(tensor).redistribute(mesh, whole).to_local() for tensor in tensors))
    stride = torch.empty_like(torch.empty_strided(x.shape, x.stride(), device="meta")).stride()
    result = DTensor.from_local(local, mesh, whole, shape=x.shape, stride=stride)
    return result.redistribute(mesh, [Replicate() if p.is_partial() else p for p in x.placements])


def _activation(op: Any, x: DTensor, dim: int = 1, *args: Any) -> DTensor:
    return _on_shards(lambda local: op(local, dim, *args), dim, x)


def _in_place(op: Any, x: DTensor, *args: Any) -> torch.Tensor:
    return x.copy_(IN_PLACE[op.overloadpacket](x, *args))


def _jacobian_product(op: Any, rule: int, dim: int, a: float, b: float, *args: DTensor) -> DTensor:
    return _on_shards(partial(op, rule, dim, a, b), dim, *args)


def _by_formula(op: Any, *args: Any, **kwargs: Any) -> Any:
    """DTensor knows how to shard each of the ATen ops in it."""
    return formula(op)(*args, **kwargs)


def _by_its_calls(op: Any, *args: Any) -> Any:
    """Autograd expands an operator that only calls others, but inference mode skips autograd."""
    return op.decompose(*args)


def _search(op: Any, *args: Any, **kwargs: Any) -> DTensor:
    """Indices are global, so every rank searches the whole tensor."""
    whole = [_detached(each).full_tensor() if isinstance(each, DTensor) else each for each in args]
    mesh = next(each.device_mesh for each in args if isinstance(each, DTensor))
    return DTensor.from_local(op(*whole, **kwargs), mesh)


def _dispatch(rule: Callable[..., Any], op: Any, *call: Any) -> Any:
    *_, args, kwargs = call
    # Autograd has already seen the operator; the redistribution inside is no part of its graph.
    with torch.no_grad():
        return rule(op, *args, **kwargs)


def register() -> None:
    rules: list[tuple[Callable[..., Any], Any]] = [
        (_activation, overloads(*ACTIVATIONS)),
        (_in_place, overloads(*IN_PLACE)),
        (_jacobian_product, overloads(*JACOBIAN_PRODUCTS)),
        (_by_formula, overloads(*REDUCTIONS, ops.count, ops._paired, ops._paired_backward)),
        (_by_formula, [ops.where.default]),
        (_search, overloads(*SEARCHES)),
        (_by_its_calls, overloads(ops.paired_rbf, ops.paired_kernel, ops.paired_linear)),
        (_by_its_calls, [ops.where.ScalarA, ops.where.ScalarB, ops.where.Scalars]),
    ]
    for rule, group in rules:
        for op in group:
            torch.library.register_torch_dispatch(op, DTensor, partial(_dispatch, rule, op))
