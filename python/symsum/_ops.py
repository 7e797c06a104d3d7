"""The loaded operators."""

from collections.abc import Callable
from typing import Any

import torch

from . import _layer

LAYER = _layer.load()
ops = torch.ops.symsum

#: Each takes `(x, dim, ...)`, and has its `SymsumRule` of the C header.
ACTIVATIONS: dict[Any, int] = {
    getattr(ops, name): rule for name, rule in ops._activations().items()
}
IN_PLACE = {getattr(ops, name): op for op in ACTIVATIONS if hasattr(ops, name := f"{op.__name__}_")}
#: Each takes `(rule, dim, a, b, vector, x)`.
JACOBIAN_PRODUCTS = [ops._activation_vjp, ops._activation_jvp]
#: They write and read the packed mask.
MASK_OPS = [
    ops._activation_record,
    ops._activation_record_,
    ops._activation_backward,
    ops._activation_unpack,
]
#: Each takes `(x, dims, ...)`.
REDUCTIONS = [ops.sum, ops.mean, ops.count_nonzero]
#: The size of their result depends on the data.
SEARCHES = [ops.nonzero, ops.find]


def overloads(*packets: Any) -> list[Any]:
    return [getattr(packet, name) for packet in packets for name in packet.overloads()]


def routes(op: Any) -> dict[bool, Callable[..., torch.Tensor]]:
    """Two ways to call an operator, to be indexed by `is_dynamo_compiling()`.

    The first skips its Python wrapper, which shows on a small call, but Dynamo cannot trace it.
    Each argument left to its default saves a conversion too.
    """
    # Torch 2.11's Dynamo cannot index a tuple by a bool.
    return {False: op.default._op, True: op.default}


def kernel_for(key: torch.DispatchKey, op: Any) -> Callable[..., Any]:
    """The kernel for one dispatch key. `op` is an overload, or stands for its default."""
    overload = getattr(op, "default", op)

    def call(*args: Any, **kwargs: Any) -> Any:
        # A function mode would be handed the whole operator, with no word of the key.
        with torch._C.DisableTorchFunction():
            return overload._op_dk(key, *args, **kwargs)

    return call


def formula(op: Any) -> Callable[..., Any]:
    """The operator's composite kernel: the same result from ATen ops, on any kind of tensor."""
    return kernel_for(torch.DispatchKey.CompositeExplicitAutograd, op)
