"""Registers the Triton kernels of the activations for CUDA. Triton is imported on first use."""

import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from .._ops import ACTIVATIONS, IN_PLACE, JACOBIAN_PRODUCTS, MASK_OPS


@cache
def _kernel(op: Any) -> Callable[..., Any]:
    kernel: Callable[..., Any] = import_module(".operators", __name__).KERNELS[op]
    return kernel


def _call(op: Any, *args: Any) -> Any:
    return _kernel(op)(*args)


def register() -> None:
    """Without Triton, or with SYMSUM_TRITON=0, CUDA tensors get the composite kernels."""
    if find_spec("triton") is not None and os.environ.get("SYMSUM_TRITON") != "0":
        for op in (*ACTIVATIONS, *IN_PLACE, *JACOBIAN_PRODUCTS, *MASK_OPS):
            torch.library.impl(op.default.name(), "cuda", partial(_call, op))
