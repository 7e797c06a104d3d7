"""`python -m symsum compare`: runs a program on both kernels, and says what the switch would do."""

import builtins
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType

from rich.console import Console

from .. import _preemption
from ..switch import accelerate, settings
from .calls import Calls
from .processes import compare_until_the_end


def verdict(calls: Calls) -> str:
    """The share is of the time in torch's ops, which leaves out imports and other start-up."""
    ours = sum(record.our_seconds for record in calls.covered.values())
    saved = sum(record.torch_seconds for record in calls.covered.values()) - ours
    if not calls.seconds:
        return "The script ran none of torch's ops."
    lines = [
        f"The switch's kernels would {'save' if saved >= 0 else 'cost'} {abs(saved):.3f} s of the "
        f"{calls.seconds:.3f} s in torch's ops: {abs(saved) / calls.seconds:.1%}.",
        f"Those ops took {calls.page_faults:,} page faults. The memory pool avoids most that "
        "recur, which symsum.compare(step) times.",
        *_preemption.warning(calls.preemptions, calls.seconds),
    ]
    return "\n".join(lines)


def _report(calls: Calls, workers: int) -> None:
    # The script may have replaced or closed its streams.
    with open(2, "w", closefd=False) as stream:
        if sys.__stdout__ and not sys.__stdout__.closed:
            sys.__stdout__.flush()
        console = Console(file=stream, width=None if stream.isatty() else 120, highlight=False)
        for table in calls.tables():
            console.print("", table, "")
        if workers:
            console.print(f"These figures include {workers} worker{'s' * (workers > 1)}.")
        console.print(verdict(calls))


def run(
    program: str,
    is_module: bool,
    arguments: list[str],
    exact: bool,
    skip: list[str],
    min_elements: int | None,
) -> None:
    """Runs a file as `python program` would, or a module as `python -m program` would."""
    now = settings()
    try:
        accelerate(
            now["enabled"], exact=exact or now["exact"], skip=skip, min_elements=min_elements
        )
        compare_until_the_end(_report)
    except ValueError as error:
        sys.exit(str(error))
    sys.argv = [program, *arguments]
    # Unlike that of `runpy.run_path`, this stays `__main__` for the program's threads and handlers.
    sys.modules["__main__"] = main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __cached__=None)
    try:
        if is_module:
            # It is what the interpreter itself calls for `-m`.
            runpy._run_module_as_main(program)  # type: ignore[attr-defined]
        else:
            sys.path[0] = str(Path(program).resolve().parent)
            main.__file__ = file = os.path.abspath(program)
            exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        # The traceback starts at the program, as it would have.
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
