"""Comparing in a program and in all its workers, until each of them ends.

A server runs its model in workers, and is stopped by SIGTERM. So each worker leaves its record in a
folder as it ends, and the first process adds those to its own.
"""

import contextlib
import os
import pickle
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable
from multiprocessing import util
from pathlib import Path

from .. import _workers
from ..switch import control
from .calls import Calls


def _at_end(action: Callable[[], None]) -> None:
    """Runs `action` once in this process: at its exit, or before SIGTERM kills it."""
    # Unlike an `atexit` handler, this runs in the workers of `multiprocessing` too, and not in a
    # forked child. With a negative priority, it runs after the process has waited for its workers.
    finalise = util.Finalize(None, action, exitpriority=-1)

    def terminate(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            finalise()
        finally:
            signal.raise_signal(number)

    # A handler of the program's own ends it in the ordinary way, or else passes the signal on.
    handler = signal.getsignal(signal.SIGTERM)
    is_free = handler == signal.SIG_DFL or getattr(handler, "__module__", None) == __name__
    if is_free and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, terminate)


def _stop() -> Calls:
    control("_compare", False)
    return Calls.take()


class _Records:
    """The folder. A worker starts to compare as it is forked, or as it unpickles this."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        os.register_at_fork(after_in_child=self._start_worker)
        # Having forked, `multiprocessing` drops the finaliser that the line above has set.
        util.register_after_fork(self, _Records._start_worker)

    def __setstate__(self, state: dict[str, Path]) -> None:
        _Records.__init__(self, state["folder"])
        self._start_worker()

    def _start_worker(self) -> None:
        control("_compare", True)
        _at_end(self._save)

    def _save(self) -> None:
        calls = _stop()
        # The folder is gone if this worker has outlived the report.
        with contextlib.suppress(OSError), tempfile.NamedTemporaryFile(dir=self.folder) as file:
            pickle.dump(calls, file)
            file.flush()
            os.link(file.name, f"{file.name}.whole")

    def take(self) -> list[Calls]:
        """Those of the workers that ran any op."""
        records = [pickle.loads(file.read_bytes()) for file in self.folder.glob("*.whole")]
        shutil.rmtree(self.folder, ignore_errors=True)
        return [calls for calls in records if calls.seconds]


def compare_until_the_end(report: Callable[[Calls, int], None]) -> None:
    """Then gives `report` the calls of all the processes, and the number of workers among those."""
    control("_compare", True)
    records = _Records(Path(tempfile.mkdtemp(prefix="symsum-compare-")))
    _workers.hand_down("symsum_compare", records)

    def finish() -> None:
        calls, of_workers = _stop(), records.take()
        for each in of_workers:
            calls.add(each)
        report(calls, len(of_workers))

    _at_end(finish)
