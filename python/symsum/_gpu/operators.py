"""The CUDA kernel of each activation operator.

An operator's Meta kernel checks its arguments and allocates its outputs, on whatever device they
are, so the errors and the strides here are those of the CPU.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._ops import ACTIVATIONS, IN_PLACE, formula, ops
from . import kernel
from .launch import Spec, launch


def _spec(op: Any, given: tuple[Any, ...]) -> Spec:
    """From the arguments after `x`. The dispatcher drops those at the end that are defaults."""
    defaults = [argument.default_value for argument in op.default._schema.arguments[1:]]
    dim, *parameters = *given, *defaults[len(given) :]
    return Spec(
        ACTIVATIONS[op], dim, *(p == "adjacent" if isinstance(p, str) else p for p in parameters)
    )


def _prepare(op: Any, *args: Any) -> Any:
    return op.default._op_dk(torch.DispatchKey.Meta, *args)


def _forward(op: Any, x: Tensor, *args: Any) -> Any:
    if not x.is_floating_point():
        return formula(op)(x, *args)
    return launch(_spec(op, args), kernel.FORWARD, _prepare(op, x, *args), x)


def _overwrite(spec: Spec, x: Tensor, mask: Tensor | None = None) -> Tensor:
    step = kernel.FORWARD if mask is None else kernel.RECORD
    dense = x.stride() == torch.empty_like(x, device="meta").stride()
    if dense and spec.channels(x) % 2 == 0:
        return launch(spec, step, x, x, mask=mask)
    return x.copy_(launch(spec, step, torch.empty_like(x), x, mask=mask))


def _forward_in_place(op: Any, x: Tensor, *args: Any) -> Any:
    if not x.is_floating_point():
        return formula(op)(x, *args)
    _prepare(op, x, *args)
    return _overwrite(_spec(IN_PLACE[op], args), x)


def _record(*args: Any) -> tuple[Tensor, Tensor]:
    # The mask has the CPU's length, which its header and padding make enough.
    y, mask = _prepare(ops._activation_record, *args)
    return launch(Spec(*args[:4]), kernel.RECORD, y, args[4], mask=mask), mask


def _record_in_place(*args: Any) -> Tensor:
    mask: Tensor = _prepare(ops._activation_record_, *args)
    _overwrite(Spec(*args[:4]), args[4], mask)
    return mask


def _replay(op: Any, step: Any, *args: Any) -> Tensor:
    """`_activation_backward`, whose mask follows the gradient, or `_activation_unpack`."""
    spec, out = Spec(*args[:4]), _prepare(op, *args)
    *inputs, mask = (each for each in args if isinstance(each, Tensor))
    expected = _prepare(
        ops._activation_record_, *spec, torch.empty_like(out, device="meta")
    ).numel()
    if mask.numel() != expected:
        raise RuntimeError(
            f"the mask has {mask.numel()} bytes, but a tensor of shape {list(out.shape)} "
            f"in this layout needs {expected}"
        )
    return launch(spec, step, out, *inputs, mask=mask.contiguous())


def _jacobian_product(op: Any, step: Any, *args: Any) -> Tensor:
    return launch(Spec(*args[:4]), step, _prepare(op, *args), *args[4:])


KERNELS: dict[Any, Callable[..., Any]] = {
    **{op: partial(_forward, op) for op in ACTIVATIONS},
    **{op: partial(_forward_in_place, op) for op in IN_PLACE},
    ops._activation_record: _record,
    ops._activation_record_: _record_in_place,
    ops._activation_backward: partial(_replay, ops._activation_backward, kernel.BACKWARD),
    ops._activation_unpack: partial(_replay, ops._activation_unpack, kernel.UNPACK),
    ops._activation_vjp: partial(_jacobian_product, ops._activation_vjp, kernel.VJP),
    ops._activation_jvp: partial(_jacobian_product, ops._activation_jvp, kernel.JVP),
}
