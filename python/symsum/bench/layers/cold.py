"""Weights that are not in the cache, as those of a model with many layers are not."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..harness import Run

#: The memory that the weights are cut from. They cover at least 128 MiB of it.
BYTES = 160 << 20
#: Its elements repeat with this period, which is a whole number of cache lines in any dtype.
PERIOD = 64 * 251


def random(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Normal floats, or integers of 8 bits."""
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(-127, 128, shape, dtype=dtype)


@lru_cache(maxsize=2)
def _memory(dtype: torch.dtype) -> Tensor:
    return random([PERIOD], dtype).repeat(BYTES // dtype.itemsize // PERIOD)


class Weights:
    """Equal copies of a matrix, so that contenders agree whichever copy each is given."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype) -> None:
        count = math.prod(shape)
        runs = _memory(dtype).unfold(0, count, math.ceil(count / PERIOD) * PERIOD)
        self.copies = [run.view(shape) for run in runs]
        self._turns = itertools.cycle(range(len(self.copies)))

    def in_turn(self, call: Callable[[Any], Any], convert: Callable[[Tensor], Any]) -> Run:
        """Each call gets the copy that has waited longest, whoever made the calls before it."""
        copies, turns = list(map(convert, self.copies)), self._turns
        return lambda: call(copies[next(turns)])
