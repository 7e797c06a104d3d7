"""Fits the kernel to a tensor, and launches it."""

import math
import struct
from collections.abc import Callable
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


def _fit(spec: Spec, step: tl.constexpr, out: Tensor) -> tuple[int, tuple[object, ...]]:
    """The number of programs, and the kernel's arguments after its tensors."""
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
    # 64-bit division is slow on a GPU, so only a tensor that needs it gets it. The last program
    # computes indices past the end, hence the margin.
    index = tl.int64 if out.numel() >= 2**31 - 4 * PROGRAM else tl.int32
    return triton.cdiv(groups, per_program), (
        *(groups, row // width, shift // width, _bits(spec.a), _bits(spec.b)),
        *(spec.rule, step.value, form.value, width, per_program, index),
    )


def _lies_like(x: Tensor, out: Tensor) -> bool:
    axes = zip(x.shape, x.stride(), out.stride(), strict=True)
    return all(size == 1 or own == wanted for size, own, wanted in axes)


class Launch:
    """One pass, on tensors that are laid out like these.

    Each call must have the device of the first, and the same alignment of each tensor.
    """

    def __init__(self, spec: Spec, step: tl.constexpr, out: Tensor, *inputs: Tensor) -> None:
        self._programs, self._arguments = _fit(spec, step, out) if out.numel() else (0, ())
        self._to_copy = [i for i, x in enumerate(inputs) if not _lies_like(x, out)]
        self._compiled: Callable[..., None] | None = None

    def __call__(self, out: Tensor, *inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        """Fills the dense `out`, which may be the input if the channel count is even."""
        tensors = [out, out, out, out if mask is None else mask]
        tensors[: len(inputs)] = inputs
        for i in self._to_copy:
            tensors[i] = torch.empty_like(out).copy_(inputs[i])
        if self._compiled and self._device == self._current_device():
            self._compiled(*tensors, *self._arguments, stream=self._stream(self._device))
        elif self._programs:
            with torch.cuda.device_of(out):
                self._through_triton(tensors)
        return out

    def _through_triton(self, tensors: list[Tensor]) -> None:
        """Triton finds or compiles the kernel for these arguments, and hands it back."""
        grid = (self._programs, 1, 1)
        # Its interpreter has nothing to hand back.
        if compiled := kernel.activation[grid](*tensors, *self._arguments, enable_fp_fusion=True):
            driver = triton.runtime.driver.active
            self._current_device, self._stream = (
                driver.get_current_device,
                driver.get_current_stream,
            )
            self._device = self._current_device()
            self._compiled = compiled[grid]
