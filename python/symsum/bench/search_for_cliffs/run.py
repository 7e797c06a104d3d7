"""Times each drawn call briefly, and those that seem to lose for longer."""

import time
from dataclasses import dataclass, field
from statistics import geometric_mean

import torch
from rich.console import Console
from rich.table import Table

from ...switch import accelerate, control
from ..harness import OURS, STOCK, Contest, Result, Run, is_chosen, measure, progress
from ..switched import contest
from .calls import CALLS, op_of
from .draw import Draw

#: In each search, calls are drawn until the switch has taken so many, or so many have been drawn.
TAKEN, QUICKLY_TAKEN, DRAWS_FOR_EACH = 200, 3, 4
#: No call that the switch takes may be under this share of torch's speed.
CLIFF = 0.8
#: A call that is under the first speed is measured again for so many seconds, and then again.
RETRIALS = [(0.9, 0.03), (0.85, 0.3)]
#: The switch changes even those of their calls that it declines.
ALWAYS_COUNTED = {"sort"}


@dataclass
class Finding:
    """What one search found."""

    name: str
    threads: int
    drawn: int = 0
    #: Symsum's speed over torch's, for each call that was taken.
    speeds: list[float] = field(default_factory=list)
    cliffs: list[Result] = field(default_factory=list)


def _set_switch(contender: str) -> None:
    """The pool is left out, so that its gain cannot hide a slow kernel."""
    accelerate(contender == OURS, skip="memory")


def _first_look(run: Run) -> float:
    seconds = {OURS: float("inf"), STOCK: float("inf")}
    for contender in [STOCK, OURS] * 2:
        _set_switch(contender)
        deadline = time.perf_counter() + 3e-4
        while (start := time.perf_counter()) < deadline:
            run()
            seconds[contender] = min(seconds[contender], time.perf_counter() - start)
    return seconds[STOCK] / seconds[OURS]


def _try_call(finding: Finding) -> None:
    name, draw = op_of(finding.name), Draw(f"{finding.name} {finding.drawn}")
    _set_switch(STOCK)
    code = CALLS[finding.name](draw)
    run, before = contest(code, draw.operands.get, floor=False).ours, control("_calls_taken", name)
    _set_switch(OURS)
    run()
    if control("_calls_taken", name) == before and name not in ALWAYS_COUNTED:
        return
    speed, size = _first_look(run), sum(x.nbytes for x in draw.operands.values())
    for suspect, seconds in RETRIALS:
        if speed < suspect:
            timed = measure(Contest(run, yardsticks={STOCK: run}, set_up=_set_switch), seconds)
            series, label = f"search of {finding.name}", f"{code}: {draw}"
            result = Result("cliffs", series, label, size, finding.threads, *timed)
            speed = result.ratio(STOCK)
    finding.speeds.append(speed)
    if speed < CLIFF:
        finding.cliffs.append(result)


def search(quick: bool, threads: list[int], only: list[str]) -> list[Finding]:
    # "search of mm:" chooses all the searches of that op, and "search of mm of few rows:" one.
    names = [n for n in CALLS if is_chosen(f"search of {op_of(n)}: search of {n}:", only)]
    findings = [Finding(name, count) for count in threads for name in names]
    wanted = QUICKLY_TAKEN if quick else TAKEN
    with accelerate(False):
        for finding in progress(findings, "search"):
            torch.set_num_threads(finding.threads)
            while len(finding.speeds) < wanted and finding.drawn < wanted * DRAWS_FOR_EACH:
                _try_call(finding)
                finding.drawn += 1
    return findings


def show(console: Console, findings: list[Finding]) -> None:
    columns = ["search", "threads", "drawn", "taken", "mean speed-up", "worst", f"under {CLIFF}"]
    table = Table(*columns, title="The search for cliffs under the switch")
    for each in findings:
        speeds = [f"{how(each.speeds):.2f}" if each.speeds else "" for how in (geometric_mean, min)]
        counts = map(str, (each.threads, each.drawn, len(each.speeds)))
        table.add_row(each.name, *counts, *speeds, str(len(each.cliffs)))
    console.print(table)
    cliffs = [cliff for each in findings for cliff in each.cliffs]
    for cliff in cliffs:
        speed, seconds = cliff.ratio(STOCK), cliff.timings[STOCK].median
        line = f"{speed:.2f} of torch's speed ({seconds * 1e6:.0f} µs), {cliff.threads} threads"
        console.print(f"{line}: {cliff.label}", markup=False, soft_wrap=True)
    taken = sum(len(each.speeds) for each in findings)
    console.print(f"Of {taken:,} calls that the switch took, {len(cliffs)} are under {CLIFF}.")
