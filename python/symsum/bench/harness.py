"""Times the contenders of a case side by side."""

import ctypes
import gc
import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from rich.console import Console
from rich.progress import track

from .. import _preemption

Run = Callable[[], Any]
Item = TypeVar("Item")

OURS, STOCK = "symsum", "torch"
FLOOR = "floor"
#: The switch with no thresholds, and a GPU call with no cache of plans.
FORCED, UNPLANNED = "forced", "unplanned"
#: ReLU with the switch on, and SymSum with it off.
RELU_ON, OURS_OFF = "relu, on", "symsum, off"
#: The switch on a call of the same sizes in float32.
OURS_IN_FLOAT32 = "symsum, float32"
#: A timing whose interquartile range exceeds this share of its median is reported as noisy.
NOISY = 0.15
#: Calls are timed in batches of about this many seconds, far above the clock's resolution.
BATCH = 1e-3


@dataclass
class Contest:
    """The calls to compare, on inputs that exist only while the case runs."""

    ours: Run
    #: Other ways to the same result, which is checked.
    peers: Mapping[str, Run] = field(default_factory=dict)
    #: Different operations whose cost is the yardstick, such as ReLU.
    yardsticks: Mapping[str, Run] = field(default_factory=dict)
    #: Ways to read the inputs and write the outputs once. The fastest is the floor. They are made
    #: from the bytes that symsum's result has, so after everyone's first call.
    floors: Callable[[int], Sequence[Run]] = lambda _: ()
    #: The error allowed to a peer, as a share of the largest value.
    tolerance: float = 0.0
    #: Called, untimed, with a contender's name before its turn.
    set_up: Callable[[str], object] = lambda _: None
    #: The untimed batches before each turn.
    warm_ups: int = 1
    #: Seconds a call, over so many calls, if not by the wall clock.
    clock: Callable[[Run, int], float] | None = None
    #: Called when the case is over.
    tear_down: Callable[[], object] = lambda: None
    #: Peers that take no turns, since their threads spin on after a call, as torch's do, and each
    #: would slow the other. They are timed afterwards, one by one.
    apart: Mapping[str, Run] = field(default_factory=dict)


@dataclass
class Case:
    #: Cases of one series share an operator and a table.
    series: str
    label: str
    input_bytes: int
    prepare: Callable[[], Contest]
    #: Whether `--quick` keeps it.
    quick: bool = False


@dataclass
class Timing:
    """Seconds a call."""

    median: float
    q1: float
    q3: float
    first_call: float

    @staticmethod
    def of(seconds: list[float], first_call: float) -> "Timing":
        q1, median, q3 = statistics.quantiles(seconds, method="inclusive")
        return Timing(median, q1, q3, first_call)

    @property
    def spread(self) -> float:
        return (self.q3 - self.q1) / self.median


@dataclass
class Result:
    suite: str
    series: str
    label: str
    input_bytes: int
    threads: int
    timings: Mapping[str, Timing]
    preemptions_per_second: float

    def ratio(self, contender: str) -> float:
        """How many times as long as symsum the contender takes."""
        return self.timings[contender].median / self.timings[OURS].median

    @property
    def spread(self) -> float:
        """The widest of any contender."""
        return max(timing.spread for timing in self.timings.values())

    @property
    def noisy(self) -> bool:
        return self.spread > NOISY or self.preemptions_per_second > _preemption.TOO_OFTEN


class Disagreement(Exception):
    """A peer's result differs from symsum's."""


def progress(work: Sequence[Item], name: str) -> Iterable[Item]:
    """A bar that is redrawn only between cases, so that no thread of its own disturbs them."""
    return track(work, name, auto_refresh=False, transient=True, console=Console(stderr=True))


def is_chosen(name: str, only: list[str]) -> bool:
    """Whether `--only` keeps a case."""
    return not only or any(text in name for text in only)


def steady_allocator() -> None:
    """Makes glibc keep freed blocks under 32 MiB, and return larger ones.

    Left alone it decides by history, which charges page faults to one contender or another at
    random. Keeping blocks helps most those who make many temporaries: the peers.
    """
    trim_threshold, mmap_threshold = -1, -3
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_threshold, 32 << 20)


def _tensors(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else [result]


def check(name: str, theirs: Any, ours: Any, tolerance: float) -> None:
    """Raises `Disagreement` unless a peer's result is symsum's."""
    for found, expected in zip(_tensors(theirs), _tensors(ours), strict=True):
        found = torch.as_tensor(found).to(expected.device)
        scale = (
            expected.detach().abs().nan_to_num(0, 0).max().item()
            if tolerance and expected.numel() and expected.dtype != torch.bool
            else 0
        )
        try:
            torch.testing.assert_close(
                found, expected, rtol=0, atol=tolerance * scale, check_dtype=False, equal_nan=True
            )
        except AssertionError as error:
            raise Disagreement(f"{name} disagrees with {OURS}: {error}") from error


def _cpu_clock(run: Run, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def _cuda_clock(run: Run, calls: int) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize()
    start.record()
    for _ in range(calls):
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / calls


def _let_threads_rest() -> None:
    """Waits, for up to half a second, until no pool's threads spin."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def measure(
    contest: Contest, seconds: float, device: str = "cpu"
) -> tuple[dict[str, Timing], float]:
    """Checks that the contenders agree, then times them in turns for about `seconds`.

    Also returns how often a second this process lost a core meanwhile.
    """
    runs = {OURS: contest.ours, **contest.yardsticks, **contest.peers}

    def clock(name: str, calls: int) -> float:
        contest.set_up(name)
        usual = _cuda_clock if device == "cuda" else _cpu_clock
        return (contest.clock or usual)(runs[name], calls)

    def result(name: str) -> Any:
        contest.set_up(name)
        return runs[name]()

    first = {name: clock(name, 1) for name in runs}
    ours = _tensors(result(OURS))
    for name in contest.peers:
        check(name, result(name), ours, contest.tolerance)
    ways = contest.floors(sum(each.nbytes for each in ours))
    del ours
    floors = {f"{FLOOR} {i}": run for i, run in enumerate(ways)}
    runs |= floors
    first |= {name: clock(name, 1) for name in floors}
    calls = {name: max(1, round(BATCH / min(clock(name, 1) for _ in range(2)))) for name in runs}

    samples: dict[str, list[float]] = {name: [] for name in runs}
    order = random.Random(0)
    start, before = time.perf_counter(), _preemption.count()
    gc.disable()
    try:
        while len(samples[OURS]) < 5 or time.perf_counter() < start + seconds:
            # Whoever runs next inherits the cache and the freed buffers, so the order varies, and
            # each contender first runs untimed for as long.
            for name in order.sample(list(runs), len(runs)):
                for _ in range(contest.warm_ups):
                    clock(name, calls[name])
                samples[name].append(clock(name, calls[name]))
    finally:
        gc.enable()
    preemptions = (_preemption.count() - before) / (time.perf_counter() - start)

    timings = {name: Timing.of(times, first[name]) for name, times in samples.items()}
    if floors:
        timings[FLOOR] = min((timings.pop(name) for name in floors), key=lambda t: t.median)
    for name, run in contest.apart.items():
        expected = result(OURS)
        _let_threads_rest()
        timings[name] = measure(Contest(run), seconds / 8, device)[0][OURS]
        check(name, run(), expected, contest.tolerance)
        _let_threads_rest()
    return timings, preemptions
