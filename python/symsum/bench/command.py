"""`python -m symsum bench`."""

import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import track

from ..switch import accelerate
from . import USUAL, files, layouts, machine, peers, tables, training, verdict
from .harness import Disagreement, Result, measure, steady_allocator

#: Seconds of timing a case.
FULL, QUICK = 0.5, 0.1


def _run_suite(suite: str, quick: bool, threads: list[int], device: str, only: str) -> list[Result]:
    cases = list(import_module(f".{suite}", __package__).cases(quick, device))
    if device == "cpu":
        cases += layouts.cases(suite)
    if suite == "activation":
        cases += training.cases(device)
    cases = [c for c in cases if (c.quick or not quick) and only in f"{c.series} {c.label}"]
    work, results = [(count, case) for count in threads for case in cases], []
    # The bar is redrawn only between cases, so that no thread of its own disturbs them.
    for count, case in track(
        work, suite, auto_refresh=False, transient=True, console=Console(stderr=True)
    ):
        torch.set_num_threads(count)
        torch.manual_seed(0)
        try:
            # Torch must be itself, whatever the environment or the last case has set.
            with accelerate(False), ExitStack() as stack:
                contest = case.prepare()
                stack.callback(contest.tear_down)
                timings, preemptions = measure(contest, QUICK if quick else FULL, device)
                del contest
        except Disagreement as error:
            sys.exit(f"{case.series} {case.label}: {error}")
        results.append(
            Result(suite, case.series, case.label, case.input_bytes, count, timings, preemptions)
        )
    return results


def run(
    suite: str | None,
    quick: bool,
    threads: list[int] | None,
    device: str,
    only: str,
    json: Path | None,
    csv: Path | None,
    plot: Path | None,
) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("--device cuda: torch finds no GPU")
    if device == "cuda" and suite not in (None, "activation"):
        sys.exit("--device cuda: only the activations have GPU kernels")
    if plot:
        # Now, so that a missing matplotlib does not cost a whole run.
        from .plot import draw
    suites = [suite] if suite else USUAL[:1] if device == "cuda" else USUAL
    cores = min(torch.get_num_threads(), machine.usable_cores())
    threads = threads or sorted({1, cores} if device == "cpu" else {1})
    description = machine.describe()
    console = Console(width=None if sys.stdout.isatty() else 200)
    for warning in machine.warnings(description | {"torch_threads": max(threads)}):
        console.print(f"warning: {warning}", style="yellow", markup=False)

    steady_allocator()
    results: list[Result] = []
    for name in suites:
        found = _run_suite(name, quick, threads, device, only)
        tables.show(console, found)
        results += found
    if peers.missing:
        console.print(f"Skipped, since not installed: {', '.join(sorted(peers.missing))}.")
    if not results:
        sys.exit(f"no {'--quick ' * quick}case has {only!r} in its name")
    for line in verdict.lines(results):
        console.print(line, markup=False, highlight=False)

    if json:
        files.write_json(
            json, results, description, {"quick": quick, "device": device, "only": only}
        )
    if csv:
        files.write_csv(csv, results)
    if plot:
        draw(plot, results)
