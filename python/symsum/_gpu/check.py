"""Tries each variant of the kernel against the formula, before it meets a caller's tensors."""

import math
import re
import threading
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._ops import ops
from . import formulas
from .fit import PROGRAM, VECTOR, Fit, Form, Pass, Spec, fit

#: Where the rules change piece, and what is not finite. Drawn often enough to make ties.
_EDGES = (0.0, -0.0, 1.0, -1.0, 2.0, -2.0, math.inf, -math.inf, math.nan)
#: What memory holds before the kernel writes to it. No result is as large.
_UNWRITTEN = 85
#: Python, torch, CUDA and Triton report a lack of memory in exceptions of many types.
_NO_MEMORY = re.compile("MemoryError|out of memory|allocate memory|bad_alloc")


class Variant(NamedTuple):
    """All that Triton compiles into a kernel."""

    rule: int
    step: Pass
    form: Form
    width: int
    index_bits: int
    dtype: torch.dtype
    device: torch.device
    #: For each of the kernel's tensors, whether its address is a multiple of 16.
    aligned: tuple[bool, ...]

    @classmethod
    def of(cls, call: Fit, tensors: Sequence[Tensor]) -> "Variant":
        return cls(
            *(call.rule, Pass(call.step), Form(call.form), call.width, call.index_bits),
            *(tensors[0].dtype, tensors[0].device),
            tuple(x.data_ptr() % VECTOR == 0 for x in tensors),
        )


#: For each variant that has been tried, why it failed, or None.
_faults: dict[Variant, str | None] = {}
_lock = threading.RLock()


def _specs(variant: Variant) -> list[Spec]:
    """Arguments that between them take each branch of the rule."""
    spec = Spec(variant.rule, dim=1)
    if spec.op is ops.maxmin:
        return [spec._replace(a=variant.form is Form.INTERLEAVED, b=b) for b in (True, False)]
    return [spec._replace(a=0.75, b=1.5)]


def _shape(variant: Variant) -> tuple[int, ...]:
    """It has the variant's form and width, and fills one program and a part of another."""
    run = 3 * variant.width
    sample = {Form.HALVES: (2, run), Form.INTERLEAVED: (2 * run,), Form.CYCLE: (5, run)}
    items = 5 * run if variant.form is Form.CYCLE else run
    return (PROGRAM // variant.dtype.itemsize // items + 2) | 1, *sample[variant.form]


def _operands(spec: Spec, variant: Variant) -> list[Tensor]:
    """The kernel's four tensors, on the CPU."""
    shape, generator = _shape(variant), torch.Generator().manual_seed(0)
    x, vector = torch.randn(2, *shape, generator=generator, dtype=torch.float64)
    edges = torch.tensor(_EDGES, dtype=torch.float64)
    picks = torch.randint(2 * len(edges), shape, generator=generator)
    x = torch.where(picks < len(edges), edges[picks % len(edges)], 2 * x).to(variant.dtype)
    vector, out = vector.to(variant.dtype), torch.full_like(x, _UNWRITTEN)
    if variant.step in (Pass.FORWARD, Pass.VJP, Pass.JVP):
        return [x if variant.step is Pass.FORWARD else vector, x, out, out.clone()]
    mask = torch.full((-(-x.numel() // 4),), _UNWRITTEN, dtype=torch.uint8)
    if variant.step is Pass.RECORD:
        return [x, x, out, mask]
    formulas.run(spec, Pass.RECORD, [x, x, out.clone(), mask])
    return [vector, x, out, mask]


def _within_margins(x: Tensor, aligned: bool) -> tuple[Tensor, slice]:
    """A buffer that holds `x`, and where. A program that overruns `x` stays inside the buffer."""
    margin = 2 * PROGRAM // x.itemsize
    start = margin if aligned else margin + 1
    buffer = torch.nn.functional.pad(x.flatten(), (start, margin), value=_UNWRITTEN)
    return buffer, slice(start, -margin)


def _agrees(spec: Spec, variant: Variant) -> bool:
    operands = _operands(spec, variant)
    expected, places = zip(*map(_within_margins, operands, variant.aligned), strict=True)
    found = [buffer.to(variant.device, copy=True) for buffer in expected]

    def views(buffers: Sequence[Tensor]) -> list[Tensor]:
        return [b[at].view_as(x) for b, at, x in zip(buffers, places, operands, strict=True)]

    call = fit(spec, variant.step, operands[2])._replace(index_bits=variant.index_bits)
    call.run(views(found))
    formulas.run(spec, variant.step, views(expected))
    found = [buffer.cpu() for buffer in found]
    if variant.step is Pass.RECORD:
        # The spare bits of a mask's last byte mean nothing.
        for *_, mask in (views(found), views(expected)):
            mask[-1] &= 255 >> (-operands[2].numel() % 4 * 2)

    # The result may round the other way, and `soft_symsum` subtracts terms of up to about 10.
    rtol = 2 * torch.finfo(variant.dtype).eps
    atol = 128 * torch.finfo(torch.promote_types(variant.dtype, torch.float32)).eps
    return all(
        torch.allclose(ours.double(), theirs.double(), rtol, atol, equal_nan=True)
        if ours.is_floating_point()
        else torch.equal(ours, theirs)
        for ours, theirs in zip(found, expected, strict=True)
    )


def _fault(variant: Variant) -> str | None:
    try:
        agrees = all(_agrees(spec, variant) for spec in _specs(variant))
    except Exception as error:
        # Triton's errors quote the calling line, and leave the reason to their cause.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = f"{type(cause).__name__}: {cause}"
        if _NO_MEMORY.search(reason):
            raise
        return f"could not be compiled or run ({reason})"
    return None if agrees else "gave results that differ from the formula's"


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def verdict(variant: Variant) -> bool | None:
    """Whether the variant may run on its device, which must be the current one.

    None if it is untried and a graph is being captured, when no result could be read.
    """
    with _lock:
        if variant not in _faults:
            if _is_capturing(variant.device):
                return None
            warned = any(_faults.values())
            fault = _faults[variant] = _fault(variant)
            if fault and not warned:
                warnings.warn(
                    f"symsum: the Triton kernel for {Spec(variant.rule, 1).op.__name__} "
                    f"({variant.step.name.lower()} pass, {variant.dtype}, {variant.device}) "
                    f"{fault}. Slower ATen ops stand in for it, and for any other that fails.",
                    RuntimeWarning,
                    stacklevel=1,
                )
        return _faults[variant] is None
