"""Fused PyTorch operators, written in Rust, that run at the speed of memory."""

from . import _integrations, init  # noqa: F401  (importing the first registers it)
from .activations import (
    maxmin,
    maxmin_,
    soft_symsum,
    softshrink_hardtanh,
    softshrink_hardtanh_,
    symsum,
    symsum_,
)
from .modules import MaxMin, SoftShrinkHardTanh, SoftSymSum, SymSum, replace_relu
from .paired import paired_kernel, paired_linear, paired_rbf
from .reductions import mean, sum
from .search import count, count_nonzero, find, nonzero, where

__all__ = [
    "MaxMin",
    "SoftShrinkHardTanh",
    "SoftSymSum",
    "SymSum",
    "count",
    "count_nonzero",
    "find",
    "init",
    "maxmin",
    "maxmin_",
    "mean",
    "nonzero",
    "paired_kernel",
    "paired_linear",
    "paired_rbf",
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
