"""The searches. Each draws a call of an op under the switch, and returns its code."""

import math
from collections.abc import Callable
from functools import partial

import torch

from ..switched import BACKWARD
from . import layers, products
from .draw import FEWEST, FLOATS, MOST, NUMBERS, Draw

#: The most multiplications in a filter or a pooling.
WORK = 10**8
WIDE = (torch.float32, torch.float32, torch.float32, torch.float64)


def _on_one(template: str, dtypes: list[torch.dtype], draw: Draw, fewest: int = FEWEST) -> str:
    shape, dtype = draw.shape(fewest=fewest), draw.one_of(*dtypes)
    draw.mask("x", shape) if dtype == torch.bool else draw.values("x", shape, dtype)
    dims = draw.dims(shape)
    return template.format(dims=dims, dim=dims[0], order=draw.one_of(1, 2, "torch.inf"))


def _compare(sign: str, draw: Draw) -> str:
    shape, dtype = draw.shape(), draw.one_of(*NUMBERS)
    draw.values("x", shape, dtype)
    return f"x {sign} {draw.one_of('1', draw.values('y', draw.broadcast(shape), dtype))}"


def _logic(sign: str, draw: Draw) -> str:
    shape = draw.shape(fewest=2**13)
    return f"{draw.mask('x', shape)} {sign} {draw.mask('y', draw.broadcast(shape))}"


