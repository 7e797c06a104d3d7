"""Random calls of each op under the switch: ordinary, awkward and wrong ones.

Each maker takes a `random.Random`, and returns a function with its arguments and keywords.
"""

import math

import torch

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
UNCOVERED = [torch.complex64, torch.uint16, torch.float8_e4m3fn]
SPECIAL = [0.0, -0.0, math.nan, math.inf, -math.inf, 1e-45, 5e-324, 6e-8]


def dtype(rng):
    return rng.choice(UNCOVERED if rng.random() < 0.05 else FLOATS * 2 + INTEGERS)


def shape(rng):
    sizes = [rng.choice([1, 1, 2, 3, 5, 8, 17]) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4]))]
    if sizes and rng.random() < 0.3:
        sizes[rng.randrange(len(sizes))] = rng.choice([0, 64, 100, 257, 1000, 5000])
    return sizes if math.prod(sizes) < 100_000 else shape(rng)


def values(rng, count, kind):
    source = torch.Generator().manual_seed(rng.getrandbits(32))
    kept = torch.rand(count, generator=source) < rng.choice([0, 0.02, 0.5, 0.5, 1, 1])
    if not (kind.is_floating_point or kind.is_complex):
        top = rng.choice([3, 2**62])
        numbers = torch.randint(-top, top, (count,), generator=source) * kept
        # A bool made from bytes may hold any of them.
        raw = kind == torch.bool and rng.random() < 0.2
        return numbers.byte().view(kind) if raw else numbers.to(kind)
    # The negative ones that are not kept become -0.
    x = (torch.randn(count, generator=source, dtype=torch.float64) + rng.choice([0, -5])) * kept
    for _ in range(rng.choice([0, 0, 3]) if count else 0):
        x[rng.randrange(count)] = rng.choice(SPECIAL)
    return x.to(kind)


def tensor(rng, sizes, kind, expand=True):
    """In any order of axes, and at times with an offset, gaps or repeats."""
    order, strides, span = list(range(len(sizes))), [0] * len(sizes), 1
    if rng.random() < 0.5:
        rng.shuffle(order)
    tidy = rng.random() < 0.6
    for axis in reversed(order):
        if tidy or not expand or rng.random() < 0.8:
            strides[axis] = span if tidy else span * rng.choice([1, 1, 2]) + rng.choice([0, 0, 1])
            span = strides[axis] * max(sizes[axis], 1)
    offset = rng.choice([0, 0, 1, 3])
    x = values(rng, offset + span, kind).as_strided(sizes, strides, offset)
    return torch._neg_view(x) if kind in FLOATS and rng.random() < 0.03 else x


def dims(rng, rank):
    chosen = [axis - rng.choice([0, rank]) for axis in range(rank) if rng.random() < 0.5]
    rng.shuffle(chosen)
    if rng.random() < 0.04:
        chosen.append(rng.choice([0, rank + 1]))
    return rng.choice([None, (), *[chosen[0] if len(chosen) == 1 else chosen] * 6])


def with_out(rng, function, arguments, keywords):
    """Often adds an `out`, which may need resizing, have the wrong dtype, or be an input."""
    if rng.random() < 0.6:
        return function, arguments, keywords
    try:
        like = function(*arguments, **keywords)
    except (RuntimeError, IndexError, TypeError):
        like = arguments[0]
    kind = like.dtype if rng.random() < 0.8 else dtype(rng)
    makers = [
        *[lambda: tensor(rng, list(like.shape), kind, expand=False)] * 4,
        *[lambda: torch.empty(0, dtype=kind)] * 2,
        lambda: torch.zeros(like.numel() + 5, dtype=kind)[2:2],
        lambda: torch.zeros(shape(rng), dtype=kind),
        lambda: torch.zeros(1, dtype=kind).expand(*like.shape, 2),
    ]
    last = arguments[-1]
    if function is torch.where and isinstance(last, torch.Tensor) and last.shape == like.shape:
        makers.append(lambda: last)
    return function, arguments, keywords | {"out": rng.choice(makers)()}


def reduction(function, rng):
    x = tensor(rng, shape(rng), dtype(rng))
    if rng.random() < 0.1:
        return function, [x], {}
    keywords = {"dim": dims(rng, x.dim()), "keepdim": rng.random() < 0.3}
    if rng.random() < 0.3:
        keywords["dtype"] = dtype(rng)
    return with_out(rng, function, [x], keywords)


def count_nonzero(rng):
    x = tensor(rng, shape(rng), dtype(rng))
    return torch.count_nonzero, [x], {"dim": dims(rng, x.dim())}


def nonzero(rng):
    x = tensor(rng, shape(rng), dtype(rng))
    spellings = [(torch.where, [x], {}), (torch.argwhere, [x], {})]
    spellings.append((torch.nonzero, [x], {"as_tuple": True}))
    return rng.choice(spellings) if rng.random() < 0.3 else with_out(rng, torch.nonzero, [x], {})


def where(rng):
    sizes, kind = shape(rng), dtype(rng)

    def operand(kind):
        own = sizes
        if rng.random() < 0.3:
            own = [rng.choice([size, size, 1]) for size in sizes[rng.randint(0, len(sizes)) :]]
        return tensor(rng, shape(rng) if rng.random() < 0.02 else own, kind)

    def choice():
        if rng.random() < 0.15:
            return rng.choice([0, -1, 300, 2.5, 1e5, -0.0, math.nan, True])
        return operand(kind if rng.random() < 0.85 else dtype(rng))

    mask = operand(torch.bool if rng.random() < 0.95 else rng.choice([torch.uint8, torch.float32]))
    return with_out(rng, torch.where, [mask, choice(), choice()], {})


MAKERS = {
    "sum": lambda rng: reduction(torch.sum, rng),
    "mean": lambda rng: reduction(torch.mean, rng),
    "count_nonzero": count_nonzero,
    "nonzero": nonzero,
    "where": where,
}
#: Their floating-point results may differ from torch's by rounding.
ROUNDED = {"sum", "mean"}
