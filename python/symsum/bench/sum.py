"""`sum` against torch, NumPy and onnxruntime."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import symsum

from .floors import read_and_write
from .harness import Case, Contest, Run
from .peers import installed, onnx_session

WIDTHS = (8, 16, 32, 64, 100, 128, 200, 256, 400, 512, 1024)
#: The pattern of kept and reduced runs, the shape before its last size, and the axes.
PATTERNS = [
    ("KR", (8, 24, 48), (3,)),
    ("RK", (8, 24, 48), (0,)),
    ("KRK", (8, 24, 48), (1, 2)),
    ("KRK", (8, 1152), (1,)),
    ("KRK", (2, 8, 12, 24, 2), (2, 3)),
    ("RKRK", (8, 24, 48), (0, 2)),
]
#: Batch, heads, tokens and features, which are stored in every order.
HEADS = (8, 12, 128, 64)


def _onnxruntime(x: Tensor, axes: tuple[int, ...]) -> Run:
    session = onnx_session(f"""
        reduce (float{list(x.shape)} x) => (float[] y) <int64[{len(axes)}] axes = {set(axes)}>
        {{ y = ReduceSum <keepdims = 0> (x, axes) }}""")
    return partial(session.run, None, {"x": x.numpy()})


def _contest(x: Tensor, axes: int | tuple[int, ...], **others: Run) -> Contest:
    peers: dict[str, Run] = {"torch": partial(torch.sum, x, axes)}
    if x.dtype == torch.float32 and installed("numpy"):
        peers["numpy"] = partial(x.numpy().sum, axes)
    floors, tolerance = partial(read_and_write, [x]), 1e-4 if x.dtype == torch.float32 else 1e-2
    return Contest(partial(symsum.sum, x, axes), peers | others, {}, floors, tolerance)


def _dense(
    shape: tuple[int, ...], axes: tuple[int, ...], dtype: torch.dtype, last: bool
) -> Contest:
    x = torch.rand(shape, dtype=dtype)
    if last:
        x = x.contiguous(memory_format=torch.channels_last)
    if dtype == torch.float32 and installed("numpy") and installed("onnx", "onnxruntime"):
        # It takes only row-major arrays, so it is given the same memory described as one.
        peer = _onnxruntime(x.permute(0, 2, 3, 1), (0, 1, 2)) if last else _onnxruntime(x, axes)
        return _contest(x, axes, onnxruntime=peer)
    return _contest(x, axes)


def _permuted(order: tuple[int, ...], axis: int) -> Contest:
    return _contest(torch.empty_permuted(HEADS, order).uniform_(), axis)


def cases(quick: bool, device: str) -> Iterator[Case]:
    def case(
        series: str,
        shape: tuple[int, ...],
        axes: tuple[int, ...],
        dtype: torch.dtype = torch.float32,
        last: bool = False,
    ) -> Case:
        label = f"{'channels-last ' * last}{shape} over {axes}"
        prepare = partial(_dense, shape, axes, dtype, last)
        return Case(
            series,
            label,
            math.prod(shape) * dtype.itemsize,
            prepare,
            shape[-1] in (3, 8, 28, 100, 1024),
        )

    for pattern, leading, axes in PATTERNS:
        for width in WIDTHS:
            yield case(f"{pattern} rank {len(leading) + 1}", (*leading, width), axes)
    for width in (2, 3, 5):
        yield case("short rows", (2**20, width), (1,))
    for last in (False, True):
        yield case("per channel", (64, 64, 28, 28), (0, 2, 3), last=last)
    for _, leading, axes in PATTERNS[:3]:
        yield case("bfloat16", (*leading, 256), axes, torch.bfloat16)
    for order, axis in itertools.product(itertools.permutations(range(4)), (0, 3)):
        label = f"{HEADS} stored as {order} over {axis}"
        prepare = partial(_permuted, order, axis)
        yield Case("permuted", label, 4 * math.prod(HEADS), prepare, order == (0, 2, 1, 3))
