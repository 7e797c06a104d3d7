"""The same torch code with the switch on (symsum), off (torch), and forced to take every call.

Where "forced" beats "torch" by a safe margin is where a threshold belongs.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

import symsum

from .floors import read_and_write
from .harness import FORCED, OURS, Contest, Run

#: In front of a line of code, this times its backward pass; and this, both passes. It is to the
#: operands that require a gradient, or else to the first float tensor that the code names.
BACKWARD, BOTH = "backward of ", "both passes of "
#: Code with one of these in it may round differently under the switch.
_ROUNDED = r"@|linear|addmm|conv|sqrt|exp\(|log\(|tanh|softmax|grid_sample|interpolate"
_ROUNDED += r"|bmm|attention|gelu|silu"
#: Gives the tensor that a name in some code stands for, if any.
Make = Callable[[str], Tensor | None]


def set_switch(contender: str) -> None:
    symsum.accelerate(contender in (OURS, FORCED), min_elements=0 if contender == FORCED else None)


def as_function(code: str, operands: Mapping[str, Tensor]) -> Run:
    """A line of code as a function. An assignment returns what it assigns to."""
    body = f"{code}; return {code.partition('[')[0]}" if " = " in code else f"return {code}"
    scope: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "symsum": symsum, **operands}
    exec(f"def run(): {body}", scope)
    run: Run = scope["run"]
    return run


def operands_of(code: str, make: Make) -> dict[str, Tensor]:
    names = compile(code, "<case>", "exec").co_names
    return {name: x for name in names if (x := make(name)) is not None}


def contest(code: str, make: Make, floor: bool = True) -> Contest:
    line = code.removeprefix(BACKWARD).removeprefix(BOTH)
    operands = operands_of(line, make)
    run = forward = as_function(line, operands)
    floats = [x for x in operands.values() if x.is_floating_point()]
    if line != code:
        learnt = [x for x in floats if x.requires_grad] or [floats[0].requires_grad_()]
        y = forward()
        grad, again = torch.empty_like(y).copy_(torch.rand(y.shape)), code.startswith(BOTH)

        def run() -> object:
            return torch.autograd.grad(forward() if again else y, learnt, grad, retain_graph=True)

    elif re.search("rand|dropout|bernoulli|exponential|multinomial", code):

        def run() -> object:
            torch.default_generator.manual_seed(0)
            return forward()

    # Turning the switch off empties the pool, whose memory gets huge pages on its second use.
    result = Contest(run, {"torch": run, FORCED: run}, set_up=set_switch, warm_ups=2)
    # Torch rounds some sums of halves at every step, and long norms drift.
    if floats and re.search("sum|mean|var|std|norm", code):
        result.tolerance = 1 if floats[0].element_size() == 2 else 0.1 if "norm" in code else 1e-3
    elif "half_" in code or "bf_" in code:
        result.tolerance = 0.02
    elif re.search(_ROUNDED, code):
        result.tolerance = 1e-4
    if floor and line == code and " = " not in code and "_(" not in code:
        result.floors = partial(read_and_write, list(operands.values()))
    return result


def sparse(shape: tuple[int, ...], dtype: torch.dtype, density: float) -> Tensor:
    return ((torch.rand(shape) < density) * (1 + torch.rand(shape))).to(dtype)
