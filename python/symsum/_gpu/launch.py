"""Fits the kernel to a tensor, and launches it."""

import math
import struct
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import kernel, rules

#: Bytes in the widest load.
VECTOR = 16
#: Bytes of each run that a program reads: two such loads for each of 128 threads.
PROGRAM = 2 * 128 * VECTOR


class Spec(NamedTuple):
    """An activation with its arguments, as the shared operators take it."""

    rule: int
    dim: int
    a: float = 0.0
    b: float = 0.0

    def channels(self, x: Tensor) -> int:
        return x.size(self.dim) if x.dim() else 1


def _bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


def _matching(x: Tensor, out: Tensor) -> Tensor:
    """`x` with the strides of `out`; a copy only if it has others."""
    axes = zip(x.shape, x.stride(), out.stride(), strict=True)
    alike = all(size == 1 or own == wanted for size, own, wanted in axes)
    return x if alike else torch.empty_like(out).copy_(x)


def launch(
    spec: Spec, step: tl.constexpr, out: Tensor, *inputs: Tensor, mask: Tensor | None = None
) -> Tensor:
    """Fills the dense `out`, which may be the input if the channel count is even."""
    if out.numel() == 0:
        return out
    channels = spec.channels(out)
    inner = out.stride(spec.dim) if channels > 1 else 1
    lanes = VECTOR // out.itemsize
    adjacent = spec.rule == rules.MAXMIN.value and spec.a
    if adjacent and inner == 1:
        form, row, shift = kernel.INTERLEAVED, 2, 1
        width = math.gcd(channels // 2, lanes // 2)
    else:
        channels = 2 if adjacent else channels
        form = kernel.CYCLE if channels % 2 else kernel.HALVES
        row, shift = channels * inner, channels // 2 * inner
        width = math.gcd(row, shift, lanes)
        if step is kernel.BACKWARD or step is kernel.VJP:
            shift = row - shift

    groups = out.numel() // (1 if form is kernel.CYCLE else 2) // width
    per_program = PROGRAM // out.itemsize // width
    source, saved, *_ = *(_matching(x, out) for x in inputs), out, out
    # 64-bit division is slow on a GPU, so only a tensor that needs it gets it. The last program
    # computes indices past the end, hence the margin.
    index = tl.int64 if out.numel() >= 2**31 - 4 * PROGRAM else tl.int32
    with torch.cuda.device_of(out):
        kernel.activation[(triton.cdiv(groups, per_program),)](
            *(source, saved, out, out if mask is None else mask),
            *(groups, row // width, shift // width, _bits(spec.a), _bits(spec.b)),
            *(spec.rule, step.value, form.value, width, per_program, index),
        )
    return out
