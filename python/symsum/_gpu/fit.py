"""Fits the kernel to a tensor. Triton is not needed until the kernel is run."""

import math
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from torch import Tensor

from .._ops import ACTIVATIONS, ops

#: Bytes in the widest load.
VECTOR = 16
#: Bytes of each run that a program reads: two such loads for each of 128 threads.
PROGRAM = 2 * 128 * VECTOR


class Pass(IntEnum):
    FORWARD = 0
    RECORD = 1
    BACKWARD = 2
    UNPACK = 3
    VJP = 4
    JVP = 5


class Form(IntEnum):
    """Partners half a row apart; side by side; or in a cycle."""

    HALVES = 0
    INTERLEAVED = 1
    CYCLE = 2


class Spec(NamedTuple):
    """An activation with its arguments, as the shared operators take it."""

    rule: int
    dim: int
    a: float = 0.0
    b: float = 0.0

    @property
    def op(self) -> Any:
        return next(op for op, rule in ACTIVATIONS.items() if rule == self.rule)

    def channels(self, x: Tensor) -> int:
        return x.size(self.dim) if x.dim() else 1


class Fit(NamedTuple):
    """The kernel's arguments after its tensors. Those from `rule` on are compiled in."""

    groups: int
    row: int
    shift: int
    a_bits: int
    b_bits: int
    rule: int
    step: int
    form: int
    width: int
    per_program: int
    index_bits: int

    @property
    def grid(self) -> tuple[int, int, int]:
        return -(-self.groups // self.per_program), 1, 1

    def run(self, tensors: Sequence[Tensor]) -> Any:
        """Triton finds or compiles the kernel, launches it and, unless interpreting, returns it."""
        from .kernel import activation

        return activation[self.grid](*tensors, *self, enable_fp_fusion=True)


def _bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


def fit(spec: Spec, step: Pass, out: Tensor) -> Fit:
    """For a dense `out` that is not empty."""
    channels = spec.channels(out)
    inner = out.stride(spec.dim) if channels > 1 else 1
    lanes = VECTOR // out.itemsize
    adjacent = spec.rule == ACTIVATIONS[ops.maxmin] and spec.a
    if adjacent and inner == 1:
        form, row, shift = Form.INTERLEAVED, 2, 1
        width = math.gcd(channels // 2, lanes // 2)
    else:
        channels = 2 if adjacent else channels
        form = Form.CYCLE if channels % 2 else Form.HALVES
        row, shift = channels * inner, channels // 2 * inner
        width = math.gcd(row, shift, lanes)
        if step in (Pass.BACKWARD, Pass.VJP):
            shift = row - shift

    groups = out.numel() // (1 if form is Form.CYCLE else 2) // width
    per_program = PROGRAM // out.itemsize // width
    # 64-bit division is slow on a GPU, so only a tensor that needs it gets it. The last program
    # computes indices past the end, hence the margin.
    index_bits = 64 if out.numel() >= 2**31 - 4 * PROGRAM else 32
    return Fit(
        *(groups, row // width, shift // width, _bits(spec.a), _bits(spec.b)),
        *(spec.rule, step.value, form.value, width, per_program, index_bits),
    )
