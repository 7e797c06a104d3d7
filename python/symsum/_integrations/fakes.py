"""Fake kernels for the operators whose size depends on the data. The rest have Meta kernels."""

import torch
from torch import Tensor

from .._ops import ops


def _find(x: Tensor, op: str = "!=", value: float = 0, *, flat: bool = False) -> Tensor:
    ops.count(x, op, value)  # It refuses the same arguments.
    matches = torch.library.get_ctx().new_dynamic_size()
    if flat:
        return x.new_empty(matches, dtype=torch.int64)
    return x.new_empty_strided((matches, x.dim()), (1, matches), dtype=torch.int64)


def register() -> None:
    for op in (ops.nonzero, ops.find):
        torch.library.register_fake(op.default, _find)
