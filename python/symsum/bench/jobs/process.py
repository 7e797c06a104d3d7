"""Runs one job in this process, and measures it.

This is a script, run by its path, so that stock torch is measured with none of symsum loaded.
"""

import argparse
import inspect
import os
import random
import re
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

#: Untimed steps: one to fill caches and make an optimizer's state, and one for the heap to settle.
WARM_UP = 2
#: Timed steps. Every contender takes as many, so that their last results can be compared.
STEPS = 4
#: With this variable set, the job runs under `torch.compile`.
COMPILE = "SYMSUM_BENCH_COMPILE"
#: With this one, its network's `Linear` layers are quantised to int8.
QUANTISE = "SYMSUM_BENCH_INT8"

Step = Callable[[], list[torch.Tensor]]


def _peak_bytes() -> int:
    """The most resident memory so far. `ru_maxrss` would start from the parent's."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) << 10


def _compiled(function: Callable[..., Any], dynamic: bool = False) -> Callable[..., Any]:
    # With torch's own random numbers, the results can still be compared.
    return torch.compile(function, dynamic=dynamic or None, options={"fallback_random": True})


def _deploy_in_torch(model: torch.nn.Module, *, dynamic: bool = False) -> None:
    if QUANTISE in os.environ:
        torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)
    if COMPILE in os.environ:
        model.forward = _compiled(model.forward, dynamic)


def _family(file: Path) -> ModuleType:
    """Imports a file with its folder as the package, so that it can import its neighbours."""
    sys.path.append(str(file.parent.parent))
    return import_module(f"{file.parent.name}.{file.stem}")


def _onnx_models() -> ModuleType:
    """The file beside this script, which has no package to import it from."""
    return import_module("onnx_models")


def _step(build: Callable[..., Step], onnx_file: str | None) -> Step:
    """A job in `models` takes a function that deploys its network. Others take nothing."""
    if onnx_file:
        return build(partial(_onnx_models().substitute, onnx_file))
    if inspect.signature(build).parameters:
        return build(_deploy_in_torch)
    return _compiled(build()) if COMPILE in os.environ else build()


def measure(step: Step, steps: int) -> dict[str, Any]:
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
    parser.add_argument("file", type=Path, help="a family of jobs")
    parser.add_argument("name", help="a job in that file")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--steps", type=int, default=STEPS, help="how many steps to time")
    parser.add_argument("--save", metavar="FILE", help="the figures and the last step's results")
    parser.add_argument("--export", metavar="FILE", help="only export the job's network to ONNX")
    parser.add_argument("--onnx", metavar="FILE", help="run that export in the network's place")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    random.seed(0)
    torch.manual_seed(0)
    build = getattr(_family(options.file.resolve()), options.name)
    if options.export:
        _onnx_models().export(build, options.export)
        return
    measured = measure(_step(build, options.onnx), options.steps)
    if options.save:
        torch.save(measured, options.save)
    print({key: value for key, value in measured.items() if key != "results"})


if __name__ == "__main__":
    main()
