"""`python -m symsum compare`: runs a script on both kernels, and says what the switch would do."""

import atexit
import builtins
import os
import sys
from pathlib import Path
from types import ModuleType

from rich.console import Console

from ..switch import accelerate, control, is_accelerated
from .calls import Calls


def verdict(calls: Calls) -> str:
    """The share is of the time in torch's ops, which leaves out imports and other start-up."""
    saved = sum(record.torch_seconds - record.our_seconds for record in calls.covered.values())
    if not calls.seconds:
        return "The script ran none of torch's ops."
    return (
        f"The switch's kernels would {'save' if saved >= 0 else 'cost'} {abs(saved):.3f} s of the "
        f"{calls.seconds:.3f} s in torch's ops: {abs(saved) / calls.seconds:.1%}.\n"
        f"Those ops took {calls.page_faults:,} page faults. The memory pool avoids most that "
        "recur, which symsum.compare(step) times."
    )


def _report(process: int) -> None:
    # A forked child inherits the exit handlers.
    if os.getpid() != process:
        return
    control("_compare", False)
    calls = Calls.take()
    # The script may have replaced or closed its streams.
    with open(2, "w", closefd=False) as stream:
        if sys.__stdout__ and not sys.__stdout__.closed:
            sys.__stdout__.flush()
        console = Console(file=stream, width=None if stream.isatty() else 120, highlight=False)
        for table in calls.tables():
            console.print("", table, "")
        console.print(verdict(calls))


def run(
    script: str, arguments: list[str], exact: bool, skip: list[str], min_elements: int | None
) -> None:
    try:
        accelerate(
            is_accelerated(),
            exact=exact or control("_acceleration")[3],
            skip=skip,
            min_elements=min_elements,
        )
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
    atexit.register(_report, os.getpid())
    try:
        exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        # The traceback starts at the script, as it would have.
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
