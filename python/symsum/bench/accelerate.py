"""The same torch code with the switch on (symsum), off (torch), and forced to take every call.

Where "forced" beats "torch" by a safe margin is where a threshold belongs.
"""

import math
import random
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import symsum

from .floors import read_and_write
from .harness import OURS, Case, Contest, Run

FORCED = "forced"
#: The last is 64 MiB of float32.
SIZES = (100, 1000, 4000, 16_000, 64_000, 250_000, 1_000_000, 2**24)
#: Calls in each random series.
RANDOM_CALLS = 24


def _set_switch(contender: str) -> None:
    symsum.accelerate(contender in (OURS, FORCED), min_elements=0 if contender == FORCED else None)


def _contest(run: Run, *inputs: Tensor, floor: bool = True) -> Contest:
    contest = Contest(run, {"torch": run, FORCED: run}, set_up=_set_switch)
    # Torch rounds some sums of halves at every step.
    if inputs[0].is_floating_point():
        contest.tolerance = 1 if inputs[0].element_size() == 2 else 1e-3
    if floor:
        contest.floors = partial(read_and_write, list(inputs))
    return contest


def _sparse(shape: tuple[int, ...], dtype: torch.dtype, density: float) -> Tensor:
    return ((torch.rand(shape) < density) * (1 + torch.rand(shape))).to(dtype)


def _square(size: int) -> tuple[int, int]:
    return math.isqrt(size), size // math.isqrt(size)


def _unary(
    call: Callable[[Tensor], object],
    size: int,
    shape: Callable[[int], tuple[int, ...]] = _square,
    dtype: torch.dtype = torch.float32,
    density: float = 0.5,
) -> Contest:
    x = _sparse(shape(size), dtype, density)
    return _contest(partial(call, x), x)


def _where(size: int, scalar: bool) -> Contest:
    mask, a, b = _sparse(_square(size), torch.bool, 0.5), *torch.rand(2, *_square(size))
    if scalar:
        return _contest(lambda: torch.where(mask, a, 0.0), mask, a)
    return _contest(lambda: torch.where(mask, a, b), mask, a, b)


def _rows(width: int) -> Callable[[int], tuple[int, int]]:
    return lambda size: (max(size // width, 1), width)


def _images(size: int) -> tuple[int, ...]:
    return 4, math.isqrt(size // 25), math.isqrt(size // 25), 6


#: Each has its bytes an element, and makes a contest from a number of elements.
SERIES: dict[str, tuple[int, Callable[[int], Contest]]] = {
    "x.nonzero(), half set": (4, partial(_unary, Tensor.nonzero)),
    "x.nonzero(), 1% set": (4, partial(_unary, Tensor.nonzero, density=0.01)),
    "torch.where(t == 0), int64, 1% zero": (
        8,
        partial(_unary, lambda t: torch.where(t == 0), dtype=torch.int64, density=0.99),
    ),
    "torch.where(mask, a, b)": (9, partial(_where, scalar=False)),
    "torch.where(mask, a, 0.0)": (5, partial(_where, scalar=True)),
    "x.count_nonzero()": (4, partial(_unary, Tensor.count_nonzero)),
    "x.count_nonzero(1)": (4, partial(_unary, lambda x: x.count_nonzero(1))),
    **{
        f"x.{name}(1), rows of {width}": (4, partial(_unary, call, shape=_rows(width)))
        for name, call in [("sum", lambda x: x.sum(1)), ("mean", lambda x: x.mean(1))]
        for width in (2, 3, 4, 5)
    },
    "x.sum(0), rows of 3": (4, partial(_unary, lambda x: x.sum(0), shape=_rows(3))),
    "x.sum((0, 2)), 6 channels last": (4, partial(_unary, lambda x: x.sum((0, 2)), shape=_images)),
    "x.sum()": (4, partial(_unary, Tensor.sum)),
    "x.sum(0)": (4, partial(_unary, lambda x: x.sum(0))),
    "x.mean(1)": (4, partial(_unary, lambda x: x.mean(1))),
    "x.mean(1), bfloat16": (2, partial(_unary, lambda x: x.mean(1), dtype=torch.bfloat16)),
    "mask.sum()": (1, partial(_unary, Tensor.sum, dtype=torch.bool)),
}

_DTYPES = [torch.float32] * 6 + [torch.float64, torch.float16, torch.bfloat16, torch.int64] * 2
_DTYPES += [torch.bool, torch.bool, torch.uint8, torch.int32]
_LENGTHS = (1, 2, 3, 4, 5, 8, 10, 16, 21, 32, 49, 64, 100, 256, 1000)


def _strides(rng: random.Random, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Row-major or permuted; and at times stepped, sliced or expanded along one axis."""
    order, strides, span = list(range(len(shape))), [0] * len(shape), 1
    if rng.random() < 0.5:
        rng.shuffle(order)
    odd, kind = rng.choice(order), rng.choice(["dense"] * 6 + ["stepped", "sliced", "expanded"])
    for axis in reversed(order):
        if axis != odd or kind != "expanded":
            strides[axis] = span * (1 + (axis == odd and kind == "stepped"))
            span = strides[axis] * (shape[axis] + 3 * (axis == odd and kind == "sliced"))
    return tuple(strides)


def random_case(op: str, seed: int) -> Case:
    """A call of `op` on a thousand to four million elements, of any dtype and layout."""
    rng = random.Random(f"{op} {seed}")
    size, dtype = 2 ** rng.uniform(10, 22), rng.choice(_DTYPES)
    if op == "mean" and not dtype.is_floating_point:
        dtype = torch.float32
    while math.prod(lengths := rng.choices(_LENGTHS, k=rng.choice([0, 1, 1, 2, 2, 3, 3]))) > size:
        pass
    lengths.insert(rng.randint(0, len(lengths)), round(size / math.prod(lengths)))
    shape, axes = tuple(lengths), range(len(lengths))
    dims = tuple(sorted(rng.sample(axes, rng.choice([1, rng.randint(1, len(axes))]))))
    density = rng.choice([0, 0.01, 0.5, 1]) if op in ("nonzero", "where") else 0.5
    layouts = [_strides(rng, shape)] * (3 if op == "where" else 1)
    if op == "where" and rng.random() < 0.5:
        layouts[rng.randrange(3)] = rng.choice([_strides(rng, shape), (0,) * len(shape)])

    def make(strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        return _sparse((span,), dtype, density).as_strided(shape, strides)

    def prepare() -> Contest:
        inputs = list(map(make, layouts, [torch.bool] * (len(layouts) // 3) + [dtype] * 2))
        rest = [] if op in ("nonzero", "where") else [dims]
        return _contest(partial(getattr(torch, op), *inputs, *rest), inputs[-1], floor=False)

    detail = f"at {density:.0%}" if op in ("nonzero", "where") else f"over {dims}"
    label = f"{str(dtype)[6:]} {shape} by {' '.join(map(str, dict.fromkeys(layouts)))} {detail}"
    return Case(f"random: {op}", label, math.prod(shape) * dtype.itemsize, prepare)


def cases(quick: bool, device: str) -> Iterator[Case]:
    for series, (width, contest) in SERIES.items():
        for size in SIZES:
            prepare = partial(contest, size)
            yield Case(series, f"{size:,} elements", size * width, prepare, size == 1_000_000)
    for op in ("sum", "mean", "count_nonzero", "nonzero", "where"):
        yield from (random_case(op, seed) for seed in range(RANDOM_CALLS))
