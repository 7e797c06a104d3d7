"""What each activation does to a pair, in Triton. These mirror `src/ops/activation/rules`.

`first` says whether an element's channel precedes its partner's, and `a` and `b` are the rule's
parameters. A piece is two bits.
"""

import math

import triton
import triton.language as tl

from .._ops import ACTIVATIONS, ops

SYMSUM = tl.constexpr(ACTIVATIONS[ops.symsum])
SOFT_SYMSUM = tl.constexpr(ACTIVATIONS[ops.soft_symsum])
SOFTSHRINK_HARDTANH = tl.constexpr(ACTIVATIONS[ops.softshrink_hardtanh])
MAXMIN = tl.constexpr(ACTIVATIONS[ops.maxmin])
LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def _decay(x: tl.tensor, beta: tl.tensor) -> tl.tensor:
    """`exp(-beta |x|)`. In float32 a power of 2 is one instruction."""
    if x.dtype == tl.float64:
        decay = tl.exp(-beta * tl.abs(x))
    else:
        decay = tl.exp2(beta * tl.abs(x) * -LOG2_E)
    return decay


@triton.jit
def _log1p(x: tl.tensor) -> tl.tensor:
    """For `x` from 0 to 1."""
    if x.dtype == tl.float64:
        # The rounding of `1 + x` is divided out.
        rounded = (1 + x) - 1
        result = tl.where(rounded == 0, x, tl.log(1 + x) * (x / rounded))
    else:
        # The polynomial of this degree with the least relative error, which is 3.3e-8.
        high = ((0.0053648166 * x - 0.0300657631) * x + 0.079204491) * x - 0.137537988
        low = (((high * x + 0.191536534) * x - 0.248571633) * x + 0.333213226) * x - 0.49999648
        result = (low * x + 1) * x
    return result


@triton.jit
def _softplus(x: tl.tensor, beta: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    # The compiler shares the first term with `-x`. If `x` is NaN, so is that term.
    curve = _log1p(_decay(x, beta)) * (1 / beta) + tl.maximum(x, 0)
    return tl.where(beta * x > threshold, x, curve)


@triton.jit
def _sigmoid(x: tl.tensor, beta: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    decay = _decay(x, beta)
    upper = 1 / (1 + decay)
    return tl.where(beta * x > threshold, 1, tl.where(x < 0, decay * upper, upper))


@triton.jit
def _hardtanh(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 1, 1, tl.where(x < -1, -1, x))


@triton.jit
def piece(
    RULE: tl.constexpr, own: tl.tensor, partner: tl.tensor, first: tl.tensor, b: tl.tensor
) -> tl.tensor:
    if RULE == SYMSUM:
        bits = (own <= 0).to(tl.int32) + 2 * (own >= 0).to(tl.int32)
    elif RULE == SOFTSHRINK_HARDTANH:
        bits = (tl.abs(own) < 1).to(tl.int32) + 2 * (tl.abs(own) > 1).to(tl.int32)
    else:
        tl.static_assert(RULE == MAXMIN)
        larger = first == (b != 0)
        high, low = tl.where(larger, own, partner), tl.where(larger, partner, own)
        bits = ((low > high) | ((low != low) & (high == high))).to(tl.int32)
    return bits


@triton.jit
def value(
    RULE: tl.constexpr,
    own: tl.tensor,
    partner: tl.tensor,
    first: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
) -> tl.tensor:
    if RULE == SYMSUM:
        result = tl.where(own <= 0, 0, own) + tl.where(partner >= 0, 0, partner)
    elif RULE == SOFT_SYMSUM:
        result = _softplus(own, a, b) - _softplus(-partner, a, b)
    elif RULE == SOFTSHRINK_HARDTANH:
        result = _hardtanh(own) + a * (partner - _hardtanh(partner))
    else:
        result = tl.where(piece(RULE, own, partner, first, b) == 1, partner, own)
    return result


@triton.jit
def piece_slopes(
    RULE: tl.constexpr, bits: tl.tensor, own: tl.tensor, partner: tl.tensor, a: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """`own` times the slope of an element's own output, and `partner` times its partner's."""
    if RULE == SYMSUM:
        stay = tl.where(bits == 1, 0, tl.where(bits == 3, own * 0.5, own))
        cross = tl.where(bits == 2, 0, tl.where(bits == 3, partner * 0.5, partner))
    elif RULE == SOFTSHRINK_HARDTANH:
        stay, cross = tl.where(bits == 1, own, 0), tl.where(bits == 2, a * partner, 0)
    else:
        tl.static_assert(RULE == MAXMIN)
        stay, cross = tl.where(bits == 1, 0, own), tl.where(bits == 1, partner, 0)
    return stay, cross


@triton.jit
def slopes(
    RULE: tl.constexpr,
    x: tl.tensor,
    x_partner: tl.tensor,
    first: tl.tensor,
    own: tl.tensor,
    partner: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """As `piece_slopes`, from the input."""
    if RULE == SOFT_SYMSUM:
        stay, cross = own * _sigmoid(x, a, b), partner * _sigmoid(-x, a, b)
    else:
        stay, cross = piece_slopes(RULE, piece(RULE, x, x_partner, first, b), own, partner, a)
    return stay, cross


@triton.jit
def example(RULE: tl.constexpr, bits: tl.tensor, first: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Some input that lies on the piece."""
    if RULE == SYMSUM:
        result = tl.where(bits == 0, float("nan"), ((bits >> 1) - (bits & 1)).to(tl.float32))
    elif RULE == SOFTSHRINK_HARDTANH:
        result = tl.where(bits == 1, 0.0, tl.where(bits == 2, 2.0, 1.0))
    else:
        tl.static_assert(RULE == MAXMIN)
        result = ((bits == 1) & (first != (b != 0))).to(tl.float32)
    return result
