"""`python -m symsum info`: what decides speed on this machine, and what looks wrong with it."""

import math
import os
import platform
import timeit
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import cpuinfo
import torch
from rich.console import Console
from rich.table import Table

import symsum

from .._ops import LAYER, ops

PACKAGES = ("symsum", "torch", "triton", "numpy", "numba", "onnxruntime")
#: Gigabytes a second. Any current core reads main memory faster, unless something else is.
SLOW_MEMORY = 5


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quota, in cores, of this process's cgroups and of each one above them."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, name = line.split(":", 2)
        # Version 2 has one tree, and names no controller.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            paths = [root / "sys/fs/cgroup" / controllers / group / file for file in files]
            if paths[0].exists():
                quota, period = " ".join(path.read_text() for path in paths).split()
                if quota.isdigit():
                    yield int(quota) / int(period)


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that affinity and the quotas of a container leave to this process."""
    return math.ceil(min([len(os.sched_getaffinity(0)), *_quotas(root)]))


def _huge_pages() -> str:
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return setting.read_text().split("[")[1].split("]")[0] if setting.exists() else "unavailable"


#: Those that change what a benchmark measures.
VARIABLES = (
    "SYMSUM_SIMD",
    "SYMSUM_SKIP",
    "SYMSUM_PROFILE",
    "SYMSUM_HUGEPAGES",
    "OMP_NUM_THREADS",
    "OMP_WAIT_POLICY",
)


def _bandwidth(threads: int, x: torch.Tensor) -> float:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    seconds = min(timeit.repeat(lambda: symsum.sum(x), number=1, repeat=5))
    torch.set_num_threads(before)
    return round(x.nbytes / seconds / 1e9, 1)


def describe() -> dict[str, Any]:
    load, versions = (
        os.getloadavg()[0],
        {d.name.lower(): d.version for d in metadata.distributions() if d.name},
    )
    # Larger than nearly any cache.
    x = torch.ones(2**27)
    return {
        "versions": {"python": platform.python_version()}
        | {name: versions[name] for name in PACKAGES if name in versions},
        "system": platform.platform(),
        "cpu": cpuinfo.get_cpu_info().get("brand_raw", platform.machine()),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "simd": ops._simd_level(),
        "thresholds": ops._thresholds(),
        "torch_threads": torch.get_num_threads(),
        "cores": os.cpu_count(),
        "cores_by_affinity": len(os.sched_getaffinity(0)),
        "usable_cores": usable_cores(),
        "load": round(load, 2),
        "huge_pages": _huge_pages(),
        "read_gb_per_second": {
            "one_thread": _bandwidth(1, x),
            "all_cores": _bandwidth(usable_cores(), x),
        },
        "environment": {name: os.environ[name] for name in VARIABLES if name in os.environ},
    }


def warnings(machine: dict[str, Any]) -> list[str]:
    threads, usable, environment = (
        machine["torch_threads"],
        machine["usable_cores"],
        machine["environment"],
    )
    checks = [
        (
            threads > usable,
            f"torch runs {threads} threads on {usable} usable cores, and they will stall. "
            f"Set OMP_NUM_THREADS={usable}.",
        ),
        (
            machine["load"] > 0.7 * machine["cores"],
            f"the load is {machine['load']} on {machine['cores']} cores: other work is using them.",
        ),
        (
            environment.get("SYMSUM_SIMD"),
            f"SYMSUM_SIMD caps the kernels at {machine['simd']}. Unset it for full speed.",
        ),
        (
            machine["simd"] == "baseline" and not environment.get("SYMSUM_SIMD"),
            "this CPU, or its virtual machine, offers no AVX2, so the kernels use narrow vectors.",
        ),
        (
            machine["huge_pages"] not in ("always", "madvise")
            or environment.get("SYMSUM_HUGEPAGES") == "0",
            "huge pages are off (see /sys/kernel/mm/transparent_hugepage/enabled and "
            "SYMSUM_HUGEPAGES), so large outputs take several times as long.",
        ),
        (
            machine["read_gb_per_second"]["one_thread"] < SLOW_MEMORY,
            f"one thread reads under {SLOW_MEMORY} GB/s: memory is contended or the CPU slowed.",
        ),
    ]
    return [message for wrong, message in checks if wrong]


def show() -> None:
    machine, console = describe(), Console(markup=False, highlight=False)
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in (machine | {"layer": LAYER}).items():
        if isinstance(value, dict):
            value = ", ".join(
                f"{key.replace('_', ' ') if key.islower() else key} {each}"
                for key, each in value.items()
            )
        table.add_row(name.replace("_", " "), "none" if value in (None, "") else str(value))
    console.print(table)
    found = warnings(machine)
    if machine["torch_threads"] == 1 < machine["usable_cores"]:
        found.append(f"torch runs one thread, though {machine['usable_cores']} cores are usable.")
    for warning in found:
        console.print(f"warning: {warning}", style="yellow")
    if not found:
        console.print("Nothing looks wrong.")
