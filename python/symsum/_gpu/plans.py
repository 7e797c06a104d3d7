"""For each activation operator, the plan of one kind of call: a function of its arguments.

A plan is made on meta tensors. The operator's Meta kernel checks those and lays out the outputs, so
the errors and the strides are those of the CPU.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._ops import ACTIVATIONS, IN_PLACE, formula, kernel_for, ops
from .fit import Pass, Spec
from .launch import Launch

Plan: TypeAlias = Callable[..., Any]


def _spec(op: Any, given: Sequence[Any]) -> Spec:
    """From the arguments after `x`. The dispatcher drops those at the end that are defaults."""
    defaults = [argument.default_value for argument in op.default._schema.arguments[1:]]
    dim, *parameters = *given, *defaults[len(given) :]
    return Spec(
        ACTIVATIONS[op], dim, *(p == "adjacent" if isinstance(p, str) else p for p in parameters)
    )


def _outputs(op: Any, *args: Any) -> Any:
    return kernel_for(torch.DispatchKey.Meta, op)(*args)


def _maker(like: Tensor, device: torch.device) -> Callable[[], Tensor]:
    return partial(torch.empty_strided, like.shape, like.stride(), dtype=like.dtype, device=device)


def _forward(op: Any, device: torch.device, x: Tensor, *args: Any) -> Plan:
    if not x.is_floating_point():
        return formula(op)
    y = _outputs(op, x, *args)
    launch, new = Launch(_spec(op, args), Pass.FORWARD, y, x), _maker(y, device)
    return lambda x, *_: launch(new(), x)


def _overwrite(spec: Spec, step: Pass, x: Tensor) -> Plan:
    """A function of `x`, and of a mask if the pass writes one."""
    y = torch.empty_like(x)
    launch = Launch(spec, step, y, x)
    if x.stride() == y.stride() and spec.channels(x) % 2 == 0:
        return lambda x, mask=None: launch(x, x, mask=mask)
    return lambda x, mask=None: x.copy_(launch(torch.empty_like(x), x, mask=mask))


def _forward_in_place(op: Any, device: torch.device, x: Tensor, *args: Any) -> Plan:
    if not x.is_floating_point():
        return formula(op)
    _outputs(op, x, *args)
    overwrite = _overwrite(_spec(IN_PLACE[op], args), Pass.FORWARD, x)
    return lambda x, *_: overwrite(x)


def _record(op: Any, device: torch.device, *args: Any) -> Plan:
    # The mask has the CPU's length, which its header and padding make enough.
    outputs = _outputs(op, *args)
    launch = Launch(Spec(*args[:4]), Pass.RECORD, outputs[0], args[4])
    new, new_mask = (_maker(each, device) for each in outputs)
    return lambda *args: (launch(new(), args[4], mask=(mask := new_mask())), mask)


def _record_in_place(op: Any, device: torch.device, *args: Any) -> Plan:
    new_mask = _maker(_outputs(op, *args), device)
    overwrite = _overwrite(Spec(*args[:4]), Pass.RECORD, args[4])
    return lambda *args: (overwrite(args[4], mask := new_mask()), mask)[1]


def _replay(step: Pass, op: Any, device: torch.device, *args: Any) -> Plan:
    """`_activation_backward`, whose mask follows the gradient, or `_activation_unpack`."""
    spec, out = Spec(*args[:4]), _outputs(op, *args)
    *inputs, mask = (each for each in args if isinstance(each, Tensor))
    expected = _outputs(ops._activation_record_, *spec, out).numel()
    if mask.numel() != expected:
        raise RuntimeError(
            f"the mask has {mask.numel()} bytes, but a tensor of shape {list(out.shape)} "
            f"in this layout needs {expected}"
        )
    launch, new, at = Launch(spec, step, out, *inputs), _maker(out, device), 4 + len(inputs)
    return lambda *args: launch(new(), *args[4:at], mask=args[at].contiguous())


def _jacobian_product(step: Pass, op: Any, device: torch.device, *args: Any) -> Plan:
    out = _outputs(op, *args)
    launch, new = Launch(Spec(*args[:4]), step, out, *args[4:]), _maker(out, device)
    return lambda *args: launch(new(), *args[4:])


_PLANNERS: dict[Any, Callable[..., Plan]] = {
    **dict.fromkeys(ACTIVATIONS, _forward),
    **dict.fromkeys(IN_PLACE, _forward_in_place),
    ops._activation_record: _record,
    ops._activation_record_: _record_in_place,
    ops._activation_backward: partial(_replay, Pass.BACKWARD),
    ops._activation_unpack: partial(_replay, Pass.UNPACK),
    ops._activation_vjp: partial(_jacobian_product, Pass.VJP),
    ops._activation_jvp: partial(_jacobian_product, Pass.JVP),
}


def make(op: Any, described: Sequence[Any]) -> Plan:
    """`described` has the arguments, with a tuple in place of each list and each tensor."""
    args, devices = [], set()
    for each in described:
        match each:
            case (shape, strides, dtype, device, _):
                args.append(torch.empty_strided(shape, strides, dtype=dtype, device="meta"))
                devices.add(device)
            case (numbers,):
                args.append(numbers)
            case _:
                args.append(each)
    if len(devices) > 1:
        raise RuntimeError(f"{op}: expected one device, got {sorted(map(str, devices))}")
    return _PLANNERS[op](op, devices.pop(), *args)
