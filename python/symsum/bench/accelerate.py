"""The switch's sample calls at every size, and random calls."""

from collections.abc import Iterator
from functools import partial

from . import operands, random_calls
from .harness import Case
from .samples import CALLS, SIZE
from .switched import contest

#: The last is 64 MiB of float32.
SIZES = (100, 1000, 4000, 16_000, 64_000, 250_000, SIZE, 2**24)
#: Calls of each kind in the random series.
RANDOM_CALLS = 8


def cases(quick: bool, device: str) -> Iterator[Case]:
    for size in SIZES:
        for code in CALLS:
            prepare = partial(contest, code, operands.of_size(size))
            yield Case(f"{size:,} elements", code, 4 * size, prepare, size == SIZE)
    for code in random_calls.CODES:
        yield from (random_calls.case(code, seed) for seed in range(RANDOM_CALLS))
