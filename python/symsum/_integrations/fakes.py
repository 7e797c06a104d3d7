"""Fake kernels for the operators whose size depends on the data. The rest have Meta kernels."""

import torch
from torch import Tensor

from .._ops import SEARCHES, ops, overloads


def _find(x: Tensor, op: str = "!=", value: float | Tensor = 0, *, flat: bool = False) -> Tensor:
    # It refuses the same arguments.
    (ops.count.Tensor if isinstance(value, Tensor) else ops.count.default)(x, op, value)
    matches = torch.library.get_ctx().new_dynamic_size()
    if flat:
        return x.new_empty(matches, dtype=torch.int64)
    return x.new_empty_strided((matches, x.dim()), (1, matches), dtype=torch.int64)


def register() -> None:
    for op in overloads(*SEARCHES):
        torch.library.register_fake(op, _find)
