"""Matrix products. A case's label gives the sizes of its factors, as they are multiplied."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import cliffs
from ..harness import OURS_IN_FLOAT32, STOCK, Case, Contest, Run
from . import cold, libraries
from .contests import Shape, contest, keep_pool

#: The best rate of any contender in this series is taken for the processor's peak.
PEAK = "products that stay in the cache"
#: The rows of the input, and the inputs and outputs of the layer.
LINEAR = {
    "linear of 9 to 64 rows": [(12, 384, 384), (24, 768, 768), (40, 384, 1536), (64, 1024, 4096)],
    "linear of 65 to 256 rows": [(80, 384, 384), (128, 768, 3072), (200, 1536, 576)],
    "linear of more rows": [(512, 768, 768), (2048, 384, 1536)],
}
#: Torch's kernels for these may be a hundred times slower, so they are smaller.
NARROW = {
    "linear in bfloat16": (torch.bfloat16, [(4, 576, 1536), (32, 576, 576), (300, 384, 384)]),
    "linear in float16": (torch.float16, [(32, 576, 576), (300, 384, 384)]),
    "_int_mm, against torch's scalar loop": (torch.int8, [(24, 576, 1536), (128, 576, 576)]),
}
#: The sizes of the factors, and which of them are stored transposed.
WARM: dict[str, list[tuple[Shape, Shape, str]]] = {
    PEAK: [((384, 384), (384, 384), ""), ((768, 384), (384, 768), "")],
    "tall and thin products": [
        ((10_000, 20), (20, 20), "b"),
        ((20, 10_000), (10_000, 20), "a"),
        ((1024, 768), (768, 8), "b"),
        ((1024, 8), (8, 768), "b"),
    ],
    "bmm of attention's shapes": [
        ((12, 128, 64), (12, 64, 128), "b"),
        ((12, 128, 128), (12, 128, 64), ""),
        ((96, 64, 32), (96, 32, 64), "b"),
    ],
}
QUICK = {(24, 768, 768), (4, 576, 1536), (384, 384), (12, 128, 64)}


@dataclass
class Product(Case):
    multiply_adds: int = 0


def _case(series: str, a: Shape, b: Shape, note: str, prepare: Callable[[], Contest]) -> Product:
    work = math.prod(torch.broadcast_shapes(a[:-2], b[:-2])) * math.prod(a[-2:]) * b[-1]
    size = 4 * (math.prod(a) + math.prod(b))
    return Product(series, f"{a} @ {b}{note}", size, prepare, multiply_adds=work)


def _cold_linear(x: Tensor, bias: Tensor, weights: cold.Weights) -> Run:
    if x.dtype == torch.int8:
        return weights.in_turn(partial(torch._int_mm, x), Tensor.t)
    return weights.in_turn(lambda w: F.linear(x, w, bias), Tensor.detach)


def _linear(rows: int, inputs: int, outputs: int, dtype: torch.dtype) -> Contest:
    x, bias = cold.random([rows, inputs], dtype), cold.random([outputs], dtype)
    weights = cold.Weights([outputs, inputs], dtype)
    made = contest(_cold_linear(x, bias, weights), dtype)
    if dtype == torch.float32:
        made.apart = {
            name: weights.in_turn(partial(theirs, x.numpy(), bias=bias.numpy()), Tensor.numpy)
            for name, theirs in libraries.products([2, 2, 1], [False, True]).items()
        }
        return made
    wide = cold.Weights([outputs, inputs], torch.float32)
    made.yardsticks = {OURS_IN_FLOAT32: _cold_linear(x.float(), bias.float(), wide)}
    if dtype == torch.int8:
        # Without oneDNN, torch takes on any processor the loop that it takes with no VNNI.
        backend = torch.backends.mkldnn
        made.tear_down = partial(setattr, backend, "enabled", backend.enabled)
        backend.enabled = False  # type: ignore[assignment]
    return made


def _warm(a: Shape, b: Shape, turned: str, stock: bool = False) -> Contest:
    flags = ["a" in turned, "b" in turned]
    factors = [
        torch.randn(shape).mT.contiguous().mT if flag else torch.randn(shape)
        for shape, flag in zip((a, b), flags, strict=True)
    ]
    stored = [x.mT if flag else x for x, flag in zip(factors, flags, strict=True)]
    made = contest(partial(torch.matmul, *factors), stock=stock)
    made.apart = {
        name: partial(theirs, *map(Tensor.numpy, stored))
        for name, theirs in libraries.products([len(a), len(b)], flags).items()
    }
    return made


def _gram(rbf: bool, width: int, backward: bool) -> Contest:
    made = cliffs.gram(rbf, width, backward)
    made.peers, made.set_up = {STOCK: made.peers["matmul"]}, keep_pool
    return made


def cases() -> Iterator[Case]:
    wide = {series: (torch.float32, shapes) for series, shapes in LINEAR.items()}
    for series, (dtype, shapes) in (wide | NARROW).items():
        for rows, inputs, outputs in shapes:
            prepare = partial(_linear, rows, inputs, outputs, dtype)
            case = _case(series, (rows, inputs), (inputs, outputs), "", prepare)
            case.quick = (rows, inputs, outputs) in QUICK
            yield case
    notes = {"": "", "a": ", left transposed", "b": ", right transposed"}
    for series, factors in WARM.items():
        for a, b, turned in factors:
            case = _case(series, a, b, notes[turned], partial(_warm, a, b, turned))
            case.quick = a in QUICK
            yield case
    # Torch copies the left factor for each item of the batch, and the page faults are part of that.
    a, b = (4, 48, 48), (2048, 4, 48, 1)
    yield _case("a broadcast factor, against stock torch", a, b, "", partial(_warm, a, b, "", True))
    for name, (width, backward) in product(("RBF", "linear"), [(64, False), (256, True)]):
        label = f"{'both passes' if backward else 'forward'}, {cliffs.ROWS:,} rows of {width}"
        prepare = partial(_gram, name == "RBF", width, backward)
        yield Case(f"{name} Gram matrix, against matmul", label, 8 * cliffs.ROWS * width, prepare)
