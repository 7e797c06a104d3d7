"""A network's convolutions, in NCHW and with a bias."""

from collections.abc import Iterator

import torch

from ..harness import Case
from ..switched import BACKWARD
from .contests import Shape, case


def _layer(
    series: str,
    x: Shape,
    outputs: int,
    size: int,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    passes: str = "",
    dtype: torch.dtype = torch.float32,
    quick: bool = False,
) -> Case:
    rank, others = len(x) - 2, {"stride": stride, "dilation": dilation, "groups": groups}
    settings = "".join(f", {name}={value}" for name, value in others.items() if value > 1)
    code = f"{passes}F.conv{rank}d(x, w, b, padding={size // 2 * dilation}{settings})"
    shapes = {"x": x, "w": (outputs, x[1] // groups, *[size] * rank), "b": (outputs,)}
    return case(series, code, shapes, dtype, quick=quick)


def cases() -> Iterator[Case]:
    x: Shape
    for x in [(1, 64, 56, 56), (1, 128, 28, 28), (32, 32, 16, 16), (4, 256, 14, 14)]:
        yield _layer("3 × 3 convolution, from 700 pixels", x, x[1], 3, quick=x[1] == 64)
    for x in [(1, 256, 14, 14), (1, 512, 7, 7)]:
        yield _layer("3 × 3 convolution on fewer pixels", x, x[1], 3)
    for x in [(32, 32, 16, 16), (4, 64, 32, 32), (8, 128, 8, 8)]:
        yield _layer("3 × 3 convolution, backward", x, x[1], 3, passes=BACKWARD)
    for x, outputs in [((1, 64, 56, 56), 256), ((1, 1024, 14, 14), 256), ((32, 64, 32, 32), 16)]:
        yield _layer("1 × 1 convolution", x, outputs, 1)
    for x, size, stride, passes in [
        ((1, 144, 56, 56), 3, 1, ""),
        ((1, 240, 28, 28), 5, 2, ""),
        ((1, 384, 14, 14), 7, 1, ""),
        ((8, 96, 28, 28), 3, 1, BACKWARD),
        ((4, 192, 14, 14), 7, 1, BACKWARD),
    ]:
        yield _layer("depthwise convolution", x, x[1], size, stride, 1, x[1], passes)
    for x, size, dilation in [((1, 32, 16_000), 7, 3), ((1, 64, 4000), 3, 5)]:
        yield _layer("1-D convolution, dilated", x, x[1], size, dilation=dilation)
    for x, outputs, stride in [((1, 129, 4), 128, 1), ((1, 64, 16), 64, 2)]:
        yield _layer("1-D convolution, tiny", x, outputs, 3, stride, quick=stride == 1)
    for x, size in [((1, 32, 28, 28), 3), ((1, 128, 28, 28), 1)]:
        yield _layer("convolution in bfloat16", x, 64, size, dtype=torch.bfloat16)
