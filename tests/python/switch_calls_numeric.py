"""Random calls of the products, filters, draws, orderings, scatters and maths under the switch.

The makers are as those of `switch_calls`.
"""

from functools import partial

import torch
import torch.nn.functional as F
from switch_calls import FLOATS, INTEGERS, dtype, mostly, shape, tensor, values

aten = torch.ops.aten


def plain(rng, sizes, kind=torch.float32):
    """Most often row-major."""
    if rng.random() < 0.25:
        return tensor(rng, sizes, kind)
    return values(rng, torch.Size(sizes).numel(), kind).view(sizes)


def nearly(rng, number):
    return number + (rng.random() < 0.02)


def axis(rng, x):
    return rng.randint(-x.dim(), x.dim() - 1) if x.dim() and rng.random() < 0.97 else x.dim()


def factors(rng, columns=None):
    kind = rng.choice([torch.float32] * 4 + FLOATS)
    rows, depth = rng.choice([1, 2, 3, 5, 16, 17, 100]), rng.choice([3, 4, 16, 37, 100, 1100])
    columns = columns or rng.choice([1, 3, 16, 17, 50, 131])
    a = plain(rng, [rows, depth], kind)
    b = (
        plain(rng, [columns, nearly(rng, depth)], kind).T
        if rng.random() < 0.5
        else plain(rng, [depth, columns], mostly(rng, kind))
    )
    return (a, b) if rng.random() < 0.7 or columns == 1 else (b.T, a.T)


def addmm(rng):
    a, b = factors(rng)
    sizes = rng.choice([[], [b.size(1)], [a.size(0), 1], [a.size(0), nearly(rng, b.size(1))]])
    scales = {name: rng.choice([1, 1, 1, 0, -0.5]) for name in ("alpha", "beta")}
    return torch.addmm, [tensor(rng, sizes, a.dtype), a, b], scales


def mv(rng):
    a, b = factors(rng, 1)
    return torch.mv, [a, b[:, 0]], {}


def bmm(rng):
    batch, (rows, depth, columns) = rng.choice([1, 7, 900]), rng.choices([1, 2, 3, 3, 4, 4, 5], k=3)
    kind = mostly(rng, rng.choice(WIDE))
    return (
        torch.bmm,
        [
            tensor(rng, [batch, rows, depth], kind),
            tensor(rng, [batch, nearly(rng, depth), columns], kind),
        ],
        {},
    )


def convolution(rng):
    rank, channels, kind = (
        rng.randint(1, 3),
        rng.choice([1, 1, 3, 4]),
        rng.choice([torch.float32] * 3 + [torch.float64] * 2 + [torch.bfloat16]),
    )
    sides = rng.choices([[1, 30, 5000], [1, 9, 70], [1, 5, 12]][rank - 1], [1, 5, 5], k=rank)
    size, outputs = rng.choices([1, 2, 3, 5], k=rank), channels * rng.choice([1, 1, 2])
    x, weight = (
        plain(rng, [rng.choice([1, 2]), nearly(rng, channels), *sides], kind),
        plain(rng, [outputs, 1, *size], kind),
    )
    settings = [
        [1 + (rng.random() < 0.05)],
        [rng.randrange(n + (rng.random() < 0.05)) for n in size],
        [1],
        False,
        [0],
        channels,
    ]
    bias = rng.choice([None, tensor(rng, [outputs], kind)])
    if rng.random() < 0.6 or x.size(1) != channels:
        return torch.convolution, [x, weight, bias, *settings], {}
    out = [
        max((n + 2 * p - k) // settings[0][0] + 1, 1)
        for n, p, k in zip(sides, settings[1], size, strict=True)
    ]
    grad = tensor(rng, [len(x), outputs, *out], kind)
    return (
        aten.convolution_backward,
        [grad, x, weight, [outputs], *settings, [rng.random() < p for p in (0.7, 0.7, 0.3)]],
        {},
    )


def draws(method, kinds, parameters, rng):
    def draw(x, seed, earlier, own):
        generator = (torch.Generator() if own else torch.default_generator).manual_seed(seed)
        # This leaves a spare normal number in the state, if it is odd.
        torch.empty(earlier, dtype=torch.complex64).real.normal_(generator=generator)
        y = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)
        return method(y, *chosen, generator=generator if own else None), generator.get_state()

    chosen, kind = rng.choice(parameters), mostly(rng, rng.choice(kinds))
    sizes = rng.choice([shape(rng), [rng.randint(16, 5000)], [rng.randint(4, 70), 48]])
    return (
        draw,
        [
            plain(rng, sizes, kind),
            rng.getrandbits(40),
            rng.choice([0, 1, 311, 312]),
            rng.random() < 0.5,
        ],
        {},
    )


