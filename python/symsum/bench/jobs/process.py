"""Runs one job in this process, and measures it.

This is a script, run by its path, so that stock torch is measured with none of symsum loaded.
"""

import argparse
import os
import random
import re
import resource
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import torch

#: Untimed steps: one to fill caches and make an optimizer's state, and one for the heap to settle.
WARM_UP = 2
#: Timed steps. Every contender takes as many, so that their last results can be compared.
STEPS = 4
#: With this variable set, the step runs under `torch.compile`.
COMPILE = "SYMSUM_BENCH_COMPILE"


def _peak_bytes() -> int:
    """The most resident memory so far. `ru_maxrss` would start from the parent's."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) << 10


def measure(file: str, name: str, steps: int) -> dict[str, Any]:
    random.seed(0)
    torch.manual_seed(0)
    step = runpy.run_path(file)[name]()
    if COMPILE in os.environ:
        # With torch's own random numbers, the results can still be compared.
        step = torch.compile(step, options={"fallback_random": True})

    def timed() -> tuple[float, list[torch.Tensor]]:
        start = time.perf_counter()
        results = step()
        return time.perf_counter() - start, results

    warm_up = [timed()[0] for _ in range(WARM_UP)]
    before = resource.getrusage(resource.RUSAGE_SELF)
    seconds = [timed()[0] for _ in range(steps - 1)]
    last, results = timed()
    after = resource.getrusage(resource.RUSAGE_SELF)
    seconds.append(last)
    return {
        "first_call": warm_up[0],
        "seconds": seconds,
        "page_faults_per_step": (after.ru_minflt - before.ru_minflt) / steps,
        "preemptions_per_second": (after.ru_nivcsw - before.ru_nivcsw) / sum(seconds),
        "peak_bytes": _peak_bytes(),
        "accelerated": "symsum" in sys.modules and sys.modules["symsum"].is_accelerated(),
        "results": [each.detach() for each in results],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a family of jobs")
    parser.add_argument("name", help="a job in that file")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--steps", type=int, default=STEPS, help="how many steps to time")
    parser.add_argument("--save", metavar="FILE", help="the figures and the last step's results")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    measured = measure(options.file, options.name, options.steps)
    if options.save:
        torch.save(measured, options.save)
    print({key: value for key, value in measured.items() if key != "results"})


if __name__ == "__main__":
    main()
