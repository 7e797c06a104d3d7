"""`python -m symsum bench`."""

import sys
from contextlib import ExitStack
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import torch
from rich.console import Console

from ..switch import accelerate
from . import JOB_SUITES, USUAL, files, layouts, machine, peers, tables, training, verdict
from .harness import STOCK, Disagreement, Result, is_chosen, measure, progress, steady_allocator
from .jobs import catalog, report, runner
from .jobs.contenders import environments
from .layers import report as layers_report
from .layers.products import PEAK
from .search_for_cliffs import run as cliff_search

#: Seconds of timing a case.
FULL, QUICK = 0.5, 0.1
#: The processes that each contender gets for a job, unless the run is quick.
ROUNDS = 2
#: The threads of the `cores` suite, however few cores there are.
MANY_THREADS = 32


def _run_suite(
    suite: str, quick: bool, threads: list[int], device: str, only: list[str]
) -> list[Result]:
    cases = list(import_module(f".{suite}", __package__).cases(quick, device))
    if device == "cpu":
        cases += layouts.cases(suite)
    if suite == "activation":
        cases += training.cases(device)
    cases = [
        c for c in cases if (c.quick or not quick) and is_chosen(f"{c.series} {c.label}", only)
    ]
    work, results = [(count, case) for count in threads for case in cases], []
    for count, case in progress(work, suite):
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


def _chosen_jobs(suite: str, quick: bool, only: list[str]) -> list[catalog.Job]:
    listed = catalog.MODELS if suite == "models" else catalog.JOBS
    jobs = [job for job in listed if is_chosen(f"{job.family} {job.name}", only)]
    return [job for job in jobs if (job.quick or not quick) and peers.installed(*job.libraries)]


def run(
    suite: str | None,
    quick: bool,
    threads: list[int] | None,
    device: str,
    only: list[str],
    rounds: int | None,
    contenders: list[str] | None,
    json: Path | None,
    csv: Path | None,
    plot: Path | None,
) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("--device cuda: torch finds no GPU")
    if device == "cuda" and suite not in (None, "activation"):
        sys.exit("--device cuda: only the activations have GPU kernels")
    if suite not in JOB_SUITES and (rounds or contenders):
        sys.exit("--rounds and --contenders are for the jobs suite and the models suite")
    if plot:
        # Now, so that a missing matplotlib does not cost a whole run.
        from .plot import draw
    suites = [suite] if suite else USUAL[:1] if device == "cuda" else USUAL
    cores = min(torch.get_num_threads(), machine.usable_cores())
    if not threads:
        usual = sorted({1, cores} if device == "cpu" else {1})
        threads = [cores] if suite in JOB_SUITES else [MANY_THREADS] if suite == "cores" else usual
    description = machine.describe()
    console = Console(width=None if sys.stdout.isatty() else 200)
    for warning in machine.warnings(description | {"torch_threads": max(threads)}):
        console.print(f"warning: {warning}", style="yellow", markup=False)

    settings: dict[str, object] = {"quick": quick, "device": device, "only": "|".join(only)}
    results: list[Result] = []
    failures: list[runner.Failure] = []
    findings: list[cliff_search.Finding] = []
    if suite in JOB_SUITES:
        settings["rounds"] = rounds = rounds or (1 if quick else ROUNDS)
        jobs, entrants = _chosen_jobs(suite, quick, only), environments(contenders, suite)
        finished, failures = runner.run(jobs, threads, entrants, rounds, suite)
        report.show(console, finished, failures)
        results += finished
    else:
        steady_allocator()
        for name in suites:
            found = _run_suite(name, quick, threads, device, only)
            if name == "layers" and layers_report.lacks_peak(found):
                found += _run_suite(name, quick, threads, device, [PEAK])
            tables.show(console, found)
            if name == "layers":
                layers_report.show(console, found)
            results += found
            if name == "cliffs" and (findings := cliff_search.search(quick, threads, only)):
                cliff_search.show(console, findings)
                results += [cliff for each in findings for cliff in each.cliffs]
    if peers.missing:
        console.print(f"Skipped, since not installed: {', '.join(sorted(peers.missing))}.")
    if not results and not findings:
        texts = " or ".join(map(repr, only))
        unmatched = f"no {'--quick ' * quick}case has {texts} in its name"
        sys.exit("no job finished" if failures else unmatched)
    if suite not in JOB_SUITES and results:
        for line in verdict.lines(results):
            console.print(line, markup=False, highlight=False)

    if json:
        files.write_json(json, results, description, settings, failures=list(map(asdict, failures)))
    if csv:
        files.write_csv(csv, results)
    if plot and results:
        draw(plot, results, (lambda _: STOCK) if suite in JOB_SUITES else verdict.rival)
