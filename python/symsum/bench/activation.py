"""The activations against ReLU, their composed formulas, and `torch.compile` of those."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import symsum

from .harness import Case, Contest, Run
from .peers import compiled

Activation = Callable[[Tensor], Tensor]

#: (layout, shape). All are at least 1 MiB in every dtype.
SHAPES = [
    ("NCHW", (128, 256, 8, 8)),
    ("NCHW", (1, 64, 96, 96)),
    ("NCHW", (64, 100, 15, 15)),
    ("NCHW", (64, 67, 15, 15)),
    ("channels-last", (128, 256, 8, 8)),
    ("channels-last", (1, 32, 128, 128)),
    ("channels-last", (64, 100, 15, 15)),
    ("channels-last", (64, 67, 15, 15)),
    ("2-D", (4096, 128)),
    ("2-D", (2000, 1000)),
    ("2-D", (50000, 26)),
]
LARGE = [("NCHW", (64, 256, 32, 32)), ("channels-last", (64, 256, 32, 32))]
GPU_SHAPES = [*LARGE, ("2-D", (16384, 4096)), ("channels-last", (256, 100, 45, 45))]


def composed_symsum(x: Tensor) -> Tensor:
    zero = x.new_zeros(())
    return torch.maximum(x, zero) + torch.minimum(x, zero).roll(x.size(1) // 2, 1)


def composed_soft(x: Tensor) -> Tensor:
    return F.softplus(x, 3.0) - F.softplus(-x, 3.0).roll(x.size(1) // 2, 1)


def composed_shrink(x: Tensor) -> Tensor:
    return F.hardtanh(x) + F.softshrink(x, 1.0).roll(x.size(1) // 2, 1)


def composed_maxmin(x: Tensor, adjacent: bool, descending: bool) -> Tensor:
    axis = 2 if adjacent else 1
    a, b = x.unflatten(1, (-1, 2) if adjacent else (2, -1)).unbind(axis)
    swap = a < b if descending else a > b
    return torch.stack([torch.where(swap, b, a), torch.where(swap, a, b)], axis).flatten(1, 2)


#: name: (ours, the composed formula)
OPS: dict[str, tuple[Activation, Activation]] = {
    "symsum": (symsum.symsum, composed_symsum),
    "soft_symsum": (symsum.soft_symsum, composed_soft),
    "softshrink_hardtanh": (symsum.softshrink_hardtanh, composed_shrink),
    **{
        f"maxmin {pairs} {'descending' if descending else 'ascending'}": (
            partial(symsum.maxmin, pairs=pairs, descending=descending),
            partial(composed_maxmin, adjacent=pairs == "adjacent", descending=descending),
        )
        for pairs in ("halves", "adjacent")
        for descending in (True, False)
    },
}


def _contest(op: str, layout: str, backward: bool, compile: bool, **tensor: Any) -> Contest:
    x = torch.randn(**tensor)
    if layout == "channels-last":
        x = x.contiguous(memory_format=torch.channels_last)
    grad, out = torch.randn_like(x), torch.empty_like(x)
    leaf = x.detach().requires_grad_()

    def both_ways(function: Activation) -> tuple[Tensor, ...]:
        y = function(leaf)
        return y, *torch.autograd.grad(y, leaf, grad)

    def run(function: Activation) -> Run:
        return partial(both_ways, function) if backward else partial(function, x)

    ours, composed = OPS[op]
    peers = {"composed": run(composed)}
    if compile:
        peers["compiled"] = run(compiled(composed))
    yardsticks = {"relu": run(torch.relu)}
    if op == "soft_symsum":
        yardsticks["softplus"] = run(partial(F.softplus, beta=3.0))
    copy = partial(out.copy_, x)
    grad_x = torch.empty_like(x)
    floor = (lambda: (copy(), grad_x.copy_(grad))) if backward else copy
    return Contest(run(ours), peers, yardsticks, lambda _: [floor], 4 * torch.finfo(x.dtype).eps)


def _in_place(layout: str, shape: tuple[int, ...]) -> Contest:
    form = torch.channels_last if layout == "channels-last" else torch.contiguous_format
    x, y = (torch.randn(shape).contiguous(memory_format=form) for _ in "xy")
    return Contest(partial(symsum.symsum_, x), yardsticks={"relu": y.relu_})


def cases(quick: bool, device: str) -> Iterator[Case]:
    def case(
        op: str, layout: str, shape: tuple[int, ...], dtype: torch.dtype, backward: bool
    ) -> Case:
        # Compiling takes seconds a case, so it is kept to one shape of each layout.
        main = shape in (SHAPES[0][1], (4096, 128), (8, 64)) or device == "cuda"
        main = main and dtype == torch.float32
        tensor = {"size": shape, "dtype": dtype, "device": device}
        passes = "forward+backward" if backward else "forward"
        return Case(
            f"{op} {passes} {str(dtype).removeprefix('torch.')}",
            f"{layout} {shape}",
            math.prod(shape) * dtype.itemsize,
            partial(_contest, op, layout, backward, main and not quick, **tensor),
            quick=main and (op == "symsum" or (layout == "NCHW" and "ascending" not in op)),
        )

    shapes = GPU_SHAPES if device == "cuda" else SHAPES
    for backward in (False, True):
        for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
            for layout, shape in shapes:
                yield case("symsum", layout, shape, dtype, backward)
        for layout, shape in [*(LARGE if device == "cpu" else []), ("2-D", (8, 64))]:
            yield case("symsum", layout, shape, torch.float32, backward)
    for op in list(OPS)[1:]:
        for layout, shape in LARGE if device == "cuda" else [*SHAPES[0:3:2], *SHAPES[4:7:2]]:
            yield case(op, layout, shape, torch.float32, backward=True)
    for layout, shape in SHAPES if device == "cpu" else []:
        prepare = partial(_in_place, layout, shape)
        yield Case("symsum in place", f"{layout} {shape}", 4 * math.prod(shape), prepare)
