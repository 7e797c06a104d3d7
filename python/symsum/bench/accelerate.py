"""Lines of ordinary torch code under the switch, at every size."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from . import random_calls
from .harness import Case, Contest
from .switched import BACKWARD, BOTH, contest, sparse

#: The last is 64 MiB of float32.
SIZES = (100, 1000, 4000, 16_000, 64_000, 250_000, 1_000_000, 2**24)
#: Calls of each kind in the random series.
RANDOM_CALLS = 8

Shape = Callable[[int], tuple[int, ...]]


def _square(size: int) -> tuple[int, ...]:
    return math.isqrt(size), size // math.isqrt(size)


def _rows(width: int) -> Shape:
    return lambda size: (max(size // width, 1), width)


def _images(batch: int, channels: int) -> Shape:
    return lambda size: (batch, channels, *[max(math.isqrt(size // (batch * channels)), 2)] * 2)


def _random(
    shape: Shape = _square, dtype: torch.dtype = torch.float32, density: float = 0.5
) -> Callable[[int], Tensor]:
    return lambda size: sparse(shape(size), dtype, density)


def _mask(shape: Shape = _square, density: float = 0.5) -> Callable[[int], Tensor]:
    return _random(shape, torch.bool, density)


def _alternating(size: int) -> Tensor:
    """Exactly half set, at random."""
    shape = _square(size)
    return (torch.randperm(math.prod(shape)) % 2 > 0).view(shape)


def _nhwc(shape: Shape) -> Callable[[int], Tensor]:
    return lambda size: torch.randn(shape(size)).contiguous(memory_format=torch.channels_last)


#: What the names in the code stand for, given a number of elements. Most are half zeros.
OPERANDS: dict[str, Callable[[int], Tensor]] = {
    **dict.fromkeys(["x", "a", "b"], _random()),
    "sparse": _random(density=0.01),
    "bfloats": _random(dtype=torch.bfloat16),
    **dict.fromkeys(["longs", "longs2"], _random(dtype=torch.int64, density=0.99)),
    **dict.fromkeys(["bytes", "bytes2"], _random(dtype=torch.uint8)),
    "row": _random(lambda size: _square(size)[1:]),
    "column": _random(lambda size: (_square(size)[0], 1)),
    "values": _random(lambda size: (math.prod(_square(size)) // 2,)),
    **{f"rows_of_{width}": _random(_rows(width)) for width in (2, 3, 4, 5, 10)},
    "nhwc6": lambda size: _nhwc(_images(4, 6))(size).permute(0, 2, 3, 1),
    "dense": _random(density=1),
    "points": _random(_rows(3), density=1),
    "logits": lambda size: torch.randn(_images(2, 21)(size)),
    "images": lambda size: torch.randn(_images(4, 3)(size)),
    "nchw": lambda size: torch.randn(_images(16, 64)(size)),
    "nhwc": _nhwc(_images(16, 64)),
    **dict.fromkeys(["mean", "variance", "weight", "bias"], lambda _: torch.ones(64)),
    "mask": _alternating,
    "rare": _mask(density=0.01),
    "clear": _mask(density=0),
    "full": _mask(density=1),
    "runs": lambda size: torch.ones(_square(size), dtype=torch.bool).triu(),
    "row_mask": _mask(lambda size: _square(size)[1:]),
    "column_mask": _mask(lambda size: (_square(size)[0], 1)),
    "keep": _mask(lambda size: _rows(3)(size)[:1]),
    "numbers": lambda size: torch.randint(max(size // 3, 1), (size // 3,)),
    "masks_of_3": _mask(_rows(3)),
}

SUMS = [
    "x.nonzero()",
    "sparse.nonzero()",
    "torch.where(mask, a, b)",
    "x.count_nonzero()",
    "x.count_nonzero(1)",
    *(f"rows_of_{width}.{name}(1)" for name in ("sum", "mean") for width in (2, 3, 4, 5)),
    "rows_of_3.sum(0)",
    "nhwc6.sum((0, 2))",
    *("x.sum()", "x.sum(0)", "x.mean(1)", "bfloats.mean(1)"),
]
MASKS = [
    *(f"x {sign} 1.5" for sign in ("==", "!=", "<", "<=", ">", ">=")),
    *("a == b", "a < b", "a < row", "column < row", "bfloats > 0"),
    *("longs == 0", "longs < longs2", "bytes > 0", "bytes < bytes2"),
    *("x.isnan()", "x.isinf()", "x.isfinite()", "column_mask & row_mask", "mask & rare"),
    *("clear.any()", "full.all()", "clear.any(0)", "clear.any(1)", "masks_of_3.all(1)"),
    *("mask.sum()", "mask.sum(0)", "mask.sum(1)"),
    *("x.bool()", "mask.float()", "mask.long()", "x * mask"),
    *("x[mask]", "x[rare]", "x[runs]", "x.masked_select(mask)", "x.masked_select(rare)"),
    *(
        "rows_of_3[keep]",
        "a[:, row_mask]",
        "x.t()[mask.t()]",
        "points[numbers]",
        "x.view(-1)[numbers]",
    ),
    *("x.masked_fill(mask, 0)", "x.masked_fill_(mask, 0)", "x[mask] = 0"),
    *("x.masked_fill(row_mask, 0)", "x.masked_fill_(row_mask, 0)", "x.masked_fill_(runs, 0)"),
    *("x[mask] = values", "torch.where(mask, x, 0.0)", "torch.where(longs == 0)"),
    *(BACKWARD + code for code in ("x[mask]", "x.masked_select(mask)", "rows_of_3[keep]")),
    *(BACKWARD + code for code in ("x.masked_fill(mask, 0)", "torch.where(mask, x, 0.0)")),
]
_NORMALISE = "F.batch_norm({}, mean, variance, weight, bias, training={})"
STATISTICS = [
    *("dense.argmax()", "dense.argmax(0)", "dense.argmax(1)", "dense.argmin(1)"),
    *("rows_of_10.argmax(1)", "logits.argmax(1)", "dense.max(0)", "dense.max(1)", "logits.min(1)"),
    *("points.amax(0)", "points.amin(1)", "points.aminmax(dim=0)", "points.aminmax(dim=1)"),
    *(
        "dense.amax(1)",
        "dense.var()",
        "dense.var(0)",
        "dense.std(1)",
        "points.var(0)",
        "points.var(1)",
    ),
    *("torch.var_mean(nchw, (0, 2, 3))", "torch.std_mean(dense)"),
    *("points.norm(dim=1)", "points.norm(1, dim=1)", "dense.norm(dim=0)", "dense.norm(1, dim=0)"),
    *(
        "dense.norm(torch.inf)",
        "points - points[0]",
        "F.normalize(points)",
        "F.normalize(dense, dim=0)",
    ),
    *("F.max_pool2d(images, 3, 1, 1)", "F.max_pool2d(images, 2)", "F.max_pool2d(nchw, 3, 2, 1)"),
    *("F.max_pool2d(nhwc, 3, 2, 1)", BACKWARD + "F.max_pool2d(nchw, 3, 2, 1)"),
    BACKWARD + "F.max_pool2d(nhwc, 3, 2, 1)",
    *(BOTH + _NORMALISE.format(x, mode) for mode in (True, False) for x in ("nchw", "nhwc")),
    *(_NORMALISE.format(x, False) for x in ("nchw", "nhwc")),
    *("x.t().contiguous()", "points.t().contiguous()", "nhwc.contiguous()"),
    "nchw.contiguous(memory_format=torch.channels_last)",
]


def _prepare(code: str, size: int) -> Contest:
    return contest(code, lambda name: OPERANDS[name](size) if name in OPERANDS else None)


def cases(quick: bool, device: str) -> Iterator[Case]:
    for family, lines in {"sums": SUMS, "masks": MASKS, "statistics": STATISTICS}.items():
        for size in SIZES:
            for code in lines:
                series, prepare = f"{family}, {size:,} elements", partial(_prepare, code, size)
                yield Case(series, code, 4 * size, prepare, size == 1_000_000)
    for code in random_calls.CODES:
        yield from (random_calls.case(code, seed) for seed in range(RANDOM_CALLS))
