"""Fused PyTorch operators, written in Rust, that run at the speed of memory."""

import _symsum_autoload

from . import _integrations, init  # noqa: F401  (importing the first registers it)
from ._integrations.decompositions import decompositions
from .activations import (
    maxmin,
    maxmin_,
    soft_symsum,
    softshrink_hardtanh,
    softshrink_hardtanh_,
    symsum,
    symsum_,
)
from .conversion import Conversion, convert, replace_relu
from .modules import MaxMin, SoftShrinkHardTanh, SoftSymSum, SymSum
from .paired import paired_kernel, paired_linear, paired_rbf
from .partners import linearity_penalty, partner_correlation
from .reductions import mean, sum
from .search import count, count_nonzero, find, nonzero, where
from .switch import accelerate, is_accelerated

__all__ = [
    "Conversion",
    "MaxMin",
    "SoftShrinkHardTanh",
    "SoftSymSum",
    "SymSum",
    "accelerate",
    "convert",
    "count",
    "count_nonzero",
    "decompositions",
    "find",
    "init",
    "is_accelerated",
    "linearity_penalty",
    "maxmin",
    "maxmin_",
    "mean",
    "nonzero",
    "paired_kernel",
    "paired_linear",
    "paired_rbf",
    "partner_correlation",
    "replace_relu",
    "soft_symsum",
    "softshrink_hardtanh",
    "softshrink_hardtanh_",
    "sum",
    "symsum",
    "symsum_",
    "where",
]
__version__ = "0.1.0"

if _symsum_autoload.is_asked_for():
    accelerate()
