"""Keeps `torch.compile` from running a graph that was built for another value of a float.

Dynamo makes a float that varies an input of its graph. An operator that needs the number itself
reads it while it is traced, which builds the value into the compiled code and adds a guard. But
AOTAutograd's cache is keyed by Dynamo's graph, and keeps only the guards on integers, so it serves
that code for every later value. Torch avoids this by tracing again with a constant, unless the same
float also takes part in tensor arithmetic.

So as Dynamo records a call to one of our operators, each such argument becomes a tensor, which the
compiled code reads, or a constant, which the cache's key holds.
"""

from typing import Any

import torch
from torch._dynamo.variables import (
    ConstantVariable,
    ListVariable,
    TorchInGraphFunctionVariable,
    TupleVariable,
)
from torch._dynamo.variables.tensor import SymNodeVariable
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._sympy.symbol import SymT, symbol_is_type

_record: Any = TorchInGraphFunctionVariable.call_function


def _symbols(argument: Any) -> Any:
    """Empty for a number that an earlier guard has already fixed."""
    number = argument.sym_num
    return number.node.expr.free_symbols if hasattr(number, "node") else set()


def _varies(argument: Any) -> bool:
    return (
        isinstance(argument, SymNodeVariable)
        and isinstance(argument.sym_num, torch.SymFloat)
        and bool(_symbols(argument))
    )


def _as_tensor(tx: Any, argument: Any) -> Any:
    """A product is one of the few uses of a float that torch turns into tensor arithmetic."""
    shape, dtype = TupleVariable([]), ConstantVariable.create(torch.float64)
    one = _record(TorchInGraphFunctionVariable(torch.ones), tx, [shape], {"dtype": dtype})
    return one.call_method(tx, "mul", [argument], {})


def _pinned(argument: Any) -> Any:
    """A guarded constant for a float, or for an int or a bool that is computed from one."""
    if isinstance(argument, (ListVariable, TupleVariable)):
        return TupleVariable([_pinned(item) for item in argument.items])
    if not isinstance(argument, SymNodeVariable):
        return argument
    symbols = _symbols(argument)
    # The cache keeps guards on sizes, and what comes from a tensor's data has no value yet.
    if symbols and (
        not any(symbol_is_type(symbol, SymT.FLOAT) for symbol in symbols)
        or free_unbacked_symbols(argument.sym_num)
    ):
        return argument
    return ConstantVariable.create(argument.evaluate_expr())


def _call_function(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    packet = self.value.overloadpacket if isinstance(self.value, OpOverload) else self.value
    if not isinstance(packet, OpOverloadPacket) or not str(packet).startswith("symsum."):
        return _record(self, tx, args, kwargs)

    # With a tensor, one graph serves every value.
    by_tensor = "Tensor" in packet.overloads() and any(map(_varies, [*args, *kwargs.values()]))

    def settled(argument: Any) -> Any:
        return _as_tensor(tx, argument) if by_tensor and _varies(argument) else _pinned(argument)

    function = TorchInGraphFunctionVariable(packet.Tensor) if by_tensor else self
    return _record(function, tx, [*map(settled, args)], {k: settled(v) for k, v in kwargs.items()})


def register() -> None:
    """Dynamo offers no hook for the arguments of a custom operator."""
    TorchInGraphFunctionVariable.call_function = _call_function  # type: ignore[method-assign]
