"""Random matrix products: of any size, of few rows, and of many small matrices."""

import math

import torch

from .draw import FEWEST, FLOATS, LAYER_FLOATS, MOST, Draw, most_multiply_adds

#: The fewest multiply-adds in a product of any size.
LEAST_WORK = 2**18
#: The most in a product of few rows.
THIN_WORK = 10**8


def _side(draw: Draw, longest: int) -> int:
    """Often a round number, as in a network, at which rows share sets of the cache."""
    length = draw.length(2, draw.one_of(longest, longest, 16 * longest))
    return draw.one_of(length, length, 1 << length.bit_length() - 1, -(-length // 32) * 32)


def _factors(draw: Draw, dtype: torch.dtype, batched: bool) -> list[int]:
    """Makes `x` and `w`, each transposed half of the time. Returns the sizes of their product."""
    while True:
        batch = [draw.length(1, 1024)] * batched
        rows, depth, columns = (_side(draw, 512 if batched else 4096) for _ in range(3))
        rows = draw.one_of(*[rows] * 7, 1) if batched else rows
        work = math.prod(batch) * rows * depth * columns
        largest = work // min(rows, depth, columns)
        if LEAST_WORK <= work <= most_multiply_adds(dtype) and largest <= 2 * MOST:
            break
    # Attention's heads lie inside the rows of its queries, and inside the columns of its keys.
    orders = [(0, 1, 2), (0, 2, 1)] * 2 + [(1, 0, 2), (2, 0, 1)] if batched else [(0, 1), (1, 0)]
    # Torch warns of integers with odd strides.
    odd = 0.1 * dtype.is_floating_point
    for name, sides in (("x", [rows, depth]), ("w", [depth, columns])):
        draw.signed(name, [*batch, *sides], dtype, draw.one_of(*orders), odd)
    return [*batch, rows, columns]


def plain(batched: bool, draw: Draw) -> str:
    _factors(draw, draw.one_of(*LAYER_FLOATS), batched)
    code = "x.bmm(w)" if batched else "x @ w"
    return draw.at_times_backward(code, "x", "w", "x w")


def with_addend(batched: bool, draw: Draw) -> str:
    """Its backward pass is made of plain products."""
    dtype = draw.one_of(*LAYER_FLOATS)
    sizes = _factors(draw, dtype, batched)
    draw.signed("bias", draw.one_of(sizes[-1:], sizes[-1:], sizes, draw.broadcast(sizes)), dtype)
    scales = draw.one_of("", "", ", alpha=0.125", ", beta=0, alpha=0.125", ", beta=0.5")
    return f"bias.{'baddbmm' if batched else 'addmm'}(x, w{scales})"


def of_integers(draw: Draw) -> str:
    _factors(draw, torch.int8, batched=False)
    return "torch._int_mm(x, w)"


def thin(template: str, draw: Draw) -> str:
    dtype, (depth, columns) = draw.one_of(*FLOATS), draw.shape(2, fewest=2**13, most=2 * MOST)
    # Where the processor has no product of 16-bit floats, torch's is very slow.
    rows = draw.length(1, min(THIN_WORK / (1 if dtype.itemsize > 2 else 8) / (depth * columns), 64))
    if template == "x @ w" and draw.one_of(True, False, False, False):
        rows, depth, columns = draw.length(FEWEST, MOST // 4), draw.length(1, 5), draw.length(1, 5)
    draw.values("x", [rows, depth], dtype, odd=0.1)
    draw.values("w", [depth, columns], dtype, odd=0.8)
    if "bias" in template:
        draw.values("bias", draw.one_of([columns], [rows, columns]), dtype, odd=0)
    return draw.one_of(template, template, draw.either_pass(template))


def of_small_matrices(draw: Draw) -> str:
    dtype = draw.one_of(*FLOATS, torch.float16, torch.bfloat16)
    longest = 5 if dtype.itemsize > 2 else 150
    rows, depth, columns = (draw.length(longest / 10 + 1, longest) for _ in range(3))
    rows = draw.one_of(rows, draw.length(1, 500))
    batch = draw.length(1, 2 * MOST / (rows * depth * columns))
    draw.values("x", [batch, rows, depth], dtype, odd=0.3)
    return draw.either_pass(f"x.bmm({draw.values('w', [batch, depth, columns], dtype, odd=0.3)})")
