"""Where the operators give way to their formulas in ATen ops."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._ops import ACTIVATIONS, JACOBIAN_PRODUCTS, REDUCTIONS, SEARCHES, formula, ops, overloads

#: Inductor fuses these with their neighbours, which saves a pass over memory.
FUSED = [*overloads(*ACTIVATIONS, *JACOBIAN_PRODUCTS), ops.where.default]
#: On the CPU these stay calls to the kernels, whose speed and accuracy Inductor's loops lack.
KEPT = overloads(*REDUCTIONS, *SEARCHES, ops.count, ops._paired, ops._paired_backward)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A table for `ExportedProgram.run_decompositions`, after which it needs only torch."""
    return {op: formula(op) for op in FUSED + KEPT}


def register_for_export() -> None:
    """The ONNX exporter expands whatever is in this table. `torch.export` keeps the operators."""
    from torch._decomp import decomposition_table

    decomposition_table.update(decompositions())


def _off_the_cpu(op: Any) -> Callable[..., Any]:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        on_cpu = all(x.is_cpu for x in args if isinstance(x, Tensor))
        return NotImplemented if on_cpu else formula(op)(*args, **kwargs)

    return decompose


def register_for_inductor() -> None:
    from torch._inductor.lowering import make_fallback

    # First, since Inductor can do without the rest, but under CI=true not without these.
    for op in KEPT:
        make_fallback(op, warn=False, override_decomp=True)

    from torch._inductor import decomposition

    decomposition.decompositions.update({op: formula(op) for op in FUSED})
    decomposition.decompositions.update({op: _off_the_cpu(op) for op in KEPT})
    # Anything compiled before this package was imported left a copy of the table.
    decomposition.fast_random_decomps.cache_clear()