def sort(rng):
    x = tensor(rng, shape(rng), dtype(rng))
    keywords = {"dim": axis(rng, x), "descending": rng.random() < 0.5, "stable": True}
    if rng.random() < 0.2:
        sizes = rng.choice([[0], [3], list(x.shape)])
        keywords["out"] = plain(rng, sizes, x.dtype), plain(rng, sizes, torch.int64)
    return torch.sort, [x], keywords


def topk(rng):
    x = plain(rng, shape(rng), dtype(rng))
    x = rng.choice([x, x.contiguous(), x.contiguous()])
    k, dim = rng.choice([1, 1, 1, 2, 3, 5, 60, 0]), rng.choice([-1, -1, -1, axis(rng, x)])
    return torch.topk, [x, k, dim, rng.random() < 0.5, rng.random() < 0.9], {}


def median(rng):
    # Along an expanded axis, torch reads outside the tensor.
    x = tensor(rng, shape(rng), dtype(rng), expand=False)
    if rng.random() < 0.3:
        return lambda x: x.median() + 0, [x], {}
    return torch.median, [x, axis(rng, x), rng.random() < 0.5], {}


def unique(rng):
    kind, flags = (
        rng.choice([*INTEGERS, *FLOATS, torch.complex64]),
        [rng.random() < 0.6 for _ in range(3)],
    )
    x = plain(rng, rng.choice([shape(rng), [rng.choice([9, 300]), rng.randint(1, 5)]]), kind)
    x = x + 0 if kind in FLOATS and rng.random() < 0.8 else x
    if rng.random() < 0.5 or x.numel() > 5000 or (kind in FLOATS and x.isnan().any()):
        return torch._unique2, [x, *flags], {}
    return aten.unique_dim, [x, rng.choice([0, 0, 0, axis(rng, x)]), *flags], {}


def isin(rng):
    x = tensor(rng, shape(rng), dtype(rng))
    members = torch.cat([values(rng, rng.choice([0, 3, 200]), x.dtype), x.flatten()[::7]])
    return (
        torch.isin,
        [x, members[:: rng.choice([1, 2])].to(mostly(rng, x.dtype))],
        {"invert": rng.random() < 0.3},
    )


def rows_and_numbers(rng, low=0):
    kind = mostly(rng, rng.choice([torch.float32, torch.float32, torch.float64, torch.int64]))
    rows, count, inner = (
        rng.choice([1, 5, 300]),
        rng.choice([1, 20, 1500]),
        rng.choice([[], [1], [3], [19], [4, 8]]),
    )
    source = torch.Generator().manual_seed(rng.getrandbits(32))
    numbers = torch.randint(low * rows, rows, [2 * count], generator=source)[:: rng.choice([1, 2])][
        :count
    ]
    if rng.random() < 0.04:
        numbers[-1] = rng.choice([rows, -1 - rows, -1])
    return plain(rng, [rows, *inner], kind), numbers, plain(rng, [count, *inner], kind)


