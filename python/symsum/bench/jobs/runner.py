"""Runs each job's contenders in fresh processes that take turns."""

import random
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ..harness import OURS, STOCK, Result, Timing, progress
from . import agreement, process
from .catalog import Job
from .contenders import INT8, ONNX

#: Seconds after which a process is taken to hang. It leaves time to download or compile a model.
PATIENCE = 1800


@dataclass
class JobTiming(Timing):
    page_faults_per_step: float
    peak_bytes: int
    #: The worst grade of any round's results, against those of stock torch's first round.
    agreement: str


@dataclass
class JobResult(Result):
    timings: Mapping[str, JobTiming]
    in_means: bool = True


@dataclass
class Failure:
    label: str
    threads: int
    contender: str
    error: str


class _Crash(Exception):
    """A process gave no measurement."""


def _run_script(job: Job, threads: int, environment: dict[str, str], *flags: str) -> None:
    arguments = [str(job.file), job.name, f"--threads={threads}", *flags]
    try:
        ended = subprocess.run(
            [sys.executable, process.__file__, *arguments],
            env=environment | {"OMP_NUM_THREADS": str(threads)},
            capture_output=True,
            errors="replace",
            timeout=PATIENCE,
        )
    except subprocess.TimeoutExpired:
        raise _Crash(f"stopped after {PATIENCE} s") from None
    if ended.returncode:
        last_line = ended.stderr.strip().rpartition("\n")[2]
        raise _Crash(f"exit status {ended.returncode}: {last_line}")


def _exported(job: Job, threads: int, environment: dict[str, str], folder: Path) -> Path:
    """The job's network as an ONNX file. A process of its own makes it, once in a run."""
    file = folder / f"{job.name}.onnx"
    if not file.exists():
        try:
            _run_script(job, threads, environment, f"--export={file}")
        except _Crash as crash:
            file.unlink(missing_ok=True)
            raise _Crash(f"the export failed: {crash}") from None
    return file


def _measure(
    job: Job, threads: int, name: str, environment: dict[str, str], folder: Path
) -> dict[str, Any]:
    file = folder / "measured.pt"
    file.unlink(missing_ok=True)
    flags = [f"--onnx={_exported(job, threads, environment, folder)}"] if name == ONNX else []
    _run_script(job, threads, environment, f"--save={file}", *flags)
    if not file.exists():
        raise _Crash("it ended without saving a measurement")
    measured: dict[str, Any] = torch.load(file)
    # A switch that fails to start only logs, and torch would be timed under symsum's name.
    if "SYMSUM_ACCELERATE" in environment and not measured["accelerated"]:
        raise _Crash("SYMSUM_ACCELERATE did not turn the switch on")
    return measured


def _timing(rounds: list[dict[str, Any]], expected: list[torch.Tensor]) -> JobTiming:
    seconds = [step for each in rounds for step in each["seconds"]]
    return JobTiming(
        **asdict(Timing.of(seconds, rounds[0]["first_call"])),
        page_faults_per_step=fmean(each["page_faults_per_step"] for each in rounds),
        peak_bytes=max(each["peak_bytes"] for each in rounds),
        agreement=agreement.worst([agreement.grade(each["results"], expected) for each in rounds]),
    )


def _result(suite: str, job: Job, threads: int, runs: dict[str, list[dict[str, Any]]]) -> JobResult:
    timings = {name: _timing(own, runs[STOCK][0]["results"]) for name, own in runs.items()}
    preempted = max(each["preemptions_per_second"] for own in runs.values() for each in own)
    return JobResult(suite, job.family, job.name, 1, threads, timings, preempted, job.in_means)


def _turns(names: list[str], rounds: int, seed: str) -> list[str]:
    """Every other round runs backwards, so that a drift in the machine's speed favours nobody."""
    order = random.Random(seed).sample(names, len(names))
    return [name for turn in range(rounds) for name in (order[::-1] if turn % 2 else order)]


def run(
    jobs: list[Job],
    threads: list[int],
    environments: dict[str, dict[str, str]],
    rounds: int,
    suite: str = "jobs",
) -> tuple[list[JobResult], list[Failure]]:
    """A contender that fails is left out. Without torch or symsum, so is the whole job."""
    results, failures = [], []
    with TemporaryDirectory() as folder:
        for count, job in progress([(count, job) for count in threads for job in jobs], suite):
            can_run = {ONNX: job.exports, INT8: job.quantises}
            names = [name for name in environments if can_run.get(name, True)]
            runs: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
            for name in _turns(names, rounds, job.name):
                if not runs.keys() >= {name, STOCK, OURS}:
                    continue
                try:
                    runs[name].append(_measure(job, count, name, environments[name], Path(folder)))
                except _Crash as crash:
                    failures.append(Failure(job.name, count, name, str(crash)))
                    del runs[name]
            if runs.keys() >= {STOCK, OURS}:
                results.append(_result(suite, job, count, runs))
    return results, failures
