"""Random calls of a network's layers under the switch, and of the short path.

The makers are as those of `switch_calls`.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from switch_calls import dtype, mostly, number, operand, shape, tensor, values
from switch_calls_numeric import nearly, plain, without_onednn
from torch.nn.attention import SDPBackend, sdpa_kernel

aten, T = torch.ops.aten, torch.Tensor


def float_dtype(rng):
    return rng.choice([torch.float32] * 12 + [torch.float16, torch.bfloat16] * 2 + [torch.float64])


def nearly_always(rng, kind):
    return kind if rng.random() < 0.97 else dtype(rng)


def with_odd_strides(rng, x):
    """The same elements, with any stride on each axis of length 1."""
    odd = [0, 1, 1, 2, 7, x.numel(), 2 * x.numel(), *x.stride()]
    strides = [
        rng.choice(odd) if n == 1 else own for n, own in zip(x.shape, x.stride(), strict=True)
    ]
    return x.as_strided(x.shape, strides)


def laid_out(rng, sizes, kind, others=0.3):
    """Row-major or with the channels last, but for a share of `others`.

    Few have a NaN or an infinity, since torch's kernel redoes most calls that meet one.
    """
    if rng.random() < others:
        x = tensor(rng, sizes, kind)
    elif len(sizes) > 2 and rng.random() < others:
        x = values(rng, math.prod(sizes), kind).view(sizes[0], *sizes[2:], sizes[1]).movedim(-1, 1)
    else:
        x = values(rng, math.prod(sizes), kind).view(sizes)
    if kind.is_floating_point and kind.itemsize > 1 and rng.random() < 0.9:
        torch.empty(0, dtype=kind).set_(x.untyped_storage()).nan_to_num_(1, 2, -2)
    return with_odd_strides(rng, x) if rng.random() < others else x


def factors(rng, batch, kind):
    sides = [1, 2, 6, 7, 17, 33, 65, 130, 400]
    rows, depth, columns = rng.choices(sides, [2, 2, 3, 3, 6, 6, 4, 3, 1], k=3)
    if rng.random() < 0.02:
        depth = 0

    def factor(height, width, kind):
        if rng.random() < 0.5:
            return laid_out(rng, [*batch, height, width], kind)
        return laid_out(rng, [*batch, width, height], kind).mT

    return factor(rows, depth, kind), factor(nearly(rng, depth), columns, nearly_always(rng, kind))


def product(function, rng):
    batch = [] if function in (torch.mm, torch.addmm) else [rng.choice([1, 2, 5])]
    a, b = factors(rng, batch, float_dtype(rng))
    if function in (torch.mm, torch.bmm):
        return function, [a, b], {}
    sizes = [*a.shape[:-1], nearly(rng, b.size(-1))]
    sizes = [rng.choice([n, n, 1]) for n in sizes[rng.randint(0, len(sizes)) :]]
    scales = {name: rng.choice([1, 1, 1, 1, 0, -0.5, 3]) for name in ("alpha", "beta")}
    # If both are 0, torch's `baddbmm` of bfloat16 returns memory that it has not written.
    scales["beta"] += not any(scales.values())
    return function, [tensor(rng, sizes, nearly_always(rng, a.dtype)), a, b], scales


def int_mm(rng):
    kind = rng.choice([torch.int8] * 20 + [torch.uint8, torch.int32])
    a, b = factors(rng, [], kind)
    # The override stands in for torch's own loop. oneDNN warns of strides that it cannot take.
    return without_onednn, [torch._int_mm, a, b], {}


def configured(function, threads, mkldnn, *arguments):
    """These settings decide which of its libraries torch convolves with."""
    before = torch.get_num_threads(), torch.backends.mkldnn.enabled
    torch.set_num_threads(threads)
    torch.backends.mkldnn.enabled = mkldnn
    try:
        return function(*arguments)
    finally:
        torch.set_num_threads(before[0])
        torch.backends.mkldnn.enabled = before[1]


def convolution(rng):
    rank, kind, transposed = rng.choice([1, 2, 2]), float_dtype(rng), rng.random() < 0.25
    groups, (inputs, outputs) = rng.choice([1, 1, 1, 2, 3]), rng.choices([1, 2, 3, 7, 17], k=2)
    sides = rng.choices([[1, 4, 30, 150], [1, 4, 7, 19]][rank - 1], [1, 2, 3, 3], k=rank)
    size, stride, padding, dilation = (
        rng.choices(choices, k=rank)
        for choices in (
            [1, 1, 2, 3, 3, 5],
            [1, 1, 1, 2, 2, 3],
            [0, 0, 1, 1, 2, 4],
            [1] * 4 + [2, 3],
        )
    )
    batch, style = rng.choice([1, 1, 1, 2, 2, 3, 16]), rng.random()
    if style < 0.2:
        # Depthwise.
        groups, inputs, outputs = rng.choice([2, 5, 16, 21]), 1, rng.choice([1, 1, 1, 2])
    elif style < 0.3:
        size, padding = [1] * rank, [0] * rank
    elif style < 0.45 and rank == 2:
        # For Winograd's method.
        batch, groups, (inputs, outputs) = min(batch, 2), 1, rng.choices([16, 19, 33], k=2)
        sides, size, stride, dilation = rng.choices(range(9, 24), k=2), [3, 3], [1], [1]
    extra = [rng.randrange(n) if transposed else 0 for n in stride]
    settings = [stride, padding, dilation, transposed, extra, groups]
    if rng.random() < 0.04:
        settings[rng.choice([0, 1, 2, 4])] = rng.choice([[0], [-1], [3], [1, 1, 1]])
    channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
    x = laid_out(rng, [batch, nearly(rng, groups * inputs), *sides], kind)
    weight = laid_out(rng, [*channels, *size], nearly_always(rng, kind))
    how = [rng.choice([1, 2]), rng.random() < 0.6]
    if rng.random() < 0.5:
        try:
            y = torch.convolution(x.float(), weight.float(), None, *settings)
        except RuntimeError:
            pass
        else:
            wanted = [rng.random() < 0.7 for _ in "xwb"]
            arguments = [laid_out(rng, list(y.shape), kind), x, weight, [y.size(1)], *settings]
            return configured, [aten.convolution_backward, *how, *arguments, wanted], {}
    bias = rng.choice(
        [None, laid_out(rng, [nearly(rng, groups * outputs)], nearly_always(rng, kind))]
    )
    return configured, [torch.convolution, *how, x, weight, bias, *settings], {}


def heads(rng, sizes, kind, spoilt=0.0):
    """With contiguous rows, as flash attention needs, and the other axes in any order."""
    order, source = rng.sample(range(3), 3), torch.Generator().manual_seed(rng.getrandbits(32))
    wide = [*sizes[:3], sizes[3] * rng.choice([1, 1, 3])]
    x = torch.empty_permuted(wide, [*rng.choice([order, [0, 1, 2], [0, 2, 1]]), 3], dtype=kind)
    x = x.normal_(generator=source)[..., : sizes[3]]
    if rng.random() < spoilt:
        x[0, -1, rng.randrange(sizes[2]), 0] = rng.choice([math.nan, math.inf, -math.inf])
    if rng.random() < 0.1:
        x = x.narrow(rng.randrange(2), 0, 1).expand(sizes)
    return with_odd_strides(rng, x) if sizes[3] > 1 and rng.random() < 0.3 else x


def flash(*arguments, **keywords):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(*arguments, **keywords)


def attention(rng):
    kind, batch, width = float_dtype(rng), rng.choice([1, 2]), rng.choice([1, 3, 16, 24, 64, 70])
    key_heads, sharing = rng.choice([1, 2, 3]), rng.choice([1, 1, 2, 3])
    length, key_length = rng.choices([1, 2, 5, 16, 33, 70, 150], k=2)
    mask, is_causal = None, rng.random() < 0.3
    # How far a NaN spreads past the diagonal depends on the size of a kernel's blocks.
    spoilt = 0 if is_causal else 0.04
    q = heads(rng, [batch, key_heads * sharing, length, width], kind, spoilt)
    k, v = (heads(rng, [batch, key_heads, key_length, width], kind, spoilt) for _ in "kv")
    if rng.random() < (0.1 if is_causal else 0.6):
        sizes = [*q.shape[:3], key_length][rng.choice([0, 0, 2]) :]
        sizes = [rng.choice([n, n, n, 1]) for n in sizes]
        mask = laid_out(rng, sizes, rng.choice([kind, kind, torch.float32]))
        if rng.random() < 0.5:
            mask = mask.masked_fill(mask == 0, -math.inf)
    keywords = {"attn_mask": mask, "scale": rng.choice([None] * 12 + [0.3, 0.01, 0.0, -0.2])}
    if rng.random() < 0.4:
        if mask is not None and rng.random() < 0.5:
            keywords["attn_mask"] = tensor(rng, [nearly(rng, n) for n in sizes], torch.bool)
        if rng.random() < 0.15:
            # The public function checks what the kernel takes on trust.
            sizes = [n + (rng.random() < 0.2) for n in k.shape]
            k = tensor(rng, sizes, mostly(rng, kind))
        keywords |= {"is_causal": is_causal, "enable_gqa": rng.random() < 0.95}
        return flash, [q, k, v], keywords
    forward = aten._scaled_dot_product_flash_attention_for_cpu
    if rng.random() < 0.4:
        return forward, [q, k, v, 0.5 * (rng.random() < 0.03), is_causal], keywords
    try:
        saved = forward(q, k, v, 0.0, is_causal, **keywords)
    except RuntimeError:
        return forward, [q, k, v, 0.0, is_causal], keywords
    grad = rng.choice([heads, laid_out])(rng, list(q.shape), kind)
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    return backward, [grad, q, k, v, *saved, 0.0, is_causal], keywords


def activation_backward(name, rng):
    sizes, kind = shape(rng), rng.choice([torch.float32] * 10 + [torch.float64, torch.bfloat16])
    if rng.random() < 0.5:
        grad, x = (plain(rng, sizes, nearly_always(rng, kind)) for _ in "gx")
    else:
        grad, x = (operand(rng, sizes, nearly_always(rng, kind)) for _ in "gx")
    forms = ["none"] * 10 + ["tanh", "other"]
    keywords = {"approximate": rng.choice(forms)} if name == "gelu" else {}
    function = getattr(aten, name + "_backward")
    # Through oneDNN, torch fails on some operands that broadcast.
    if rng.random() < 0.2:
        out = tensor(
            rng, rng.choice([sizes, sizes, [0], [3]]), nearly_always(rng, kind), expand=False
        )
        return without_onednn, [into, function.grad_input, grad, x], keywords | {"out": out}
    return without_onednn, [function, grad, x], keywords


def into(function, *arguments, out, **keywords):
    return function(*arguments, grad_input=out, **keywords)


def isin(rng):
    kind = rng.choice([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool])
    x = plain(rng, shape(rng), kind)
    pool = torch.cat([x.flatten()[:4], values(rng, 6, kind)])
    members = pool[rng.choices(range(len(pool)), k=rng.randint(1, 5) * 2)][::2]
    members = rng.choice([members, members.clone(), members[None], members[0], members[0].item()])
    members = members.to(dtype(rng)) if torch.is_tensor(members) and rng.random() < 0.1 else members
    return torch.isin, [x, members], {"invert": rng.random() < 0.3}


def few(rng, sizes):
    """What the short path takes, or something just outside that."""
    x = values(rng, math.prod(sizes) + 3, nearly_always(rng, torch.float32))
    x = x[rng.choice([0, 0, 1, 3]) :][: math.prod(sizes)].view(sizes)
    if x.dtype == torch.float32 and rng.random() < 0.03:
        return torch._neg_view(x)
    return with_odd_strides(rng, x) if rng.random() < 0.15 else x


def on_a_lazy_clone(function, x, other, **keywords):
    """The parity test checks that `x` does not change."""
    clone = torch._lazy_clone(x)
    return function(clone, torch._lazy_clone(x) if other is x else other, **keywords), clone


def through_numpy(x, other, function):
    """The operands have two storages, on the same memory."""
    return function(torch.from_numpy(x.numpy()), torch.from_numpy(other.numpy()))


#: Some round twice on the way to float32, or overflow it, or are not real.
NUMBERS = [3, 1 / 3, -7.5, 1e-40, 1e39, -1e300, 2**60 + 2**36 + 1, -(2**63), 2**63, 2**64, 1j]


def short(name, rng):
    sizes = rng.choice([shape(rng), [rng.randint(1, 200)], [1, rng.randint(1, 40), 1], [16, 64]])
    sizes = [rng.choice([32768, 32769])] if rng.random() < 0.02 else sizes
    x, in_place = few(rng, sizes), rng.random() < (0.5 if name in ARITHMETIC else 0.1)
    other = rng.choice(
        [
            *[lambda: few(rng, sizes)] * 6,
            *[lambda: number(rng), lambda: rng.choice(NUMBERS)] * 3,
            lambda: x,
            lambda: few(rng, rng.choice([[], [1], sizes[1:], [1, *sizes], sizes[::-1]])),
            lambda: torch.tensor(rng.choice([0.1, 1e300]), dtype=torch.float64),
        ]
    )()
    function, keywords = getattr(T, name + "_") if in_place else getattr(torch, name), {}
    if rng.random() < 0.12:
        # One begins within the other, or just after it.
        count, memory = math.prod(sizes), few(rng, [2 * math.prod(sizes) + 1]).resolve_neg()
        starts = rng.sample([0, rng.choice([0, 1, count // 2, max(count - 1, 0), count])], 2)
        x, other = (memory[start:][:count].view(sizes) for start in starts)
        if x.dtype == torch.float32 and in_place and rng.random() < 0.3:
            return through_numpy, [x, other, function], {}
    if name in ("add", "sub") and rng.random() < 0.15:
        keywords["alpha"] = rng.choice([1, 1.0, -1, 2, True, 1 + 1e-12, 1 + 0j])
    if name == "div" and rng.random() < 0.1:
        keywords["rounding_mode"] = rng.choice([None, "floor"])
    if rng.random() < 0.1:
        return on_a_lazy_clone, [function, x, other], keywords
    if name in ARITHMETIC and not in_place and rng.random() < 0.15:
        return function, [other, x], keywords
    return function, [x, other], keywords


ARITHMETIC, COMPARISONS = ["add", "sub", "mul", "div"], ["eq", "ne", "lt", "le", "gt", "ge"]
NEAR = {
    "mm of any size": partial(product, torch.mm),
    "addmm of any size": partial(product, torch.addmm),
    "bmm of any size": partial(product, torch.bmm),
    "baddbmm": partial(product, torch.baddbmm),
    "convolution of a network": convolution,
    "attention": attention,
    **{f"{name} backward": partial(activation_backward, name) for name in ("gelu", "silu")},
}
MAKERS = {
    **NEAR,
    "int_mm": int_mm,
    "isin of a few": isin,
    **{f"{name} of a few": partial(short, name) for name in ARITHMETIC + COMPARISONS},
}
IN_PLACE = {through_numpy, *(getattr(T, name + "_") for name in ARITHMETIC + COMPARISONS)}
#: Their results are torch's within a few roundings of the largest.
CLOSE = set(NEAR)