def scatter(name, rng):
    x, numbers, source = rows_and_numbers(rng)
    index = numbers.view(-1, *[1] * (x.dim() - 1)).expand_as(source)
    index = index.contiguous() if rng.random() < 0.1 else index
    how = {
        "reduce": rng.choice(["sum", "amax", "amin", "amax", "mean"]),
        "include_self": rng.random() < 0.5,
    }
    function = getattr(torch.Tensor, name + rng.choice(["", "_"]))
    function = function if name == "scatter_add" else torch.Tensor.scatter_reduce
    return function, [x, 0, index, source], how if name == "scatter_reduce" else {}


def index_add(rng):
    x, numbers, source = rows_and_numbers(rng)
    function = rng.choice([torch.Tensor.index_add, torch.Tensor.index_add_])
    return function, [x, rng.choice([0, -x.dim()]), numbers, source], {"alpha": nearly(rng, 1)}


def index_put_rows(rng):
    x, numbers, source = rows_and_numbers(rng, -1)

    def accumulate(*arguments):
        # With more threads, torch adds floats in no fixed order.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return torch.index_put(*arguments, accumulate=True)
        finally:
            torch.set_num_threads(threads)

    return accumulate, [x, [numbers], source], {}


def index_elements(rng):
    x, numbers, _ = rows_and_numbers(rng, -1)
    x = tensor(rng, [len(x), 7], dtype(rng))
    if rng.random() < 0.4:
        return aten.index, [x[:, 3], [numbers.contiguous()]], {}
    return aten.index, [x, [numbers, numbers.flip(0) % 14 - 7]], {}


def index_select(rng):
    x, numbers, _ = rows_and_numbers(rng)
    return torch.index_select, [tensor(rng, list(x.shape), dtype(rng)), 0, numbers], {}


def without_onednn(function, *arguments, **keywords):
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        return function(*arguments, **keywords)
    finally:
        torch.backends.mkldnn.enabled = before


def function(name, rng):
    x = tensor(rng, shape(rng), rng.choice([torch.float32] * 8 + [torch.float64, torch.uint8]))
    sizes, out = rng.choice([[0], [3], list(x.shape), list(x.shape)]), {}
    if rng.random() < 0.3:
        other = tensor(rng, sizes, rng.choice([torch.float32] * 8 + [torch.float64, torch.int64]))
        out["out"] = rng.choice([x, other, other, other])
    if name == "gelu":
        # Through oneDNN, torch makes a NaN of an infinity, and does not write to a strided `out`.
        form = {"approximate": rng.choice(["tanh", "none"] * 10 + ["other"])}
        return without_onednn, [F.gelu, x], out | form
    if name == "silu":
        if rng.random() < 0.3:
            return lambda x: F.silu(x.clone(), inplace=True), [x], {}
        return torch._C._nn.silu, [x], out
    if rng.random() < 0.3:
        return lambda x: getattr(x.clone(), name + "_")(), [x], {}
    return getattr(torch, name), [x], out


def softmax(function, rng):
    x = tensor(rng, shape(rng), mostly(rng, torch.float32))
    return function, [x, axis(rng, x)], {}


def grid_sample(rng):
    kind, batch = rng.choice([torch.float32, torch.float64]), rng.choice([1, 2])
    x = tensor(rng, [batch, rng.choice([1, 3]), *rng.choices([1, 2, 5, 9], k=3)], kind)
    grid = tensor(rng, [nearly(rng, batch), *rng.choices([1, 3, 8], k=3), 3], kind).nan_to_num(
        0, 1, -1
    )
    how = (
        rng.choice(["bilinear", "bilinear", "nearest"]),
        rng.choice(["zeros", "border", "reflection"]),
    )
    return F.grid_sample, [x, grid * rng.choice([0.2, 1]), *how, rng.random() < 0.5], {}


def images(rng):
    sides = rng.choices([1, 2, 7, 20, 50, 150], k=2)
    return plain(rng, [rng.choice([1, 2]), rng.choice([1, 3]), *sides], mostly(rng, torch.float32))


