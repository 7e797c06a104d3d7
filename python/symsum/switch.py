"""The switch: torch's own ops on symsum's kernels."""

import operator
from collections.abc import Iterable
from typing import Any

import torch

from ._ops import kernel_for, ops


def control(name: str, *arguments: object) -> Any:
    """Calls one of the switch's operators, unseen by any tracer or mode."""
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(control)(name, *arguments)
    return kernel_for(torch.DispatchKey.CompositeImplicitAutograd, getattr(ops, name))(*arguments)


class _Restore:
    def __init__(self, settings: tuple[object, ...]) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        control("_accelerate", *self._settings)

    def __repr__(self) -> str:
        return f"<symsum's switch is {'on' if is_accelerated() else 'off'}>"


def accelerate(
    enabled: bool = True, *, skip: str | Iterable[str] = (), min_elements: int | None = None
) -> _Restore:
    """Runs torch's own CPU ops on symsum's kernels, wherever those are faster.

    It acts at once, for the whole process, and replaces all earlier settings. As a context manager
    it restores them on exit.

    Args:
        enabled: Whether the switch is on.
        skip: Names of ops to leave alone, such as `"sum"`.
        min_elements: Replaces every threshold of size, so 0 sends all that the kernels can take
            through them, however small, and even where torch is faster.
    """
    if enabled not in (True, False):
        raise TypeError(f"accelerate: enabled must be True or False, got {enabled!r}")
    names = [skip] if isinstance(skip, str) else list(skip)
    if not all(isinstance(name, str) for name in names):
        known = ", ".join(control("_overrides"))
        raise TypeError(f"accelerate: skip takes names ({known}), got {names!r}")
    if min_elements is not None:
        try:
            min_elements = min(operator.index(min_elements), 2**63 - 1)
        except TypeError:
            raise TypeError(
                f"accelerate: min_elements must be an integer or None, got {min_elements!r}"
            ) from None
    return _Restore(control("_accelerate", bool(enabled), names, min_elements))


def is_accelerated() -> bool:
    """Whether the switch is on."""
    return bool(control("_acceleration")[0])
