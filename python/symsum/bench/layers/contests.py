"""The same torch code with the switch's kernels, forced to use them, and with only its pool."""

import math
from collections.abc import Sequence
from functools import cache, partial

import torch

from ...switch import accelerate, control
from .. import switched
from ..harness import FORCED, OURS, OURS_IN_FLOAT32, STOCK, Case, Contest, Run

Shape = tuple[int, ...]


@cache
def _ops() -> list[str]:
    return list(control("_overrides"))


def keep_pool(contender: str) -> None:
    """Everyone has the memory pool, so that its gain cannot flatter a kernel."""
    if contender == FORCED:
        accelerate(min_elements=0)
    else:
        accelerate(skip=() if contender in (OURS, OURS_IN_FLOAT32) else _ops())


def contest(run: Run, dtype: torch.dtype = torch.float32, stock: bool = False) -> Contest:
    """With `stock`, torch's turns have the switch off, and so no pool."""
    # Torch sums some 16-bit floats in their own precision.
    tolerance = 0 if not dtype.is_floating_point else 0.1 if dtype.itemsize == 2 else 1e-4
    made = Contest(run, {STOCK: run, FORCED: run}, tolerance=tolerance, set_up=keep_pool)
    if stock:
        made.set_up, made.warm_ups = switched.set_switch, 2
    return made


def _of_code(
    code: str, shapes: dict[str, Shape], dtype: torch.dtype, learnt: Sequence[str], stock: bool
) -> Contest:
    operands = {
        name: torch.randn(shape).to(dtype).requires_grad_(name in learnt)
        for name, shape in shapes.items()
    }
    return contest(switched.contest(code, operands.get).ours, dtype, stock)


def case(
    series: str,
    code: str,
    shapes: dict[str, Shape],
    dtype: torch.dtype = torch.float32,
    stock: bool = False,
    quick: bool = False,
) -> Case:
    """A line of code on normal numbers. A backward pass finds the gradient of every operand."""
    learnt = list(shapes) if code.startswith((switched.BACKWARD, switched.BOTH)) else []
    sizes = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    label = f"{code}: {sizes}"
    size = sum(map(math.prod, shapes.values())) * dtype.itemsize
    return Case(series, label, size, partial(_of_code, code, shapes, dtype, learnt, stock), quick)
