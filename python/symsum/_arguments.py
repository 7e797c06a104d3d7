"""From the ways that people spell an argument to the one that an operator takes."""

import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

Dims: TypeAlias = int | Tensor | Sequence[int | Tensor] | None
Dtype: TypeAlias = torch.dtype | type | None
T = TypeVar("T")

#: What an operator takes for a `Scalar`.
NUMBERS = (float, int, complex, torch.SymFloat, torch.SymInt, torch.SymBool)
_DTYPES: dict[object, torch.dtype] = {
    float: torch.float64,
    int: torch.int64,
    bool: torch.bool,
    complex: torch.complex128,
}


def either(function: str, names: str, ours: T | None, theirs: T | None) -> T:
    """An argument that has two `names`, this package's and torch's, and is given by just one."""
    given = theirs if ours is None else ours
    if given is None or (ours is not None and theirs is not None):
        raise TypeError(f"{function}() needs exactly one of {names}")
    return given


def as_list(dim: Dims) -> object:
    """The dispatcher takes a lone dim only as a Python int, but a list of any kind of integer."""
    if dim is None or type(dim) is tuple:
        return dim
    if isinstance(dim, (int, torch.SymInt, Integral)):
        return [dim]
    return [operator.index(dim)] if isinstance(dim, Tensor) else dim


def as_dtype(dtype: Dtype) -> Any:
    return _DTYPES.get(dtype, dtype) if isinstance(dtype, type) else dtype


def plain(value: Any) -> Any:
    """A NumPy scalar as a Python one, which is all that operators take."""
    if isinstance(value, NUMBERS) or isinstance(value, Tensor):  # noqa: SIM101  (the faster order)
        return value
    return value.item() if type(value).__module__ == "numpy" and value.ndim == 0 else value


def overload(packet: Any, value: object) -> Any:
    """The overload for a number or a tensor. The packet finds it by failing, which takes a
    millisecond, so it gets only what is neither, such as a proxy of `torch.fx`."""
    if isinstance(value, NUMBERS):
        return packet.default
    return packet.Tensor if isinstance(value, Tensor) else packet


def into(function: str, out: Tensor, result: Tensor) -> Tensor:
    """Copies `result` to `out`, by torch's rules for resizing it."""
    if torch.is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise RuntimeError(f"{function}: out= does not support automatic differentiation")
    if (out.dtype, out.device) != (result.dtype, result.device):
        raise RuntimeError(
            f"{function}: out must be {result.dtype} on {result.device}, "
            f"got {out.dtype} on {out.device}"
        )
    return torch.alias_copy(result, out=out)
