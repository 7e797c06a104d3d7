"""Each suite's operators on awkward layouts, where dense inputs could hide a cliff.

These cases have no floor, since it would depend on the cache lines that a layout wastes.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import symsum

from .activation import composed_symsum
from .harness import Case, Contest, Run

Make = Callable[[], Tensor]

SHAPES = [(1000, 1000), (100000, 10), (500000, 2)]
LAYOUTS: dict[str, Callable[[int, int], Tensor]] = {
    "column-major": lambda rows, width: torch.randn(width, rows).t(),
    "every second": lambda rows, width: torch.randn(rows, 2 * width)[:, ::2],
    "with gaps": lambda rows, width: torch.randn(rows, width + 3)[:, :width],
    "one row expanded": lambda rows, width: torch.randn(width).expand(rows, width),
}
#: Pairs of shapes that broadcast: a shared row, a few centres, a Gram matrix, and one long row.
BROADCASTS = [
    ((500000, 2), (2,)),
    ((100000, 1, 3), (4, 3)),
    ((700, 1, 2), (700, 2)),
    ((1000000,), (1000000,)),
]


def _symsum(make: Make) -> Contest:
    x = make()
    peers = {"composed": partial(composed_symsum, x)}
    return Contest(partial(symsum.symsum, x), peers, {"relu": x.relu})


def _sum(dim: int, make: Make) -> Contest:
    x = make()
    return Contest(partial(symsum.sum, x, dim), {"torch": partial(x.sum, dim)}, tolerance=1e-3)


def _find(make: Make) -> Contest:
    x = make()
    return Contest(partial(symsum.find, x, ">", 1), {"torch": lambda: torch.where(x > 1)})


def _where(make: Make) -> Contest:
    a, b = make(), make()
    mask = a > 0
    return Contest(partial(symsum.where, mask, a, b), {"torch": partial(torch.where, mask, a, b)})


def _rbf(backward: bool, make: Make, other: Make | None = None) -> Contest:
    a, b = make().requires_grad_(backward), (other or make)().requires_grad_(backward)
    gamma = 1 / a.size(-1)
    grad = torch.rand(torch.broadcast_shapes(a.shape, b.shape)[:-1])

    def run(kernel: Run) -> Run:
        return (lambda: torch.autograd.grad(kernel(), (a, b), grad)) if backward else kernel

    composed = run(lambda: torch.exp(-gamma * ((a - b) ** 2).sum(-1)))
    ours = run(partial(symsum.paired_rbf, a, b, gamma))
    return Contest(ours, {"composed": composed}, tolerance=1e-3)


SERIES: dict[str, dict[str, Callable[..., Contest]]] = {
    "activation": {"symsum forward": _symsum},
    "sum": {"sum over dim 0": partial(_sum, 0), "sum over dim 1": partial(_sum, 1)},
    "search": {"find": _find, "where": _where},
    "paired": {"rbf forward": partial(_rbf, False), "rbf forward+backward": partial(_rbf, True)},
}


def cases(suite: str) -> Iterator[Case]:
    for name, contest in SERIES.get(suite, {}).items():
        series = f"layouts: {name}"
        for layout, make in LAYOUTS.items():
            for shape in SHAPES:
                prepare = partial(contest, partial(make, *shape))
                yield Case(series, f"{layout} {shape}", 4 * math.prod(shape), prepare)
        for a, b in BROADCASTS if suite == "paired" else []:
            prepare = partial(contest, partial(torch.randn, a), partial(torch.randn, b))
            yield Case(series, f"{a} with {b}", 4 * (math.prod(a) + math.prod(b)), prepare)
