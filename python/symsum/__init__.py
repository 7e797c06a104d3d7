"""Fused PyTorch operators, written in Rust, that run at the speed of memory."""

import os

import _symsum_autoload

from . import _integrations, _layer, _ops, init  # noqa: F401  (the first registers itself)
from ._compare.step import Comparison, compare
from ._convert.convert import convert
from ._convert.pretrained import from_pretrained
from ._convert.record import Conversion
from ._convert.replace import replace_relu
from ._convert.restore import restore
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
from .modules import MaxMin, SoftShrinkHardTanh, SoftSymSum, SymSum
from .paired import paired_kernel, paired_linear, paired_rbf
from .partners import linearity_penalty, partner_correlation
from .reductions import mean, sum
from .search import count, count_nonzero, find, nonzero, where
from .switch import Stats, accelerate, empty_cache, is_accelerated, stats

__all__ = [
    "Comparison",
    "Conversion",
    "MaxMin",
    "SoftShrinkHardTanh",
    "SoftSymSum",
    "Stats",
    "SymSum",
    "accelerate",
    "compare",
    "convert",
    "count",
    "count_nonzero",
    "decompositions",
    "empty_cache",
    "find",
    "from_pretrained",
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
    "restore",
    "soft_symsum",
    "softshrink_hardtanh",
    "softshrink_hardtanh_",
    "stats",
    "sum",
    "symsum",
    "symsum_",
    "where",
]
__version__ = (_layer.NATIVE / "version").read_text()

if _symsum_autoload.importer is not None:
    # See `cpp/support/fork.h`.
    _ops.ops._torch_was_imported(os.getpid() == _symsum_autoload.importer)
_symsum_autoload.reach_workers()
_symsum_autoload.apply()
