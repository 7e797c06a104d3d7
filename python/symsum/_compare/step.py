"""`symsum.compare`: times a callable with the switch off and on."""

import contextlib
import io
import math
import resource
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .. import _preemption
from ..switch import accelerate, control
from .calls import Calls, table

#: A turn repeats a quick step for about this many seconds, far above the clock's resolution.
TURN = 0.05


@dataclass(frozen=True)
class Turn:
    """The cost of one step."""

    seconds: float
    page_faults: float
    #: How often a thread lost its core.
    preemptions: float = 0
    #: The steps that these are the means of.
    steps: int = 1


@dataclass(repr=False)
class Comparison:
    """What the switch does for a step. Prints as a table."""

    #: Each round's turn with the switch off, and with it on.
    off: list[Turn]
    on: list[Turn]
    #: Whether the results are the same, but for rounding.
    agree: bool
    #: Whether the step returns numbers, and the same ones each time. If not, `agree` rests on the
    #: results of each call that the switch takes.
    repeatable: bool
    calls: Calls

    @property
    def speed_up(self) -> float:
        """The median over the rounds."""
        return median(self._speed_ups())

    @property
    def spread(self) -> tuple[float, float]:
        """The least speed-up of any round, and the greatest."""
        return min(self._speed_ups()), max(self._speed_ups())

    def _speed_ups(self) -> list[float]:
        return [off.seconds / on.seconds for off, on in zip(self.off, self.on, strict=True)]

    def __repr__(self) -> str:
        from rich.console import Console

        steps = table("switch", "ms a step", "page faults")
        for name, turns in (("off", self.off), ("on", self.on)):
            seconds, faults = median(t.seconds for t in turns), median(t.page_faults for t in turns)
            steps.add_row(name, f"{seconds * 1e3:,.2f}", f"{faults:,.0f}")
        text = io.StringIO()
        console = Console(file=text, width=120, force_jupyter=False, color_system=None)
        for each in [*self.calls.tables(), steps]:
            console.print(each, "")
        low, high = self.spread
        compared = "step's results" if self.repeatable else "results of the calls taken"
        console.print(
            f"Speed-up: {self.speed_up:.2f}× ({low:.2f} to {high:.2f} over {len(self.on)} rounds). "
            f"The {compared} {'agree' if self.agree else 'DIFFER'}."
        )
        records = self.calls.covered.values()
        is_explained = any(r.ours_nearer for r in records) and not any(
            r.disagreeing for r in records
        )
        if not self.agree and is_explained:
            console.print("Each call taken is within rounding of torch's, or nearer to float64.")
        turns = self.off + self.on
        lost = sum(t.preemptions * t.steps for t in turns)
        seconds = sum(t.seconds * t.steps for t in turns)
        for line in _preemption.warning(lost, seconds):
            console.print(line)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _turn(step: Callable[[], object], calls: int) -> Turn:
    before, start = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
    for _ in range(calls):
        step()
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    faults, lost = after.ru_minflt - before.ru_minflt, after.ru_nivcsw - before.ru_nivcsw
    return Turn(seconds / calls, faults / calls, lost / calls, calls)


def _numbers(step: Callable[[], object]) -> list[Tensor]:
    """Copies of the tensors, arrays and numbers that a step returns. Torch's generator is left as
    it was."""
    with torch.random.fork_rng(devices=[]):
        leaves: list[Any] = tree_leaves(step())
    found = []
    for leaf in leaves:
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            found.append(torch.as_tensor(leaf).detach().to_dense().clone())
    return found


def _are_close(ours: list[Tensor], theirs: list[Tensor], *, exactly: bool = False) -> bool:
    """Unless `exactly`, floats need share only half the digits of each tensor's largest."""

    def is_close(a: Tensor, b: Tensor) -> bool:
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        rounds = (b.is_floating_point() or b.is_complex()) and b.numel() and not exactly
        slack = torch.finfo(b.dtype).eps ** 0.5 * b.abs().nan_to_num(0, 0).max() if rounds else 0
        return bool(
            (a.eq(b) | (a.isnan() & b.isnan()) | (bool(rounds) and (a - b).abs() <= slack)).all()
        )

    return len(ours) == len(theirs) and all(map(is_close, ours, theirs))


@contextlib.contextmanager
def _running_both_kernels() -> Iterator[None]:
    Calls.take()
    control("_compare", True)
    try:
        yield
    finally:
        control("_compare", False)


def compare(
    step: Callable[[], object],
    *,
    rounds: int = 5,
    exact: bool = False,
    skip: str | Iterable[str] = (),
    min_elements: int | None = None,
) -> Comparison:
    """Times `step()` with the switch off and on, and returns a report that prints as a table.

    This really runs `step`, and undoes nothing that it does: `4 * rounds + 4` times, or more if it
    takes under 50 ms. So a training step updates the model and its optimiser that many times. Give
    it copies if you want to keep them. `exact`, `skip` and `min_elements` are those of
    `accelerate`, whose settings are as before afterwards.
    """
    if not callable(step):
        raise TypeError(f"compare: step must be callable, got {type(step).__name__}")
    if not isinstance(rounds, int) or rounds < 1:
        raise ValueError(f"compare: rounds must be a positive integer, got {rounds!r}")
    names = skip if isinstance(skip, str) else list(skip)
    switch = partial(accelerate, exact=exact, skip=names, min_elements=min_elements)

    with switch(False):
        theirs = _numbers(step)
    with switch(True):
        ours = _numbers(step)
    with switch(False):
        repeatable = bool(theirs) and _are_close(_numbers(step), theirs, exactly=True)
        agree = _are_close(ours, theirs)
    del ours, theirs

    turns: dict[bool, list[Turn]] = {False: [], True: []}
    for index in range(rounds):
        for enabled in (False, True) if index % 2 else (True, False):
            with switch(enabled):
                # This also fills the pool, which was emptied when the switch went off.
                warm_up = _turn(step, 1)
                turns[enabled].append(_turn(step, math.ceil(TURN / warm_up.seconds)))

    with switch(True), _running_both_kernels():
        step()
    calls = Calls.take()
    if not repeatable:
        agree = not any(record.disagreeing for record in calls.covered.values())
    return Comparison(turns[False], turns[True], agree, repeatable, calls)
