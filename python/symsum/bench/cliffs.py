"""Calls on which torch might beat the plain functions: Gram matrices, tiny tensors, and a sweep
over random layouts, dtypes and sizes. Then calls of odd shapes under the switch, which the suite
follows with `search_for_cliffs`."""

import ast
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

import symsum

from . import random_calls
from .harness import Case, Contest, Run
from .switched import BACKWARD, Make, as_function, contest, operands_of

#: Rows on each side of a Gram matrix, and their widths.
ROWS, WIDTHS = 1000, (16, 64, 256, 1024)
#: Calls of each function in the sweep.
SWEEP = 12

#: Each function, and then torch's way to its result. The names are those of `random_calls`.
CALLS = [
    "symsum.symsum(x, {dim}), x.relu() + x.clamp_max(0).roll(x.size({dim}) // 2, {dim})",
    "symsum.sum(x, {dims}), x.sum({dims})",
    "symsum.mean(x, {dims}), x.mean({dims})",
    "symsum.count_nonzero(x, {dims}), x.count_nonzero({dims})",
    "symsum.nonzero(x), x.nonzero()",
    "symsum.where(mask, x, y), torch.where(mask, x, y)",
    "symsum.find(x, '>', 1), torch.where(x > 1)",
    "symsum.count(x, '>', 1), (x > 1).count_nonzero()",
    "symsum.paired_linear(x, y), torch.linalg.vecdot(x, y)",
    "symsum.paired_rbf(x, y, 1e-6), (-1e-6 * (x - y).square().sum(-1)).exp()",
]
AWKWARD = [
    "symsum.paired_linear(a.t(), b.t()), torch.linalg.vecdot(a.t(), b.t())",
    "symsum.find(a.t(), '>', 1), torch.where(a.t() > 1)",
    *(
        f"symsum.sum({view}, {dims}), {view}.sum({dims})"
        for view in ("longs[:, ::2]", "longs[:, :1000]", "longs.view(-1, 8)[:, :3]")
        for dims in (0, 1, (0, 1))
    ),
]
#: Shapes and data on which a kernel of ours would be far slower than torch's, if it took them all.
ODD: dict[str, dict[str, Callable[[], Tensor]]] = {
    **{
        passes + "F.avg_pool1d(x, 255, 1)": {"x": lambda: torch.randn(1, 4, 16000)}
        for passes in ("", BACKWARD)
    },
    BACKWARD + "F.conv3d(x, w)": {
        "x": lambda: torch.randn(1, 1, 500, 32, 32),
        "w": lambda: torch.randn(4, 1, 500, 1, 1),
    },
    BACKWARD + "F.conv2d(x, w, groups=4)": {
        "x": lambda: torch.randn(16, 4, 64, 500),
        "w": lambda: torch.randn(8, 1, 64, 1),
    },
    "F.avg_pool2d(x, 4)": {"x": lambda: torch.randn(128, 512, 4, 4)},
    "F.interpolate(x, 4, mode='bilinear')": {"x": lambda: torch.randn(128, 512, 2, 2)},
    "x.sort()": {"x": lambda: torch.randn(50_000, 16).sort().values},
    "x.topk(4)": {"x": lambda: torch.randn(20_000, 64).sort().values},
    "x.index_add_(0, numbers, rows)": {
        **dict.fromkeys(["x", "rows"], lambda: torch.zeros(32, 100_000)),
        "numbers": lambda: torch.randperm(32),
    },
    "x.unique()": {"x": lambda: torch.randint(2**31, (1_000_000,), dtype=torch.int32)},
}
_OPERANDS: dict[str, Callable[[], Tensor]] = {
    **dict.fromkeys("xy", lambda: torch.randn(8, 64)),
    "mask": lambda: torch.rand(8, 64) < 0.5,
    **dict.fromkeys("ab", lambda: torch.randn(1000, 1000)),
    "longs": lambda: torch.randint(9, (1000, 2000)),
}


def _operand(name: str) -> Tensor | None:
    return _OPERANDS[name]() if name in _OPERANDS else None


def _ours(code: str) -> str:
    return ast.unparse(_both(code)[0])


def _both(code: str) -> list[ast.expr]:
    pair = ast.parse(code, mode="eval").body
    assert isinstance(pair, ast.Tuple)
    return pair.elts


def _contest(code: str, maker: Callable[[], Make]) -> Contest:
    operands = operands_of(code, maker())
    ours, theirs = (as_function(ast.unparse(each), operands) for each in _both(code))
    floats = [x for x in operands.values() if x.is_floating_point()]
    # Torch rounds some sums of halves at every step.
    tolerance = 0 if not floats else 1 if floats[0].itemsize == 2 else 1e-3
    return Contest(ours, {"torch": theirs}, tolerance=tolerance)


def _odd_contest(code: str) -> Contest:
    return contest(code, lambda name: ODD[code][name]() if name in ODD[code] else None, floor=False)


def gram(rbf: bool, width: int, backward: bool) -> Contest:
    a, b = (torch.randn(ROWS, width, requires_grad=backward) for _ in "ab")
    gamma, grad = 0.5 / width, torch.rand(ROWS, ROWS)

    def ours() -> Tensor:
        pairs = a[:, None], b[None]
        return symsum.paired_rbf(*pairs, gamma) if rbf else symsum.paired_linear(*pairs)

    def by_matmul() -> Tensor:
        if not rbf:
            return a @ b.t()
        squares = a.square().sum(1, keepdim=True) + b.square().sum(1)
        return torch.addmm(squares, a, b.t(), beta=-gamma, alpha=2 * gamma).exp_()

    def run(kernel: Run) -> Run:
        return (lambda: torch.autograd.grad(kernel(), (a, b), grad)) if backward else kernel

    return Contest(run(ours), {"matmul": run(by_matmul)}, tolerance=1e-4)


def cases(quick: bool, device: str) -> Iterator[Case]:
    for name, backward, width in product(("rbf", "linear"), (False, True), WIDTHS):
        series = f"Gram matrix, {name} {'forward+backward' if backward else 'forward'}"
        prepare = partial(gram, name == "rbf", width, backward)
        yield Case(series, f"width {width}", 8 * ROWS * width, prepare, quick=width == 64)
    small = [code.format(dim=1, dims=1) for code in CALLS]
    for series, size, lines in [("8 × 64", 2048, small), ("awkward", 8_000_000, AWKWARD)]:
        for code in lines:
            yield Case(series, _ours(code), size, partial(_contest, code, lambda: _operand), True)
    for code in ODD:
        yield Case("odd shapes under the switch", code, 4_000_000, partial(_odd_contest, code))
    for template, seed in product(CALLS, range(SWEEP)):
        code, label, size, maker = random_calls.draw(template, seed)
        series, label = f"sweep of {code.partition('(')[0]}", label.replace(code, _ours(code))
        yield Case(series, label, size, partial(_contest, code, maker), quick=seed == 0)