def _arithmetic(sign: str, draw: Draw) -> str:
    shape, dtype = (
        [*draw.shape(1, 2, fewest=2**12, most=MOST // 4), draw.length(1, 6)],
        draw.one_of(*WIDE),
    )
    draw.values("x", shape, dtype, odd=0.1)
    return f"x {sign} {draw.values('y', [draw.one_of(size, 1) for size in shape], dtype)}"


def _small(name: str, draw: Draw) -> str:
    """Arithmetic or a comparison on a few contiguous float32."""
    shape = draw.shape(fewest=1, most=2**15)
    draw.values("x", shape, torch.float32, odd=0)
    if name not in _SIGNS and draw.one_of(True, False):
        # Any other number would take the values to infinity or to zero, call by call.
        draw.operands["ones"] = torch.ones(shape)
        return f"x.{name}_({draw.one_of('1.0', 'ones')})"
    other = draw.one_of("2", "0.5", "y", "y")
    return f"x.{name}({draw.values('y', shape, torch.float32, odd=0) if other == 'y' else other})"


def _masked(template: str, draw: Draw) -> str:
    shape, dtype = draw.shape(), draw.one_of(*NUMBERS)
    for name in ("target", "x"):
        if name in template:
            draw.values(name, shape, dtype)
    draw.mask("mask", draw.broadcast(shape))
    if "other" in template:
        draw.values("other", draw.one_of([], draw.broadcast(shape)), dtype)
    return template if "_(" in template else draw.either_pass(template)


def _copy(draw: Draw) -> str:
    shape, dtype = draw.shape(fewest=2**13), draw.one_of(*NUMBERS)
    if draw.one_of(True, False):
        return f"{draw.values('target', shape, dtype)}.copy_({draw.mask('x', shape)})"
    draw.values("x", shape, dtype, odd=1)
    return draw.one_of("x.contiguous()", "x.contiguous()", "x.bool()")


def _by_mask(draw: Draw) -> str:
    shape = draw.shape()
    first = draw.one_of(0, draw.rng.randrange(len(shape)))
    draw.values("target", shape, draw.one_of(*NUMBERS))
    draw.mask("mask", shape[first : draw.rng.randint(first + 1, len(shape))])
    return f"target[{':, ' * first}mask]"


def _rows(draw: Draw, dtypes: list[torch.dtype]) -> tuple[int, int, torch.dtype]:
    """Makes `target` and the `numbers` of some rows. Returns their count, width and dtype."""
    count, width = draw.shape(2)
    rows, dtype = draw.length(1, MOST // width), draw.one_of(*dtypes)
    draw.values("target", [rows, width], dtype, odd=0.1)
    draw.numbers("numbers", count, rows)
    return count, width, dtype


def _index(draw: Draw) -> str:
    if draw.one_of(True, False):
        return _by_mask(draw)
    count, width, _ = _rows(draw, NUMBERS)
    columns = draw.numbers("columns", count, width)
    return draw.one_of("target[numbers]", "target[:, 0][numbers]", f"target[numbers, {columns}]")


def _index_select(draw: Draw) -> str:
    _rows(draw, NUMBERS)
    return "target.index_select(0, numbers)"


def _scatter(template: str, draw: Draw) -> str:
    count, width, dtype = _rows(draw, [*WIDE, torch.int64])
    draw.values("x", [count, width], dtype, odd=0.2)
    how = draw.one_of("'sum'", "'amax'", "'amin', include_self=False")
    index = "numbers[:, None].expand_as(x)"
    return template.format(_=draw.one_of("", "_"), index=index, how=how)


def _index_put(draw: Draw) -> str:
    if draw.one_of(True, False):
        return _scatter("target.index_put{_}((numbers,), x, True)", draw)
    place = _by_mask(draw)
    draw.operands["x"] = x = eval(place, draw.operands.copy())
    return draw.one_of(
        f"{place} = x", BACKWARD + place if x.is_floating_point() else f"{place} = x"
    )


def _images(draw: Draw, dtype: torch.dtype, fewest: int = 2**13) -> list[int]:
    """Makes `x`, whose images are often about square."""
    planes, height, width = draw.shape(3, fewest=fewest)
    if draw.one_of(True, False):
        height = width = math.isqrt(height * width)
    channels = draw.length(1, planes)
    draw.values("x", shape := [planes // channels, channels, height, width], dtype, odd=0.15)
    return shape


def _pool(name: str, dtypes: list[torch.dtype], longest: int, draw: Draw) -> str:
    sides = _images(draw, draw.one_of(*dtypes))[2:]
    size = [draw.length(1, min(side, longest)) for side in sides]
    size = draw.one_of(size, [min(*sides, draw.length(2, 7))] * 2)
    stride = draw.one_of(size, [1, 1], [2, 2], [draw.length(1, 2 * side) for side in size])
    if draw.operands["x"].numel() * math.prod(size) > WORK * math.prod(stride) // 4:
        stride = size
    padding = draw.one_of([0, 0], [side // 2 for side in size])
    code = f"F.{name}(x, {size}, {stride}, {padding})"
    return draw.either_pass(code) if name == "avg_pool2d" else code


def _interpolate(draw: Draw) -> str:
    shape = _images(draw, torch.float32)
    most = min(8, (2 * MOST / math.prod(shape)) ** 0.5)
    scales = [draw.length(12, 100 * most) / 100 for _ in "hw"]
    scales = draw.one_of(scales, scales[:1] * 2, [2, 2])
    size = [max(int(side * scale), 1) for side, scale in zip(shape[2:], scales, strict=True)]
    return draw.either_pass(f"F.interpolate(x, {size}, mode='bilinear')")


def _grid_sample(draw: Draw) -> str:
    dtype, batch, channels = draw.one_of(*WIDE), draw.length(1, 8), draw.length(1, 32)
    sizes = [draw.shape(3, fewest=64, most=MOST // 8 // (batch * channels)) for _ in "xg"]
    draw.values("x", [batch, channels, *sizes[0]], dtype, odd=0.2)
    draw.values("grid", [batch, *sizes[1], 3], dtype, odd=0)
    draw.operands["grid"] = draw.operands["grid"] * 0.55 - 1.1
    mode, outside = draw.one_of("bilinear", "nearest"), draw.one_of("zeros", "border", "reflection")
    return f"F.grid_sample(x, grid, {mode!r}, {outside!r}, {draw.one_of(True, False)})"


def _batch_norm(draw: Draw) -> str:
    shape, dtype = draw.shape(2, 3, 4, 4, fewest=2**13), draw.one_of(*FLOATS)
    draw.values("x", shape, dtype, odd=0.3)
    for name in ("mean", "variance", "weight", "bias"):
        draw.operands[name] = torch.ones(shape[1], dtype=dtype)
    training = draw.one_of(True, True, False) and math.prod(shape) > shape[1]
    return draw.either_pass(f"F.batch_norm(x, mean, variance, weight, bias, {training})")


def _filter(draw: Draw) -> str:
    rank, inputs, dtype = draw.one_of(1, 2, 2, 3), draw.one_of(1, 1, 2, 3, 4), draw.one_of(*WIDE)
    outputs = inputs * draw.one_of(1, draw.length(1, 8 // inputs))
    batch, *sides = draw.shape(rank + 1, fewest=64, most=MOST // 2 // outputs)
    taps, size = min(WORK // 8 // (batch * outputs * math.prod(sides)), 1024), [1] * rank
    for axis in draw.rng.sample(range(rank), rank):
        longest = max(min(sides[axis], taps // math.prod(size)), 1)
        size[axis] = draw.one_of(longest, *[draw.length(1, longest)] * 2)
    size = draw.one_of(size, [min(side, 3) for side in sides])
    draw.values("x", [batch, inputs, *sides], dtype, odd=0.1)
    draw.values("w", [outputs, 1, *size], dtype, odd=0)
    padding = draw.one_of(0, [side // 2 for side in size])
    tensors = draw.one_of("x, w", "weight=w, input=x")
    return draw.either_pass(f"F.conv{rank}d({tensors}, padding={padding}, groups={inputs})")


def _random(call: str, dtypes: list[torch.dtype], draw: Draw) -> str:
    draw.values("target", draw.shape(fewest=500, most=MOST // 4), draw.one_of(*dtypes), odd=0.1)
    return f"target.{call.format(limit=draw.length(2, 2**30))}"


def _along(template: str, dtypes: list[torch.dtype], draw: Draw, fewest: int = FEWEST) -> str:
    """An op on each line, which most often lies along the last axis."""
    shape, dtype = draw.shape(1, 2, 2, 2, 3, fewest=fewest, most=MOST // 4), draw.one_of(*dtypes)
    draw.mask("x", shape) if dtype == torch.bool else draw.values("x", shape, dtype, odd=0.2)
    dim = draw.one_of(-1, -1, draw.dims(shape)[0])
    k, flag = draw.length(1, shape[dim] / draw.one_of(1, 16)), draw.one_of(True, False)
    return template.format(dim=dim, k=k, flag=flag, stable=draw.one_of(True, False))


def _median(draw: Draw) -> str:
    return _along(draw.one_of("x.median({dim})", "x.median({dim})", "x.median()"), NUMBERS, draw)


def _unique(draw: Draw) -> str:
    flags = f"return_inverse={draw.one_of(True, False)}, return_counts={draw.one_of(True, False)}"
    if draw.one_of(True, True, False):
        draw.values("x", [draw.length(50, MOST // 4)], draw.one_of(*NUMBERS, torch.int32), odd=0)
        return f"x.unique({flags})"
    draw.values("x", [draw.length(4, 4000), draw.length(1, 32)], draw.one_of(*NUMBERS), odd=0.2)
    return f"x.unique({flags}, dim=0)"


def _isin(draw: Draw) -> str:
    shape, dtype = (
        draw.shape(most=MOST // 8),
        draw.one_of(*WIDE, torch.int64, torch.int64, torch.int32),
    )
    draw.values("x", shape, dtype, odd=0.2)
    return f"torch.isin(x, {draw.values('y', [draw.length(1, math.prod(shape))], dtype, odd=0)})"


def _isin_few(draw: Draw) -> str:
    dtype = draw.one_of(torch.int64, torch.int64, torch.int64, torch.int32, torch.uint8)
    draw.values("x", draw.shape(), dtype, odd=0.2)
    draw.values("y", draw.one_of([], [1], [2], [3], [4]), dtype, odd=0)
    return f"torch.isin(x, y, invert={draw.one_of(False, False, True)})"


def _softmax(name: str, draw: Draw) -> str:
    shape = [*draw.shape(1, 2, fewest=64, most=MOST // 32), draw.length(1, 40)]
    return f"{draw.values('x', shape, torch.float32, odd=0.3)}.{name}(-1)"


def _function(template: str, draw: Draw) -> str:
    """These take every call, so the smallest count too."""
    shape = draw.shape(fewest=1)
    draw.values("x", shape, torch.float32)
    return template.format(
        draw.one_of("", "", f", out={draw.values('target', shape, torch.float32)}")
    )


def _activation(name: str, draw: Draw) -> str:
    """These take every call too, in both passes."""
    shape = draw.shape(fewest=1)
    order = draw.one_of(None, None, draw.rng.sample(range(len(shape)), len(shape)))
    return draw.either_pass(f"F.{name}({draw.signed('x', shape, torch.float32, order, odd=0.3)})")


_ALL, _SINGLE = [*NUMBERS, torch.bool], [torch.float32]
_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

#: A search's name is that of its op. Where an op has several, more words follow.
CALLS: dict[str, Callable[[Draw], str]] = {
    **{name: partial(_on_one, f"x.{name}({{dims}})", _ALL) for name in ("sum", "count_nonzero")},
    "mean": partial(_on_one, "x.mean({dims})", FLOATS, fewest=100),
    "nonzero": partial(_on_one, "x.nonzero()", _ALL + [torch.bool] * 12),
    "where": partial(_masked, "torch.where(mask, x, other)"),
    **{name: partial(_compare, sign) for name, sign in _SIGNS.items()},
    **{name: partial(_on_one, f"x.{name}()", FLOATS) for name in ("isnan", "isinf")},
    **{
        f"bitwise_{name}": partial(_logic, sign)
        for name, sign in {"and": "&", "or": "|", "xor": "^"}.items()
    },
    **{
        name: partial(_on_one, f"x.{name}({{dims}})", _ALL + [torch.bool] * 12)
        for name in ("any", "all")
    },
    "index": _index,
    "index_select": _index_select,
    "index_put": _index_put,
    "masked_select": partial(_masked, "x.masked_select(mask)"),
    "masked_scatter": partial(_masked, "target.masked_scatter_(mask, x)"),
    "masked_fill": lambda draw: _masked(
        draw.one_of("x.masked_fill(mask, 1)", "target.masked_fill_(mask, 1)"), draw
    ),
    "copy": _copy,
    **{
        name: partial(_on_one, f"x.{name}({{dim}})", NUMBERS)
        for name in ("argmax", "argmin", "max", "min")
    },
    **{
        name: partial(_on_one, f"x.{name}({{dims}})", NUMBERS, fewest=2**14)
        for name in ("amax", "amin")
    },
    "aminmax": partial(_on_one, "x.aminmax(dim={dim})", NUMBERS),
    **{
        name: partial(_on_one, f"x.{name}({{dims}}, correction=0)", FLOATS)
        for name in ("var", "std")
    },
    "norm": partial(_on_one, "torch.linalg.vector_norm(x, {order}, {dims})", FLOATS),
    **{
        name: partial(_arithmetic, sign)
        for name, sign in {"add": "+", "sub": "-", "mul": "*", "div": "/"}.items()
    },
    **{
        f"{name} of small tensors": partial(_small, name)
        for name in (*_SIGNS, "add", "sub", "mul", "div")
    },
    "max_pool2d": partial(_pool, "max_pool2d", FLOATS, 32),
    "batch_norm": _batch_norm,
    "mm": partial(products.plain, False),
    "mm of few rows": partial(products.thin, "x @ w"),
    "addmm": partial(products.with_addend, False),
    "addmm of few rows": partial(products.thin, "torch.addmm(mat1=x, mat2=w, input=bias)"),
    "mv": partial(products.thin, "w.T @ x[0]"),
    "bmm": partial(products.plain, True),
    "bmm of small matrices": products.of_small_matrices,
    "baddbmm": partial(products.with_addend, True),
    "int_mm": products.of_integers,
    "convolution of filters": _filter,
    "convolution of layers": partial(layers.convolution, layers.usual_layer),
    "convolution of depthwise layers": partial(layers.convolution, layers.depthwise_layer),
    "convolution of signals": partial(layers.convolution, layers.signal_layer),
    "convolution of odd layers": partial(layers.convolution, layers.odd_layer),
    "attention": layers.attention,
    "bernoulli": partial(_random, "bernoulli_(0.3)", NUMBERS),
    "uniform": partial(_random, "uniform_()", list(WIDE)),
    "normal": partial(_random, "normal_()", _SINGLE),
    "exponential": partial(_random, "exponential_()", _SINGLE),
    "randint": partial(_random, "random_(0, {limit})", [torch.int64, torch.int32]),
    "sort": partial(
        _along, "x.sort(stable={stable}, dim={dim}, descending={flag})", _ALL, fewest=8
    ),
    "topk": partial(_along, "x.topk({k}, {dim}, {flag})", NUMBERS, fewest=2**13),
    "median": _median,
    "unique": _unique,
    "isin": _isin,
    "isin of a few integers": _isin_few,
    "scatter_add": partial(_scatter, "target.scatter_add{_}(0, {index}, x)"),
    "scatter_reduce": partial(_scatter, "target.scatter_reduce{_}(0, {index}, x, {how})"),
    "index_add": partial(_scatter, "target.index_add{_}(0, numbers, x)"),
    **{name: partial(_function, f"torch.{name}(x{{}})") for name in ("sqrt", "exp", "log", "tanh")},
    **{name: partial(_activation, name) for name in ("gelu", "silu")},
    "gelu by tanh": partial(_function, "F.gelu(x, approximate='tanh'{})"),
    **{name: partial(_softmax, name) for name in ("softmax", "log_softmax")},
    "grid_sample": _grid_sample,
    "interpolate": _interpolate,
    "avg_pool2d": partial(_pool, "avg_pool2d", _SINGLE, 256),
}


def op_of(search: str) -> str:
    return search.partition(" ")[0]
