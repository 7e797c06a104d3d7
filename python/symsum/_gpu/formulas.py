"""Each pass of the kernel in ATen ops: what it is checked against, and what stands in for it.

These write and read the kernel's own mask, so that either may follow the other. None of them
copies from the host or waits for the device, so they can be captured in a CUDA graph.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._ops import formula, ops
from .fit import Form, Pass, Spec, fit

#: Where the four pieces in a byte of the mask start.
_PLACES = range(0, 8, 2)


def _forward(spec: Spec, x: Tensor) -> Tensor:
    given = (
        ("adjacent" if spec.a else "halves", bool(spec.b)) if spec.op is ops.maxmin else spec[2:]
    )
    count = len(spec.op.default._schema.arguments) - 2
    y: Tensor = formula(spec.op)(x, spec.dim, *given[:count])
    return y


def _in_mask_order(spec: Spec, x: Tensor) -> Tensor:
    """A view of the dense `x`. With an even channel count, its last dim is a pair of partners."""
    layout, memory = fit(spec, Pass.RECORD, x), x.as_strided((x.numel(),), (1,))
    if layout.form == Form.HALVES:
        return memory.view(-1, 2, layout.shift * layout.width).transpose(1, 2)
    return memory.view(-1, 2) if layout.form == Form.INTERLEAVED else memory


def _pieces(spec: Spec, x: Tensor) -> Tensor:
    """As `rules.piece`, of `x` in the mask's order."""
    if spec.op is ops.maxmin:
        high, low = (x[..., :1], x[..., 1:]) if spec.b else (x[..., 1:], x[..., :1])
        return (~(low <= high) & ~high.isnan()).byte().expand_as(x)
    lower, upper = {
        ops.symsum: lambda: (x <= 0, x >= 0),
        ops.softshrink_hardtanh: lambda: (x.abs() < 1, x.abs() > 1),
    }[spec.op]()
    return lower.byte() + 2 * upper.byte()


def _fill_with_examples(spec: Spec, x: Tensor, pieces: Tensor) -> None:
    """As `rules.example`, with both tensors in the mask's order."""
    if spec.op is ops.maxmin:
        x.copy_(pieces == 1)
        x[..., 0 if spec.b else 1].zero_()
        return
    examples = {ops.symsum: (math.nan, -1, 1, 0), ops.softshrink_hardtanh: (1, 0, 2, 1)}
    for piece, example in enumerate(examples[spec.op]):
        x.masked_fill_(pieces == piece, example)


def _record(spec: Spec, x: Tensor, mask: Tensor) -> None:
    pieces = _pieces(spec, _in_mask_order(spec, x)).flatten()
    mask.zero_()
    for i, place in enumerate(_PLACES):
        fourth = pieces[i::4]
        mask[: len(fourth)].bitwise_or_(fourth << place)


def unpack(spec: Spec, x: Tensor, mask: Tensor) -> Tensor:
    """Fills the dense `x` with some input that has this mask."""
    ordered = _in_mask_order(spec, x)
    pieces = torch.stack([mask >> place & 3 for place in _PLACES], 1).flatten()
    _fill_with_examples(spec, ordered, pieces[: x.numel()].view(ordered.shape))
    return x


def run(spec: Spec, step: Pass, tensors: Sequence[Tensor]) -> None:
    """Does what the kernel does with the same tensors. `out` may be `source`."""
    source, saved, out, mask = tensors
    if step is Pass.UNPACK:
        unpack(spec, out, mask)
    elif step in (Pass.FORWARD, Pass.RECORD):
        if step is Pass.RECORD:
            _record(spec, source, mask)
        out.copy_(_forward(spec, source))
    else:
        x = unpack(spec, out, mask) if step is Pass.BACKWARD else saved
        product = ops._activation_jvp if step is Pass.JVP else ops._activation_vjp
        out.copy_(formula(product)(*spec, source, x))
