"""Random calls of each op under the switch: ordinary, awkward and wrong ones.

Each maker takes a `random.Random`, and returns a function with its arguments and keywords.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F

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
    dense = rng.random() < 0.6
    for axis in reversed(order):
        if dense or not expand or rng.random() < 0.8:
            strides[axis] = span if dense else span * rng.choice([1, 1, 2]) + rng.choice([0, 0, 1])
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
    if (
        function in (torch.where, torch.lt)
        and isinstance(last, torch.Tensor)
        and last.shape == like.shape
    ):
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


def operand(rng, sizes, kind):
    """Most often of these sizes; else it broadcasts to them, or fails to."""
    if rng.random() < 0.3:
        sizes = [rng.choice([size, size, 1]) for size in sizes[rng.randint(0, len(sizes)) :]]
    return tensor(rng, shape(rng) if rng.random() < 0.02 else sizes, kind)


def number(rng):
    return rng.choice(
        [0, 0, 1, -1, 255, 300, 2049, 2**24 + 1, 2**62, 2.5, 1e5, 0.1, True, *SPECIAL]
    )


def mask_dtype(rng):
    return torch.bool if rng.random() < 0.95 else rng.choice([torch.uint8, torch.float32])


def mostly(rng, kind):
    return kind if rng.random() < 0.85 else dtype(rng)


def where(rng):
    sizes, kind = shape(rng), dtype(rng)
    a, b = (
        number(rng) if rng.random() < 0.15 else operand(rng, sizes, mostly(rng, kind)) for _ in "ab"
    )
    return with_out(rng, torch.where, [operand(rng, sizes, mask_dtype(rng)), a, b], {})


def comparison(function, rng):
    sizes, kind = shape(rng), dtype(rng)
    other = rng.choice(
        [
            lambda: number(rng),
            lambda: torch.tensor(number(rng), dtype=torch.float64).to(dtype(rng)),
            lambda: operand(rng, sizes, mostly(rng, kind)),
        ]
    )()
    return with_out(rng, function, [operand(rng, sizes, kind), other], {})


def float_test(function, rng):
    x = tensor(rng, shape(rng), rng.choice([dtype(rng), rng.choice(FLOATS)]))
    return function, [None if rng.random() < 0.02 else x], {}


def logic(function, rng):
    sizes = shape(rng)
    return function, [operand(rng, sizes, mostly(rng, torch.bool)) for _ in "ab"], {}


def any_or_all(function, rng):
    x = tensor(rng, shape(rng), rng.choice([torch.bool, dtype(rng)]))
    if rng.random() < 0.2:
        return function, [x], {}
    return with_out(rng, function, [x], {"dim": dims(rng, x.dim()), "keepdim": rng.random() < 0.3})


def index_of(rng, x):
    """A mask for some of the axes of `x`, at times with other indices or of the wrong shape."""
    first = rng.choice([0, rng.randrange(x.dim() or 1)])
    sizes = list(x.shape[first : rng.choice([None, rng.randint(first + 1, x.dim() + 1)])])
    mask = tensor(rng, shape(rng) if rng.random() < 0.03 else sizes, mask_dtype(rng))
    after = rng.choice([[]] * 8 + [[...], [None], [0], [torch.tensor([0])]])
    return (*[slice(None)] * first, mask, *after)


def index(rng):
    x = tensor(rng, shape(rng), dtype(rng))
    if rng.random() < 0.7 or not x.dim():
        return torch.Tensor.__getitem__, [x, index_of(rng, x)], {}
    sizes, wrong = [min(size, 17) for size in shape(rng)[:2]], rng.random() < 0.05
    numbers = tensor(rng, sizes, torch.int64) % max(2 * len(x) + wrong, 1) - len(x)
    return torch.Tensor.__getitem__, [rng.choice([x, x.contiguous()]), numbers], {}


def assign(x, index, values):
    x[index] = values
    return x


def target(rng):
    return tensor(rng, shape(rng), dtype(rng), expand=False)


def index_put(rng):
    x = target(rng)
    index = index_of(rng, x)
    try:
        sizes = list(x[index].shape)
    except (IndexError, RuntimeError):
        sizes = []
    values = operand(rng, sizes, mostly(rng, x.dtype))
    if rng.random() < 0.6:
        return assign, [x, index, values], {}
    indices = [each if isinstance(each, torch.Tensor) else None for each in index]
    return torch.ops.aten.index_put_, [x, indices, values, rng.random() < 0.8], {}


def masked_select(rng):
    sizes = shape(rng)
    operands = [operand(rng, sizes, dtype(rng)), operand(rng, sizes, mask_dtype(rng))]
    return with_out(rng, torch.masked_select, operands, {})


def masked_scatter(rng):
    x = target(rng)
    sizes = rng.choice([list(x.shape), [x.numel() + 3], [x.numel() // 2]])
    mask, source = operand(rng, x.shape, mask_dtype(rng)), tensor(rng, sizes, mostly(rng, x.dtype))
    return rng.choice([torch.Tensor.masked_scatter_, torch.masked_scatter]), [x, mask, source], {}


def masked_fill(rng):
    x, value = target(rng), rng.choice([number(rng), -1e9, 2.7, 1])
    mask = x if x.dtype == torch.bool and rng.random() < 0.2 else None
    if rng.random() < 0.3:
        value = tensor(rng, rng.choice([[], [], [], [1]]), mostly(rng, x.dtype))
    if rng.random() < 0.2:
        return assign, [x, index_of(rng, x), value], {}
    if rng.random() < 0.03:
        x = x.expand(2, *x.shape)
    mask = operand(rng, x.shape, mask_dtype(rng)) if mask is None else mask
    if rng.random() < 0.5:
        return torch.Tensor.masked_fill_, [x, mask, value], {}
    return torch.masked_fill, [operand(rng, x.shape, x.dtype), mask, value], {}


def copy(rng):
    to = target(rng)
    kinds = rng.choice([[torch.bool, to.dtype], [to.dtype, torch.bool], [to.dtype] * 2])
    x, to = operand(rng, to.shape, mostly(rng, kinds[0])), tensor(rng, to.shape, kinds[1], False)
    calls = [(torch.Tensor.copy_, [to, x], {})] * 4 + [(torch.Tensor.to, [x, kinds[1]], {})] * 2
    calls += [(torch.Tensor.contiguous, [x], {}), (torch.mul, [x, to], {})]
    return rng.choice([*calls, (torch.Tensor.copy_, [to, to.transpose(0, -1)], {})])


def extreme(function, rng):
    x = tensor(rng, shape(rng), dtype(rng))
    dim = rng.randint(-x.dim() - (rng.random() < 0.1), max(x.dim() - 1, 0))
    if function in (torch.amax, torch.amin):
        dim = dims(rng, x.dim()) or ()
    elif function not in (torch.max, torch.min) and rng.random() < 0.25:
        dim = None
    keywords = {"dim": dim, "keepdim": rng.random() < 0.3}
    if function in (torch.max, torch.min, torch.aminmax) and rng.random() < 0.3:
        keywords["out"] = two_outs(rng, function, x, keywords)
    return function, [x], keywords


def two_outs(rng, function, x, keywords):
    """Each of which may need resizing, lie in another order, or have the wrong dtype."""
    try:
        likes = function(x, **keywords)
    except (RuntimeError, IndexError, TypeError):
        likes = [x, x.long()] if x.dtype in FLOATS else [x, x]
    sizes = [rng.choice([list(like.shape)] * 3 + [[0], [2]]) for like in likes]
    kinds = [like.dtype if rng.random() < 0.95 else torch.int32 for like in likes]
    return tuple(tensor(rng, *each, expand=False) for each in zip(sizes, kinds, strict=True))


def floats(rng, sizes):
    return tensor(rng, sizes, mostly(rng, rng.choice(FLOATS)))


def spread(function, rng):
    x = floats(rng, shape(rng))
    keywords = {"dim": dims(rng, x.dim()), "keepdim": rng.random() < 0.3}
    keywords["correction"] = rng.choice([None, 0, 0, 1, 2.5, -1])
    return rng.choice([function, getattr(torch, function.__name__ + "_mean")]), [x], keywords


def norm(rng):
    x = floats(rng, shape(rng))
    keywords = {"dim": dims(rng, x.dim()), "keepdim": rng.random() < 0.3}
    keywords["ord"] = rng.choice([1, 1.0, 2, 2, math.inf, math.inf, 3, -math.inf])
    keywords["dtype"] = rng.choice([None] * 8 + [x.dtype, torch.float64])
    return torch.linalg.vector_norm, [x], keywords


def arithmetic(function, rng):
    sizes, kind = shape(rng), rng.choice(FLOATS[:2])
    a, b = (operand(rng, sizes, mostly(rng, kind)) for _ in "ab")
    scaled = function in (torch.add, torch.sub) and rng.random() < 0.2
    keywords = {"alpha": rng.choice([1, 1.0, 2, True, 1 + 0j])} if scaled else {}
    return function, [a, number(rng) if rng.random() < 0.1 else b], keywords


def images(rng, sizes):
    x = floats(rng, sizes)
    if len(sizes) in (4, 5) and rng.random() < 0.4:
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x


def max_pool2d(rng):
    sizes = [rng.choice([1, 2, 3, 17]) for _ in range(rng.choice([1, 2, 2, 2]))]
    x = images(rng, sizes + [rng.choice([1, 2, 5, 8, 19, 40]) for _ in "hw"])
    if x.dtype in FLOATS and rng.random() < 0.3:
        x = rng.choice([x.round(), x.log(), torch.full_like(x, -math.inf)])

    def sides(*choices):
        return [rng.choice(choices) for _ in range(rng.choice([1, 2]))]

    window = [
        sides(1, 2, 2, 3, 3, 5),
        rng.choice([[], sides(1, 1, 2, 2, 3)]),
        sides(0, 0, 0, 1, 1, 2),
    ]
    window += [sides(*[1] * 20, 2), rng.random() < 0.4]
    if rng.random() < 0.3:
        try:
            y, indices = F.max_pool2d_with_indices(x, *window)
            grad = tensor(rng, list(y.shape), y.dtype).nan_to_num(0, 0, 0)
            return torch.ops.aten.max_pool2d_with_indices_backward, [grad, x, *window, indices], {}
        except RuntimeError:
            pass
    return F.max_pool2d_with_indices, [x, *window], {}


def normalise(x, weight, bias, mean, variance, *options):
    """Batch norm, with the running statistics that it leaves."""
    running = [
        None if each is None else each.repeat(2)[::2].copy_(each) for each in (mean, variance)
    ]
    running = running if mean is None or mean.stride(0) > 1 else [mean.clone(), variance.clone()]
    results = torch.native_batch_norm(x, weight, bias, *running, *options)
    assert all(each is None or each._version <= 1 for each in running)
    return *results, *running


def batch_norm(rng):
    sizes = [rng.choice([1, 2, 3, 7, 18, 40]) for _ in range(rng.choice([2, 3, 4, 4, 5]))]
    if math.prod(sizes) > 100_000:
        return batch_norm(rng)
    x, training = images(rng, sizes), rng.random() < 0.7
    kind = rng.choice([x.dtype] * 8 + [torch.float32] * 3) if x.dtype in FLOATS else torch.float32
    x = x.nan_to_num(0, 0, 0) if x.dtype in FLOATS and not x.isfinite().all() else x

    def parameter(given):
        step = rng.choice([1, 1, 1, 2])
        numbers = [rng.uniform(0.5, 2) for _ in range(sizes[1] * step)]
        return torch.tensor(numbers).to(kind)[::step] if given else None

    weight, bias = (parameter(rng.random() < 0.8) for _ in "wb")
    running = [parameter(given) for given in [not training or rng.random() < 0.8] * 2]
    if (
        rng.random() < 0.5
        or x.dtype not in FLOATS
        or kind not in (x.dtype, torch.float32)
        or x.dtype == torch.float64 != kind
    ):
        return normalise, [x, weight, bias, *running, training, rng.choice([0.1, 1]), 1e-3], {}
    # With strided statistics, torch's backward pass differs from one run to the next.
    running = [None if each is None else each.contiguous() for each in running]
    _, *saved = torch.native_batch_norm(
        x, weight, bias, *([None] * 2 if training else running), training, 0.1, 1e-3
    )
    grad = images(rng, sizes)
    grad = (grad.real if grad.is_complex() else grad).to(x.dtype).nan_to_num(0, 0, 0).clamp(-9, 9)
    wanted = [rng.random() < 0.8, *[weight is not None and rng.random() < 0.8 for _ in "wb"]]
    arguments = [
        grad,
        x,
        weight,
        *running,
        *(each.to(kind) for each in saved),
        training,
        1e-3,
        wanted,
    ]
    return torch.ops.aten.native_batch_norm_backward, arguments, {}


def each(maker, *names):
    return {name: partial(maker, getattr(torch, name)) for name in names}


MAKERS = {
    **each(reduction, "sum", "mean"),
    "count_nonzero": count_nonzero,
    "nonzero": nonzero,
    "where": where,
    **each(comparison, "eq", "ne", "lt", "le", "gt", "ge"),
    **each(float_test, "isnan", "isinf"),
    **each(logic, "bitwise_and", "bitwise_or", "bitwise_xor"),
    **each(any_or_all, "any", "all"),
    "index": index,
    "index_put": index_put,
    "masked_select": masked_select,
    "masked_scatter": masked_scatter,
    "masked_fill": masked_fill,
    "copy": copy,
    **each(extreme, "argmax", "argmin", "max", "min", "amax", "amin", "aminmax"),
    **each(spread, "var", "std"),
    "norm": norm,
    **each(arithmetic, "add", "sub", "mul", "div"),
    "max_pool2d": max_pool2d,
    "batch_norm": batch_norm,
}
#: These change their first argument.
IN_PLACE = {assign, torch.ops.aten.index_put_}
IN_PLACE |= {torch.Tensor.masked_scatter_, torch.Tensor.masked_fill_, torch.Tensor.copy_}
#: Their floating-point results may differ from torch's by rounding.
ROUNDED = {"sum", "mean", "var", "std", "norm", "batch_norm"}
#: In torch, which zero or NaN these return changes with the layout.
UNSIGNED = {"amax", "amin", "aminmax"}
