"""How well the switch's kernels would fill a machine with many cores, measured on any machine.

With more threads than cores, the clock says little. But the CPU time of the busiest thread is how
long the call would take if each had a core, and memory kept up.
"""

import os
import sys
import time
from collections.abc import Iterator
from functools import partial

from . import operands
from .harness import Case, Contest, Run
from .samples import CALLS
from .switched import contest

#: Enough for torch to give every thread work.
SIZE = 2**21


def _cpu_seconds() -> dict[str, float]:
    """Of each thread. Linux numbers a thread's clock by its id."""
    threads = os.listdir("/proc/self/task")
    return {thread: time.clock_gettime(~int(thread) << 3 | 6) for thread in threads}


def _busiest_thread(run: Run, calls: int) -> float:
    before = _cpu_seconds()
    start = time.thread_time()
    for _ in range(calls):
        run()
    # The caller's time leaves out reading the clocks.
    own, after = time.thread_time() - start, _cpu_seconds()
    others = (after[each] - before.get(each, 0) for each in after if int(each) != os.getpid())
    return max(own, *others) / calls


def _prepare(code: str) -> Contest:
    made = contest(code, operands.of_size(SIZE), floor=False)
    made.peers, made.clock = {"torch": made.ours}, _busiest_thread
    return made


def cases(quick: bool, device: str) -> Iterator[Case]:
    if os.environ.get("OMP_WAIT_POLICY", "").lower() != "passive":
        sys.exit(
            "bench cores: set OMP_WAIT_POLICY=passive, so that a thread's waiting is not counted"
        )
    for code in (code for code, takers in CALLS.items() if takers):
        yield Case("the busiest thread", code, 4 * SIZE, partial(_prepare, code), True)