def interpolate(rng):
    # Whether a weight is 0 or tiny is a matter of rounding, and decides what an infinity gives.
    x, align = images(rng), rng.random() < 0.3
    x = x.nan_to_num(torch.nan, 9, -9) if x.dtype == torch.float32 else x
    scales = rng.choice([[None, None], [None, None], rng.choices([0.4, 1.7, 2.0], k=2)])
    size = [
        int(n * scale) if scale else rng.choice([1, 3, 14, 130, 200])
        for n, scale in zip(x.shape[2:], scales, strict=True)
    ]
    if rng.random() < 0.6:
        return aten.upsample_bilinear2d.default, [x, size, align, *scales], {}
    grad = plain(rng, [*x.shape[:2], *size], x.dtype)
    return aten.upsample_bilinear2d_backward, [grad, size, list(x.shape), align, *scales], {}


def avg_pool2d(rng):
    x, size = images(rng), rng.choices([1, 2, 3, 7], k=2)
    x = x[0] if rng.random() < 0.2 else x
    stride, padding = (
        rng.choice([[], rng.choices([1, 2, 3], k=2)]),
        [rng.randint(0, n // 2) for n in size],
    )
    settings = [
        size,
        stride,
        padding,
        rng.random() < 0.3,
        rng.random() < 0.5,
        rng.choice([None] * 9 + [5]),
    ]
    try:
        grad = plain(rng, list(F.avg_pool2d(x.float(), *settings).shape), x.dtype)
    except RuntimeError:
        grad = x
    if rng.random() < 0.6:
        return F.avg_pool2d, [x, *settings], {}
    return aten.avg_pool2d_backward, [grad, x, *settings], {}


T, WIDE = torch.Tensor, [torch.float32, torch.float64]
#: After a space comes what sets a second maker of one op apart.
MAKERS = {
    "mm": lambda rng: (torch.mm, list(factors(rng)), {}),
    "addmm": addmm,
    "mv": mv,
    "bmm": bmm,
    "convolution": convolution,
    "bernoulli": partial(
        draws, T.bernoulli_, FLOATS + INTEGERS, [[0], [1], [0.5], [0.9], [1e-3], [1.5]]
    ),
    "uniform": partial(
        draws, T.uniform_, WIDE, [[], [], [], [], [0, 1], [-0.1, 0.7], [5, 5.00001], [2, 2], [1, 0]]
    ),
    "normal": partial(
        draws, T.normal_, WIDE[:1], [[], [], [-3, 0.02], [1e6, 1e-3], [0, 0], [0, -1]]
    ),
    "exponential": partial(draws, T.exponential_, WIDE[:1], [[], [], [0.3], [1e9], [0]]),
    "randint": partial(
        draws,
        T.random_,
        INTEGERS[1:] + INTEGERS[-2:] * 2,
        [[0, 2], [3, 100], [-5, 128], [0, 2**28 - 1], [0, 2**28], [-(2**63), 2**63 - 1], [3, 3]],
    ),
    "sort": sort,
    "topk": topk,
    "median": median,
    "unique": unique,
    "isin": isin,
    **{name: partial(scatter, name) for name in ("scatter_add", "scatter_reduce")},
    "index_add": index_add,
    "index_put of rows": index_put_rows,
    "index of elements": index_elements,
    "index_select": index_select,
    **{name: partial(function, name) for name in ("sqrt", "exp", "log", "tanh", "gelu", "silu")},
    **{name: partial(softmax, getattr(torch, name)) for name in ("softmax", "log_softmax")},
    "grid_sample": grid_sample,
    "interpolate": interpolate,
    "avg_pool2d": avg_pool2d,
}
IN_PLACE = {T.scatter_add_, T.index_add_}
#: Their results are torch's within a few roundings of the largest.
CLOSE = {"mm", "addmm", "mv", "bmm", "convolution", "sqrt", "exp", "log", "tanh", "gelu"}
CLOSE |= {"silu", "softmax", "log_softmax", "grid_sample", "interpolate"}
UNSIGNED = {"scatter_reduce", "index_put of rows"}
