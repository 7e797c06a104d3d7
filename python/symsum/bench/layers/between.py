"""What a network does between its products, and the small calls of decoders and optimisers."""

from collections.abc import Iterator
from functools import partial

import torch

from ..harness import Case, Contest
from ..switched import BACKWARD
from .contests import case, contest

VOCABULARY = 49_152
#: The pool serves none of these, and to skip an op costs a little, so they are against stock torch.
SMALL = {
    "small calls with a number": ["x * 2.0", "x.add_(1.0)", "x > 0.5"],
    "small calls on two tensors": ["x + y"],
    "small calls that are left to torch": ["x.sum(1)", "x + y[0]"],
}


def _isin(members: int) -> Contest:
    return contest(partial(torch.isin, torch.arange(VOCABULARY), torch.arange(members)))


def cases() -> Iterator[Case]:
    for name, shape in [("silu", (1, 32, 120, 160)), ("gelu", (128, 3072))]:
        for passes in ("", BACKWARD):
            yield case("silu and gelu", f"{passes}F.{name}(x)", {"x": shape}, quick=not passes)
    for members in (1, 3):
        label = f"{VOCABULARY:,} integers against {members}"
        yield Case("isin", label, 8 * VOCABULARY, partial(_isin, members))
    for series, lines in SMALL.items():
        for code in lines:
            yield case(series, code, {name: (16, 64) for name in "xy" if name in code}, stock=True)
