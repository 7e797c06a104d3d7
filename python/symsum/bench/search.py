"""Finding, counting and selecting, against torch and NumPy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import symsum

from .floors import read_and_write
from .harness import Case, Contest, Run
from .peers import installed

DENSITIES = (0, 0.001, 0.01, 0.1, 0.5, 0.9, 1)


def _contest(x: Tensor, ours: Run, theirs: Run, numpy: Callable[[Any, Any], Any]) -> Contest:
    peers = {"torch": theirs}
    if installed("numpy"):
        import numpy as np

        peers["numpy"] = partial(numpy, np, x.numpy())
    return Contest(ours, peers, {}, partial(read_and_write, [x]))


def _flatnonzero(np: Any, x: Any) -> Any:
    """NumPy finds true bytes much faster than other non-zeros, even with the mask to make."""
    return np.flatnonzero(x if x.dtype == bool else x != 0)


def _zeros(rows: int) -> Contest:
    t = torch.randint(100, (rows, 1000))
    return _contest(
        t,
        partial(symsum.find, t, "==", 0),
        lambda: torch.where(t == 0),
        lambda np, t: divmod(np.flatnonzero(t == 0), 1000),
    )


def _sparse(op: str, rows: int, dtype: torch.dtype, density: float) -> Contest:
    x = ((torch.rand(rows, 2048) < density) * (1 + torch.rand(rows, 2048))).to(dtype)
    if op == "nonzero":
        return _contest(
            x,
            partial(symsum.nonzero, x, as_tuple=True),
            partial(torch.nonzero, x, as_tuple=True),
            lambda np, x: divmod(_flatnonzero(np, x), 2048),
        )
    if op == "find flat":
        return _contest(
            x,
            partial(symsum.find, x, "!=", 0, flat=True),
            lambda: x.view(-1).nonzero().view(-1),
            _flatnonzero,
        )
    if op == "count_nonzero":
        return _contest(
            x,
            partial(symsum.count_nonzero, x),
            partial(torch.count_nonzero, x),
            lambda np, x: np.count_nonzero(x if x.dtype == bool else x != 0),
        )
    return _contest(
        x,
        partial(symsum.count, x, ">", 0),
        lambda: torch.count_nonzero(x > 0),
        lambda np, x: np.count_nonzero(x > x.dtype.type(0)),
    )


def _where(rows: int) -> Contest:
    mask, a, b = torch.rand(rows, 1000) < 0.5, torch.rand(rows, 1000), torch.rand(rows, 1000)
    ours, theirs = partial(symsum.where, mask, a, b), partial(torch.where, mask, a, b)
    contest = _contest(mask, ours, theirs, lambda np, mask: np.where(mask, a.numpy(), b.numpy()))
    contest.yardsticks = {"a + b": partial(torch.add, a, b)}
    contest.floors = partial(read_and_write, [mask, a, b])
    return contest


def cases(quick: bool, device: str) -> Iterator[Case]:
    # Each workload also runs at ten times its size, to show that time grows in proportion.
    for rows in (1000, 10000):
        yield Case(
            "find == 0 int64", str((rows, 1000)), rows * 8000, partial(_zeros, rows), rows == 1000
        )
        yield Case(
            "where float32", str((rows, 1000)), rows * 9000, partial(_where, rows), rows == 1000
        )
    for op in ("nonzero", "find flat", "count_nonzero", "count"):
        densities = (0.01, 0.5) if op.startswith("count") else DENSITIES
        for dtype in (torch.float32, torch.bool):
            for rows, density in [*((2048, density) for density in densities), (20480, 0.01)]:
                yield Case(
                    f"{op} {str(dtype).removeprefix('torch.')}",
                    f"({rows}, 2048) at {density:.1%}",
                    rows * 2048 * dtype.itemsize,
                    partial(_sparse, op, rows, dtype, density),
                    quick=rows == 2048 and density in (0.01, 0.5),
                )
