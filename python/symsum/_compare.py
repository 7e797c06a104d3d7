"""`python -m symsum compare`: runs a script on both kernels, and says what the switch would do."""

import atexit
import builtins
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from rich import box
from rich.console import Console
from rich.table import Table

from .switch import accelerate, control, is_accelerated


@dataclass
class Record:
    """One op's calls. `cpp/switch/record.h` fills it."""

    declined: dict[str, int]
    taken: float = 0
    torch_seconds: float = 0
    our_seconds: float = 0
    added_seconds: float = 0
    difference: float = 0
    ours_nearer: float = 0
    torch_nearer: float = 0


def take_records() -> dict[str, Record]:
    """For each op that was called, what was recorded since the last time."""
    reports = {name: control("_comparison", name) for name in control("_overrides")}
    return {
        name: Record(declined, **figures)
        for name, (figures, declined) in reports.items()
        if figures or declined
    }


def _counts(counts: dict[str, float] | dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return "\n".join(f"{count:,.0f} {what}" for what, count in ranked if count)


def _table(records: dict[str, Record]) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False)
    table.add_column("op", no_wrap=True)
    table.add_column("calls\ntaken", justify="right", no_wrap=True)
    table.add_column("calls declined,\nand why")
    for heading in ("torch\nms", "symsum\nms", "largest\ndifference"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("nearer to\nfloat64", no_wrap=True)
    for name, record in records.items():
        nearer = _counts({"symsum": record.ours_nearer, "torch": record.torch_nearer})
        measured = [
            f"{record.torch_seconds * 1e3:,.2f}",
            f"{record.our_seconds * 1e3:,.2f}",
            f"{record.difference:.2g}",
            nearer or ("neither" if record.difference else "the same"),
        ]
        cells = measured if record.taken else []
        table.add_row(name, f"{record.taken:,.0f}", _counts(record.declined) or "0", *cells)
    return table


def verdict(records: dict[str, Record], seconds: float) -> str:
    """`seconds` is the whole run, with what comparing added to it."""
    if not records:
        return "The script made no call that the switch covers, so it would save 0% of the run."
    saved = sum(record.torch_seconds - record.our_seconds for record in records.values())
    # Threads that make calls side by side can spend more seconds than the clock shows.
    whole = max(
        seconds - sum(record.added_seconds for record in records.values()),
        sum(record.torch_seconds for record in records.values()),
    )
    return (
        f"The switch would {'save' if saved >= 0 else 'cost'} {abs(saved):.3f} s "
        f"of the run's {whole:.3f} s: {abs(saved) / whole:.1%}."
    )


def _report(process: int, start: float) -> None:
    # A forked child inherits the exit handlers.
    if os.getpid() != process:
        return
    seconds = time.perf_counter() - start
    control("_compare", False)
    records = take_records()
    # The script may have replaced or closed its streams.
    with open(2, "w", closefd=False) as stream:
        if sys.__stdout__ and not sys.__stdout__.closed:
            sys.__stdout__.flush()
        console = Console(file=stream, width=None if stream.isatty() else 120, highlight=False)
        if records:
            console.print("", _table(records))
        console.print(verdict(records, seconds))


def run(script: str, arguments: list[str], skip: list[str], min_elements: int | None) -> None:
    try:
        accelerate(is_accelerated(), skip=skip, min_elements=min_elements)
    except ValueError as error:
        sys.exit(str(error))
    control("_compare", True)
    sys.argv = [script, *arguments]
    sys.path[0] = str(Path(script).resolve().parent)
    # Unlike `runpy`'s, this module stays `__main__` for the script's threads and exit handlers.
    file, main = os.path.abspath(script), ModuleType("__main__")
    vars(main).update(__file__=file, __builtins__=builtins, __cached__=None)
    sys.modules["__main__"] = main
    # Registered first, it runs last: after those.
    atexit.register(_report, os.getpid(), time.perf_counter())
    try:
        exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        # The traceback starts at the script, as it would have.
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
