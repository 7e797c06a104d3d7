"""Comparing in a program and in all its workers, until the program ends.

A server runs its model in workers, which may be killed with no notice. So each keeps a file up to
date with its record, and the first process adds those files to its own record as it ends.
"""

import contextlib
import os
import pickle
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Callable
from functools import partial
from multiprocessing import util
from pathlib import Path

import _symsum_autoload

from ..switch import control
from .calls import Calls

#: The seconds between a worker's updates of its file.
INTERVAL = 0.1


def _at_exit(action: Callable[[], None]) -> Callable[[], object]:
    """Returns a function that runs `action` sooner instead. Unlike an `atexit` handler, it also
    runs in a worker of `multiprocessing`, and after the process has waited for its own workers."""
    return util.Finalize(None, action, exitpriority=-1)


class _Recorder(threading.Thread):
    """Compares this worker's calls, and keeps its file up to date."""

    def __init__(self, folder: str) -> None:
        super().__init__(name="symsum compare", daemon=True)
        self._file, self._stopped = Path(folder, uuid.uuid4().hex), threading.Event()
        control("_compare", True)
        self.start()
        _at_exit(self.stop)
        # Just after it has forked a worker, `multiprocessing` drops all such actions.
        util.register_after_fork(self, lambda own: _at_exit(own.stop))

    def run(self) -> None:
        calls, is_last = Calls(0, 0, {}, {}), False
        while not is_last:
            is_last, new = self._stopped.wait(INTERVAL), Calls.take()
            calls.add(new)
            # The folder is gone if this worker has outlived the report.
            with contextlib.suppress(OSError):
                if new.seconds or new.covered:
                    self._file.with_suffix(".part").write_bytes(pickle.dumps(calls))
                    self._file.with_suffix(".part").replace(self._file)

    def stop(self) -> None:
        # A forked child has its parent's recorder too, but not that thread.
        if self.is_alive():
            self._stopped.set()
            self.join()


def compare_in_worker(folder: str) -> None:
    """Starts in a spawned worker, and in those that it will fork."""
    _Recorder(folder)
    os.register_at_fork(after_in_child=partial(_Recorder, folder))


def compare_until_the_end(report: Callable[[Calls, int], None]) -> None:
    """Then gives `report` the calls of all the processes, and the number of workers among those."""
    control("_compare", True)
    _symsum_autoload.records = folder = tempfile.mkdtemp(prefix="symsum-compare-")

    @_at_exit
    def finish() -> None:
        control("_compare", False)
        calls, files = Calls.take(), [file for file in Path(folder).iterdir() if not file.suffix]
        for file in files:
            calls.add(pickle.loads(file.read_bytes()))
        shutil.rmtree(folder, ignore_errors=True)
        report(calls, len(files))

    def terminate(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            finish()
        finally:
            signal.raise_signal(signal.SIGTERM)

    def in_forked_worker() -> None:
        # A handler in Python would keep a worker that is stuck in C from being terminated.
        if signal.getsignal(signal.SIGTERM) is terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _Recorder(folder)

    # A server replaces this. It then exits in the ordinary way, or passes the signal on.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    os.register_at_fork(after_in_child=in_forked_worker)
