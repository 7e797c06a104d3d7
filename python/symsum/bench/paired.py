"""The row-paired kernels against composed torch, `torch.compile`, NumPy and Numba."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import symsum

from .floors import read_and_write
from .harness import Case, Contest, Run
from .peers import compiled, installed

SHAPES = [(10000, 100), (500000, 2), (1000, 1000)]
Kernel = Callable[[Tensor, Tensor], Tensor]


def _other_libraries(rbf: bool, a: Tensor, b: Tensor, gamma: float) -> dict[str, Run]:
    if not installed("numpy"):
        return {}
    import numpy as np

    x, y = a.numpy(), b.numpy()
    peers: dict[str, Run] = {
        "numpy": (lambda: np.exp(-gamma * np.vecdot(d := x - y, d)))
        if rbf
        else partial(np.vecdot, x, y)
    }
    if installed("numba"):
        import numba

        from . import loops

        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, len(os.sched_getaffinity(0))))
        # Starting Numba's OpenMP pool resets the count that torch shares with it.
        torch.set_num_threads(threads)
        peers["numba"] = partial(loops.paired(rbf, threads > 1), x, y, x.dtype.type(gamma))
    return peers


def _contest(
    rbf: bool, shape: tuple[int, int], dtype: torch.dtype, backward: bool, compile: bool
) -> Contest:
    a, b = (torch.rand(shape, dtype=dtype, requires_grad=backward) for _ in range(2))
    gamma, grad = 1 / shape[1] if rbf else 0.0, torch.rand(shape[0], dtype=dtype)

    def composed(a: Tensor, b: Tensor) -> Tensor:
        return torch.exp(-gamma * ((a - b) ** 2).sum(-1)) if rbf else (a * b).sum(-1)

    def both_ways(kernel: Kernel) -> tuple[Tensor, ...]:
        out = kernel(a, b)
        return out, *torch.autograd.grad(out, (a, b), grad)

    def run(kernel: Kernel) -> Run:
        return partial(both_ways, kernel) if backward else partial(kernel, a, b)

    peers = {"composed": run(composed)}
    if compile:
        peers["compiled"] = run(compiled(composed))
    floors = read_and_write([a, b], grad.nbytes)
    if backward:
        copies = [partial(torch.empty_like(x).copy_, x.detach()) for x in (a, b)]
        floors = [
            partial(lambda forward: (forward(), [copy() for copy in copies]), each)
            for each in floors
        ]
    else:
        peers |= _other_libraries(rbf, a, b, gamma)
    ours: Kernel = partial(symsum.paired_rbf, gamma=gamma) if rbf else symsum.paired_linear
    return Contest(
        run(ours),
        peers,
        {"paired_kernel": run(partial(symsum.paired_kernel, gamma=gamma))},
        lambda _: floors,
        1e-5,
    )


def cases(quick: bool, device: str) -> Iterator[Case]:
    for backward in (False, True):
        for name, rbf in (("rbf", True), ("linear", False)):
            for dtype in (torch.float64, torch.float32):
                for shape in SHAPES:
                    passes = "forward+backward" if backward else "forward"
                    yield Case(
                        f"{name} {passes} {str(dtype).removeprefix('torch.')}",
                        str(shape),
                        2 * shape[0] * shape[1] * dtype.itemsize,
                        partial(_contest, rbf, shape, dtype, backward, not quick),
                        quick=shape == SHAPES[0],
                    )
