"""Where the operators give way to their formulas in ATen ops."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch._decomp
from torch import Tensor

from .._ops import ACTIVATIONS, JACOBIAN_PRODUCTS, REDUCTIONS, SEARCHES, formula, ops

#: Inductor fuses these with their neighbours, which saves a pass over memory.
FUSED = [*ACTIVATIONS, *JACOBIAN_PRODUCTS, ops.where]
#: On the CPU these stay calls to the kernels, whose speed and accuracy Inductor's loops lack.
KEPT = [*REDUCTIONS, *SEARCHES, ops.count, ops._paired, ops._paired_backward]


def register_for_export() -> None:
    """The ONNX exporter expands whatever is in this table. `torch.export` keeps the operators."""
    for op in FUSED + KEPT:
        torch._decomp.decomposition_table[op.default] = formula(op)


def _off_the_cpu(op: Any) -> Callable[..., Any]:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        on_cpu = all(x.is_cpu for x in args if isinstance(x, Tensor))
        return NotImplemented if on_cpu else formula(op)(*args, **kwargs)

    return decompose


def register_for_inductor(lowering: ModuleType) -> None:
    from torch._inductor.decomposition import decompositions, fast_random_decomps

    decompositions.update({op.default: formula(op) for op in FUSED})
    for op in KEPT:
        decompositions[op.default] = _off_the_cpu(op)
        lowering.make_fallback(op.default, warn=False, override_decomp=True)
    # Anything compiled before this package was imported left a copy of the table.
    fast_random_decomps.cache_clear()
