"""The tensors that the switch's sample calls name."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .switched import Make, sparse

Shape = Callable[[int], tuple[int, ...]]


def _square(size: int) -> tuple[int, ...]:
    return math.isqrt(size), size // math.isqrt(size)


def _rows(width: int) -> Shape:
    return lambda size: (max(size // width, 1), width)


def _images(batch: int, channels: int, least: int = 2) -> Shape:
    return lambda size: (batch, channels, *[max(math.isqrt(size // (batch * channels)), least)] * 2)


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


def _shuffled(shape: Shape) -> Callable[[int], Tensor]:
    """Floats of both signs with no ties, on whose order all sorts agree."""
    return lambda size: (torch.randperm(math.prod(shape(size))) - size // 2).view(shape(size)) / 64


def _normal(shape: Shape, dtype: torch.dtype = torch.float32) -> Callable[[int], Tensor]:
    return lambda size: torch.randn(shape(size)).to(dtype)


def _whole(width: int, fewer: int) -> Callable[[int], Tensor]:
    """Rows of whole numbers, whose sum is the same in any order."""
    return lambda size: torch.randint(-9, 10, _rows(width)(size // fewer)).float()


def _fixed(*sizes: int) -> Shape:
    return lambda _: sizes


def _vector(size: int) -> tuple[int, ...]:
    return (size,)


def _cube(size: int) -> tuple[int, ...]:
    return (max(round(size ** (1 / 3)), 2),) * 3


def _few(rows: int) -> Shape:
    return lambda size: (rows, math.isqrt(size))


def _int8(shape: Shape) -> Callable[[int], Tensor]:
    return lambda size: torch.randint(-128, 128, shape(size), dtype=torch.int8)


def _features(fewer: int) -> Shape:
    return lambda size: _images(2, 32, least=4)(size // fewer)


def _heads(size: int) -> tuple[int, ...]:
    """A batch of 4 heads of 64 tokens."""
    return max(size // 2**17, 1), 4, 64, 64


def _targets(width: int) -> Callable[[int], Tensor]:
    """For each row of that width, one of a tenth as many. Low numbers are the most common."""
    return lambda size: (torch.rand(max(size // width, 1)) ** 2 * (size // width // 10)).long()


def _turned_grid(size: int) -> Tensor:
    turn = torch.tensor([[[0.95, 0.2, 0, 0], [-0.2, 0.95, 0.1, 0], [0, -0.1, 1, 0.05]]])
    return torch.nn.functional.affine_grid(turn, [1, 1, *_cube(size)], align_corners=False)


#: What the names in the code stand for, given a number of elements. Most are half zeros.
OPERANDS: dict[str, Callable[[int], Tensor]] = {
    **dict.fromkeys(["x", "a", "b"], _random()),
    "turned": _random(lambda size: _square(size)[::-1]),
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
    # The largest blur must fit.
    "images": lambda size: torch.randn(_images(4, 3, least=11)(size)),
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
    "axes": lambda size: torch.randint(3, (size // 3,)),
    "masks_of_3": _mask(_rows(3)),
    # Products and filters.
    **{
        prefix + name: _normal(shape, dtype)
        for prefix, dtype in [("", torch.float32), ("half_", torch.half), ("bf_", torch.bfloat16)]
        for name, shape in {
            "weights": lambda size: (math.isqrt(size),) * 2,
            **{f"tokens_{rows}": _few(rows) for rows in (1, 2, 4, 8, 16, 32)},
        }.items()
    },
    "rotation": _normal(_fixed(3, 3)),
    "poses": _normal(lambda size: (max(size // 16, 1), 4, 4)),
    "grey": _normal(_images(4, 1)),
    "signal": _normal(lambda size: (1, 1, size)),
    "volume": _normal(lambda size: (1, 1, *_cube(size))),
    "sobel": _normal(_fixed(2, 1, 3, 3)),
    "taps": _normal(_fixed(1, 1, 9)),
    **{f"blur_{side}": _normal(_fixed(3, 1, side, side)) for side in (3, 5, 11)},
    # A network's layers. Maps and heads have a fraction of the elements, since each is used often.
    "tall": _normal(_rows(20)),
    "mixing": _normal(_fixed(20, 20)),
    "int8_tokens": _int8(_few(32)),
    "int8_weights": _int8(lambda size: (math.isqrt(size),) * 2),
    "features": _normal(_features(8)),
    "features_last": _nhwc(_features(8)),
    "half_features": _normal(_features(64), torch.half),
    "sound": _normal(lambda size: (1, 32, max(size // 256, 16))),
    **{f"kernel_{side}": _normal(_fixed(32, 32, side, side)) for side in (1, 2, 3)},
    "half_kernel": _normal(_fixed(32, 32, 3, 3), torch.half),
    "depthwise": _normal(_fixed(32, 1, 3, 3)),
    "shift": _normal(_fixed(32)),
    **dict.fromkeys("qkv", _normal(_heads)),
    **dict.fromkeys(["half_q", "half_k", "half_v"], _normal(_heads, torch.half)),
    "visible": _mask(_fixed(64, 64), density=0.9),
    # Larger ones would miss the short path.
    **dict.fromkeys(["small", "small2"], _normal(lambda size: _square(min(size, 16_000)))),
    # Ordering.
    "scores": _shuffled(_vector),
    "vocabulary": _shuffled(lambda size: _rows(min(size, 50_000))(size)),
    "rows_of_1000": _shuffled(lambda size: _rows(min(size, 1000))(size)),
    "labels": lambda size: torch.randint(100, (size,)),
    "ids": lambda size: torch.randint(size, (size,)),
    "cells": lambda size: torch.randint(-30, 30, _rows(3)(min(size, 250_000))),
    # Scatters, maths and resampling.
    **{f"messages_{width}": _whole(width, 1) for width in (1, 3, 8, 64)},
    **{f"to_{width}": _targets(width) for width in (1, 3, 8, 64)},
    **{f"nodes_{width}": _whole(width, 10) for width in (1, 3, 8, 64)},
    "normal": _normal(_square),
    "grid": _turned_grid,
    # Smaller ones are torch's to resize.
    "maps": _normal(_images(2, 16, least=33)),
}


def of_size(size: int) -> Make:
    """Makes each name's tensor with about `size` elements."""
    return lambda name: OPERANDS[name](size) if name in OPERANDS else None
