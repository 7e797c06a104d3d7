"""A network's layers under the switch, in a series for each kind of call.

`contests.py` says who is timed and how, and `report.py` sums the series up.
"""

from collections.abc import Iterator

from ..harness import Case
from . import attention, between, convolutions, networks, products


def cases(quick: bool, device: str) -> Iterator[Case]:
    for kind in (products, convolutions, attention, between, networks):
        yield from kind.cases()
