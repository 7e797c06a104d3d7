"""The one Triton kernel that runs every pass of every activation, on dense tensors.

In memory order a tensor is rows, and rolling the channels rolls each row. An *item* is a pair of
partners, or with an odd channel count one element. Items go in groups of `WIDTH` neighbours, which
is what lets the compiler use wide loads and stores. The mask holds each item's pieces in turn.
"""

import triton
import triton.language as tl

from . import rules
from .fit import Form, Pass

FORWARD, RECORD, BACKWARD, UNPACK, VJP, JVP = (tl.constexpr(each.value) for each in Pass)
HALVES, INTERLEAVED, CYCLE = (tl.constexpr(each.value) for each in Form)


@triton.jit
def _load(
    FORM: tl.constexpr,
    data: tl.tensor,
    at: tl.tensor,
    partner_at: tl.tensor,
    valid: tl.tensor,
    compute: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    if FORM == INTERLEAVED:
        both = tl.load(data + at, valid, other=0)
        own, partner = tl.split(tl.reshape(both, (at.shape[0], at.shape[1] // 2, 2)))
    else:
        own, partner = (
            tl.load(data + at, valid, other=0),
            tl.load(data + partner_at, valid, other=0),
        )
    return own.to(compute), partner.to(compute)


@triton.jit
def _step(
    RULE: tl.constexpr,
    PASS: tl.constexpr,
    own: tl.tensor,
    partner: tl.tensor,
    x: tl.tensor,
    x_partner: tl.tensor,
    first: tl.tensor,
    bits: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """One element's result and piece. `own` and `partner` come from the pass's first input."""
    if PASS <= RECORD:
        result = rules.value(RULE, own, partner, first, a, b)
        if PASS == RECORD:
            bits = rules.piece(RULE, own, partner, first, b)
    elif PASS == UNPACK:
        result = rules.example(RULE, bits, first, b)
    else:
        if PASS == BACKWARD:
            stay, cross = rules.piece_slopes(RULE, bits, own, partner, a)
        else:
            stay, cross = rules.slopes(RULE, x, x_partner, first, own, partner, a, b)
        if PASS == JVP:
            _, cross = rules.slopes(RULE, x_partner, x, first == 0, own, partner, a, b)
        result = stay + cross
    return result, bits


# Nothing is specialised on a size, so a new batch size compiles nothing.
@triton.jit(do_not_specialize=["groups", "row", "shift", "a_bits", "b_bits"])
def activation(
    source: tl.tensor,
    saved: tl.tensor,
    out: tl.tensor,
    mask: tl.tensor,
    groups: tl.int64,
    row: tl.int64,
    shift: tl.int64,
    a_bits: tl.int64,
    b_bits: tl.int64,
    RULE: tl.constexpr,
    PASS: tl.constexpr,
    FORM: tl.constexpr,
    WIDTH: tl.constexpr,
    GROUPS: tl.constexpr,
    INDEX_BITS: tl.constexpr,
) -> None:
    """`row` and `shift` count groups. The parameters come as bits, or they would be float32."""
    stored: tl.constexpr = out.dtype.element_ty
    compute: tl.constexpr = tl.float64 if stored == tl.float64 else tl.float32
    a = a_bits.to(tl.int64).to(tl.float64, bitcast=True).to(compute)
    b = b_bits.to(tl.int64).to(tl.float64, bitcast=True).to(compute)
    integer: tl.constexpr = tl.int64 if INDEX_BITS == 64 else tl.int32
    groups, row, shift = groups.to(integer), row.to(integer), shift.to(integer)

    program = tl.program_id(0).to(integer)
    group = (program * GROUPS + tl.arange(0, GROUPS))[:, None]
    item = group * WIDTH + tl.arange(0, WIDTH)[None, :]
    valid = group < groups
    first = tl.full((GROUPS, WIDTH), 1, tl.int1)
    if FORM == HALVES:
        at = item + group // shift * shift * WIDTH
        partner_at = at + shift * WIDTH
    elif FORM == INTERLEAVED:
        # Each group's pairs are read as one run, and then split.
        at = group * (2 * WIDTH) + tl.arange(0, 2 * WIDTH)[None, :]
        partner_at = at
    else:
        # This is `item`, spelt so that the compiler sees no run longer than a group. It would give
        # a thread several neighbours to load one by one, and so scatter each load of a warp.
        column = group % row
        at = (group // row * row + column) * WIDTH + tl.arange(0, WIDTH)[None, :]
        partner_at = at + tl.where(column < shift, row - shift, -shift) * WIDTH

    size: tl.constexpr = 2 if FORM == CYCLE else 4  # Bits an item.
    per_byte: tl.constexpr = 8 // size
    bits = tl.zeros((GROUPS, WIDTH), tl.int32)
    if (PASS == BACKWARD) | (PASS == UNPACK):
        byte = tl.load(mask + item // per_byte, valid, other=0).to(tl.int32)
        bits = byte >> (item % per_byte * size).to(tl.int32)

    own = tl.zeros((GROUPS, WIDTH), compute)
    partner, x, x_partner = own, own, own
    if PASS != UNPACK:
        own, partner = _load(FORM, source, at, partner_at, valid, compute)
    if PASS >= VJP:
        x, x_partner = _load(FORM, saved, at, partner_at, valid, compute)

    left, pieces = _step(RULE, PASS, own, partner, x, x_partner, first, bits & 3, a, b)
    if FORM == CYCLE:
        tl.store(out + at, left.to(stored), valid)
    else:
        right, more = _step(RULE, PASS, partner, own, x_partner, x, first == 0, bits >> 2 & 3, a, b)
        pieces += 4 * more
        if FORM == INTERLEAVED:
            tl.store(out + at, tl.reshape(tl.join(left, right), at.shape).to(stored), valid)
        else:
            tl.store(out + at, left.to(stored), valid)
            tl.store(out + partner_at, right.to(stored), valid)

    if PASS == RECORD:
        count: tl.constexpr = GROUPS * WIDTH // per_byte
        places = (tl.arange(0, per_byte) * size)[None, :]
        packed = tl.sum(tl.reshape(pieces, (count, per_byte)) << places, axis=1)
        index = program * count + tl.arange(0, count)
        tl.store(mask + index, packed.to(tl.uint8), index * per_byte < groups * WIDTH)
