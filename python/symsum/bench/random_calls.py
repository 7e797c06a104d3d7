"""Calls on random shapes, dtypes and layouts, to find where symsum loses."""

import math
import random
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .harness import Case
from .switched import Make, contest, sparse

#: `y` and `mask` broadcast to `x`. `part` is a mask for the axes of `x` from `skip` on.
CODES = [
    *(f"x.{name}({{dims}})" for name in ("sum", "mean", "count_nonzero")),
    *("x.nonzero()", "torch.where(mask, x, y)", "x > 1", "x < y", "x.isnan()", "x.isfinite()"),
    *("bools & mask", "bools.any({dims})", "x.all({dims})", "bools.sum({dims})"),
    *("x.bool()", "bools.to(x.dtype)", "x.contiguous()", "target.copy_(x)"),
    *("x[{skip}part]", "target[{skip}part] = values", "x.masked_select(mask)"),
    *("target.masked_scatter_(mask, x)", "x.masked_fill(mask, 1)", "target.masked_fill_(mask, 1)"),
    *(
        "x.max({dim})",
        "x.amax({dims})",
        "x.aminmax(dim={dim})",
        "x.var({dims}, correction=0)",
        "x / y",
    ),
    *(f"torch.linalg.vector_norm(x, {order}, {{dims}})" for order in (1, 2, "torch.inf")),
]

_FLOATS = [torch.float32] * 6 + [torch.float64, torch.float16, torch.bfloat16] * 2
_DTYPES = [*_FLOATS, *[torch.int64, torch.bool] * 2, torch.uint8, torch.int32]
_NEEDS_FLOATS = ("mean", ".is", "var", "norm", "/", "relu", "paired")
_LENGTHS = (1, 2, 3, 4, 5, 8, 10, 16, 21, 32, 49, 64, 100, 256, 1000)


def draw_strides(
    rng: random.Random, shape: tuple[int, ...], expand: bool = True
) -> tuple[int, ...]:
    """Row-major or permuted; and at times stepped, sliced or expanded along one axis."""
    order, strides, span = list(range(len(shape))), [0] * len(shape), 1
    if rng.random() < 0.5:
        rng.shuffle(order)
    odd = rng.choice(order)
    kind = rng.choice(["dense"] * 6 + ["stepped", "sliced"] + ["expanded"] * expand)
    for axis in reversed(order):
        if axis != odd or kind != "expanded":
            strides[axis] = span * (1 + (axis == odd and kind == "stepped"))
            span = strides[axis] * (shape[axis] + 3 * (axis == odd and kind == "sliced"))
    return tuple(strides)


def draw(template: str, seed: int) -> tuple[str, str, int, Callable[[], Make]]:
    """A call on a thousand to four million elements: its code, label, bytes and operands."""
    rng = random.Random(f"{template} {seed}")
    size = 2 ** rng.uniform(10, 22)
    dtype = rng.choice(_FLOATS if any(word in template for word in _NEEDS_FLOATS) else _DTYPES)
    while math.prod(lengths := rng.choices(_LENGTHS, k=rng.choice([0, 1, 1, 2, 2, 3, 3]))) > size:
        pass
    lengths.insert(rng.randint(0, len(lengths)), round(size / math.prod(lengths)))
    shape, axes = tuple(lengths), range(len(lengths))
    dims = tuple(sorted(rng.sample(axes, rng.choice([1, rng.randint(1, len(axes))]))))
    density, skip = rng.choice([0, 0.01, 0.5, 1]), rng.choice([0, rng.choice(axes)])
    density = 1 if "/" in template else density
    code = template.format(dims=dims, dim=dims[0], skip=":, " * skip)

    own, part = (
        draw_strides(rng, shape, "target" not in code),
        shape[skip : rng.randint(skip, len(axes) - 1) + 1],
    )
    other = rng.choice(
        [own, own, draw_strides(rng, shape), tuple(n * rng.randint(0, 1) for n in own)]
    )
    layouts = {
        "x": (shape, other if "target" in code else own, dtype),
        "y": (shape, other, dtype),
        "target": (shape, own, dtype),
        "bools": (shape, own, torch.bool),
        "mask": (shape, other, torch.bool),
        "part": (part, draw_strides(rng, part, False), torch.bool),
    }
    layouts = {
        name: layouts[name] for name in compile(code, "", "exec").co_names if name in layouts
    }

    def make(made: dict[str, Tensor], name: str) -> Tensor | None:
        if name in layouts and name not in made:
            sizes, strides, kind = layouts[name]
            span = 1 + sum((n - 1) * stride for n, stride in zip(sizes, strides, strict=True))
            made[name] = sparse((span,), kind, density).as_strided(sizes, strides)
        if name == "values":
            return torch.as_tensor(make(made, "target"))[
                (*[slice(None)] * skip, make(made, "part"))
            ]
        return made.get(name)

    strides = " ".join(map(str, dict.fromkeys(strides for _, strides, _ in layouts.values())))
    label = f"{code}: {str(dtype)[6:]} {shape} by {strides} at {density:.0%}"
    return code, label, math.prod(shape) * dtype.itemsize, lambda: partial(make, {})


def case(template: str, seed: int) -> Case:
    """One under the switch."""
    code, label, size, maker = draw(template, seed)
    return Case("random", label, size, lambda: contest(code, maker(), floor=False))
