"""The switch: torch's own ops on symsum's kernels."""

import operator
from collections.abc import Iterable
from typing import Any, TypedDict

import torch

from ._ops import kernel_for, ops

#: Whether `accelerate` has been called. Until then, there are no settings to hand to workers.
was_set = False


def control(name: str, *arguments: object) -> Any:
    """Calls one of the switch's operators, unseen by any tracer or mode."""
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(control)(name, *arguments)
    return kernel_for(torch.DispatchKey.CompositeImplicitAutograd, getattr(ops, name))(*arguments)


class _Block:
    """A call of `accelerate`, which `with` turns into a block."""

    def __init__(self, *settings: object) -> None:
        self._settings, self._call = settings, control("_accelerate", *settings)[0]

    def __enter__(self) -> None:
        control("_open_block", self._call, *self._settings)

    def __exit__(self, *_: object) -> None:
        control("_close_block", self._call)

    def __repr__(self) -> str:
        return f"<symsum's switch is {'on' if is_accelerated() else 'off'}>"


def accelerate(
    enabled: bool = True,
    *,
    exact: bool = False,
    skip: str | Iterable[str] = (),
    min_elements: int | None = None,
) -> _Block:
    """Runs torch's own CPU ops on symsum's kernels, wherever those are faster.

    It acts at once, for the whole process, and replaces all earlier settings. As a context manager
    it restores them on exit. If several threads are inside such blocks at once, the settings are
    those of the block that was entered last. Workers get the settings that hold when they start.

    Args:
        enabled: Whether the switch is on.
        exact: Whether to take only the ops whose results are torch's, bit for bit.
        skip: Names of ops to leave alone, such as `"sum"`; and `"memory"`, for the memory pool.
            Those in the environment variable `SYMSUM_SKIP` are left alone too.
        min_elements: Replaces every threshold of size, so 0 sends all that the kernels can take
            through them, however small, and even where torch is faster.
    """
    for name, flag in (("enabled", enabled), ("exact", exact)):
        if flag not in (True, False):
            raise TypeError(f"accelerate: {name} must be True or False, got {flag!r}")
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
    global was_set
    was_set = True
    return _Block(bool(enabled), names, min_elements, bool(exact))


def settings() -> dict[str, Any]:
    """The arguments of `accelerate` that are in effect."""
    names = ("enabled", "skip", "min_elements", "exact")
    return dict(zip(names, control("_acceleration"), strict=True))


def is_accelerated() -> bool:
    """Whether the switch is on."""
    return bool(settings()["enabled"])


def empty_cache() -> None:
    """Gives all the memory that the switch keeps for reuse back to the system."""
    control("_empty_cache")


class Stats(TypedDict):
    """What `stats` returns."""

    #: The pool's memory that tensors hold now, whether or not they have written it.
    bytes_in_use: int
    #: The memory of freed tensors that the pool keeps for reuse.
    bytes_idle: int
    #: The most that `bytes_in_use` has been.
    bytes_at_peak: int
    #: For every op of the switch, how many calls have run on symsum's kernels.
    calls_taken: dict[str, int]


def stats() -> Stats:
    """What the switch holds, and what it has done since this process started or was forked.

    The result is a plain dict, which `json.dumps` takes. Any thread may ask at any time.
    """
    in_use, idle, peak = control("_pool_usage")
    calls = {name: control("_calls_taken", name) for name in control("_overrides")}
    return Stats(bytes_in_use=in_use, bytes_idle=idle, bytes_at_peak=peak, calls_taken=calls)
