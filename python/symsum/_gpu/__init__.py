"""Registers the Triton kernels of the activations for CUDA. Triton is imported on first use."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from .._ops import ACTIVATIONS, IN_PLACE, JACOBIAN_PRODUCTS, MASK_OPS

OPERATORS = (*ACTIVATIONS, *IN_PLACE, *JACOBIAN_PRODUCTS, *MASK_OPS)
#: The most plans that an operator keeps.
PLANS = 1024


def _plan(op: Any, *described: Any) -> Any:
    return import_module(".plans", __name__).make(op, described)


def planned(op: Any, plans: int = PLANS) -> Callable[..., Any]:
    """The operator's kernel. It checks and plans each kind of call once, and then only launches."""
    plan = lru_cache(plans)(partial(_plan, op))

    def kernel(*args: Any) -> Any:
        # A function mode has seen the operator, and is not to see its insides.
        with torch._C.DisableTorchFunction():
            described = [
                # Triton compiles for whether an address is a multiple of 16.
                (x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % 16 == 0)
                if isinstance(x, Tensor)
                else (tuple(x),)
                if type(x) is list
                else x
                for x in args
            ]
            return plan(*described)(*args)

    # Where a compiled region calls the operator eagerly, Dynamo would trace the planner and Triton.
    return torch._disable_dynamo(kernel)  # type: ignore[attr-defined]


def register() -> None:
    """Without Triton, or with SYMSUM_TRITON=0, CUDA tensors get the composite kernels."""
    if find_spec("triton") is not None and os.environ.get("SYMSUM_TRITON") != "0":
        for op in OPERATORS:
            torch.library.impl(op.default.name(), "cuda", planned(op))
