"""Kernels between paired rows.

Each reduces the last dim. The other dims broadcast with no temporary of the broadcast size, so
`paired_rbf(a[:, None], b[None], gamma)` is a Gram matrix.
"""

from typing import Any

from torch import Tensor

from ._arguments import overload, plain
from ._ops import ops


def _with_gamma(op: Any, x1: Tensor, x2: Tensor, gamma: float | Tensor) -> Tensor:
    gamma = plain(gamma)
    result: Tensor = overload(op, gamma)(x1, x2, gamma)
    return result


def paired_rbf(x1: Tensor, x2: Tensor, gamma: float | Tensor) -> Tensor:
    """`exp(-gamma * ((x1 - x2) ** 2).sum(-1))`. A tensor `gamma` must have one element."""
    return _with_gamma(ops.paired_rbf, x1, x2, gamma)


def paired_linear(x1: Tensor, x2: Tensor) -> Tensor:
    """`(x1 * x2).sum(-1)`."""
    result: Tensor = ops.paired_linear.default(x1, x2)
    return result


def paired_kernel(x1: Tensor, x2: Tensor, gamma: float | Tensor) -> Tensor:
    """`paired_rbf` where `gamma > 1e-6`, else `paired_linear`."""
    return _with_gamma(ops.paired_kernel, x1, x2, gamma)
