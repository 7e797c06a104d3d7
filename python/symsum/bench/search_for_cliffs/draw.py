"""Random sizes, layouts and data for one call."""

import math
import random
from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

from ..random_calls import draw_strides
from ..switched import BACKWARD

Item = TypeVar("Item")
Shape = Sequence[int]

FLOATS = [torch.float32] * 6 + [torch.float64, torch.float16, torch.bfloat16]
NUMBERS = [*FLOATS, torch.int64, torch.int64, torch.int32, torch.uint8]
LAYER_FLOATS = [torch.float32] * 10 + [torch.float16, torch.bfloat16]
#: The fewest and the most elements of a call's largest tensor.
FEWEST, MOST = 2**10, 2**21
#: Real data is often not random, and branches and caches then behave otherwise.
DATA = ("random", "random", "random", "ascending", "descending", "constant", "skewed", "few")


def most_multiply_adds(dtype: torch.dtype) -> int:
    """In a layer. Where the processor has no product of a narrow dtype, torch's is very slow."""
    return 3 * 10**8 if dtype.itemsize > 2 else 10**7


@cache
def _noise() -> Tensor:
    return torch.rand(MOST + 1, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def _fractions(count: int, data: str) -> Tensor:
    """So many numbers from 0 to under 1."""
    if data in ("ascending", "descending", "constant"):
        ends = {"ascending": (0, 0.999), "descending": (0.999, 0), "constant": (0.5, 0.5)}[data]
        return torch.linspace(*ends, count, dtype=torch.float64)
    noise = _noise()[:count] if count <= MOST else _noise().repeat(count // MOST + 1)[:count]
    return noise**8 if data == "skewed" else (noise * 5).floor() / 5 if data == "few" else noise


def _span(sizes: Shape, strides: Shape) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


class Draw:
    """The seeded choices for a call. It keeps each tensor under the name that the code uses."""

    def __init__(self, seed: str) -> None:
        self.rng = random.Random(seed)
        self.operands: dict[str, Tensor] = {}
        self._notes: list[str] = []

    def __str__(self) -> str:
        return "; ".join(self._notes)

    def one_of(self, *items: Item) -> Item:
        return self.rng.choice(items)

    def length(self, low: float, high: float) -> int:
        """Log-uniform, with both ends included."""
        return int(math.exp(self.rng.uniform(math.log(low), math.log(max(low, high) + 1))))

    def shape(self, *ranks: int, fewest: int = FEWEST, most: int = MOST) -> list[int]:
        """The elements are log-uniform, and so is each axis within what the others leave."""
        left, sizes = self.length(fewest, most), []
        for _ in range(self.rng.choice(ranks or (1, 2, 2, 2, 3, 3, 4)) - 1):
            sizes.append(self.length(1, self.one_of(left, left**0.5)))
            left = max(left // sizes[-1], 1)
        return self.rng.sample([*sizes, left], len(sizes) + 1)

    def dims(self, shape: Shape) -> tuple[int, ...]:
        count = self.one_of(1, self.rng.randint(1, len(shape)))
        return tuple(sorted(self.rng.sample(range(len(shape)), count)))

    def broadcast(self, shape: Shape) -> list[int]:
        """Often `shape`, and otherwise one that broadcasts to it."""
        return self.one_of(list(shape), [self.one_of(size, 1) for size in shape])

    def values(self, name: str, shape: Shape, dtype: torch.dtype, odd: float = 0.5) -> str:
        """Makes a tensor, whose layout is drawn too with the chance `odd`. Returns its name."""
        data = self.rng.choice(DATA)
        scale = 4 if dtype.is_floating_point else self.length(2, torch.iinfo(dtype).max // 2)
        return self._keep(name, shape, dtype, odd, data, scale)

    def signed(
        self,
        name: str,
        shape: Shape,
        dtype: torch.dtype,
        order: Shape | None = None,
        odd: float = 0,
    ) -> str:
        """Makes a tensor of random numbers around 0, as a layer has, with its axes in `order`."""
        sizes, axes = tuple(shape), tuple(range(len(shape)))
        order = axes if order is None else tuple(order)
        strides = torch.empty_permuted(sizes, order, device="meta").stride()
        layout = f" stored as {order}" * (order != axes)
        if self.rng.random() < odd:
            strides = draw_strides(self.rng, sizes)
            layout = f" by {strides}"
        scale = 2 if dtype.is_floating_point else 254
        memory = ((_fractions(_span(sizes, strides), "random") - 0.5) * scale).to(dtype)
        self.operands[name] = memory.as_strided(sizes, strides)
        self._notes.append(f"{name} {str(dtype)[6:]} {sizes}{layout}")
        return name

    def mask(self, name: str, shape: Shape, odd: float = 0.3) -> str:
        share = self.one_of(0, 0.01, 0.5, 0.5, 0.99, 1)
        data = self.one_of("random", "random", "ascending")
        return self._keep(name, shape, torch.bool, odd, data, share)

    def numbers(self, name: str, count: int, limit: int) -> str:
        """Makes a vector of indices below `limit`."""
        return self._keep(name, [count], torch.int64, 0, self.rng.choice(DATA), limit)

    def either_pass(self, code: str) -> str:
        """The backward pass is to the first float tensor that the code names."""
        has_floats = any(x.is_floating_point() for x in self.operands.values())
        return self.one_of("", BACKWARD * has_floats) + code

    def at_times_backward(self, code: str, *choices: str) -> str:
        """A third are backward passes, to the tensors in one of the `choices`, such as "x w"."""
        if self.one_of(True, True, False):
            return code
        names = self.one_of(*choices).split()
        for name in names:
            self.operands[name].requires_grad_()
        self._notes.append(f"gradients of {', '.join(names)}")
        return BACKWARD + code

    def _keep(
        self, name: str, shape: Shape, dtype: torch.dtype, odd: float, data: str, scale: float
    ) -> str:
        sizes, strides = tuple(shape), torch.empty(shape, device="meta").stride()
        if sizes and self.rng.random() < odd:
            strides = draw_strides(self.rng, sizes, expand=name != "target")
        fractions = _fractions(_span(sizes, strides), data)
        memory = fractions < scale if dtype == torch.bool else (fractions * scale).to(dtype)
        self.operands[name] = x = memory.as_strided(sizes, strides)
        layout = "" if x.is_contiguous() else f" by {strides}"
        amount = "" if dtype.is_floating_point else f" to {scale}"
        self._notes.append(f"{name} {str(dtype)[6:]} {sizes}{layout} {data}{amount}")
        return name
