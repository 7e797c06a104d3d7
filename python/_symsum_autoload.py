"""How a process gets the switch without asking: from `SYMSUM_ACCELERATE`, or from its parent.

`import torch` calls `start`, through the entry point `torch.backends`. This file lies outside the
package, so that none of symsum is imported by a program that does not want the switch, and not even
torch by a worker that does not use it.
"""

import logging
import multiprocessing
import os
import sys
from typing import Any

#: The arguments of `symsum.accelerate`.
Settings = dict[str, Any]

# A warning would be an exception under `-W error`, and no exception may leave `import torch`.
_log = logging.getLogger("symsum")
#: The process in which torch is imported. It is unknown if torch came first, and did not call
#: `start`, as with `TORCH_DEVICE_BACKEND_AUTOLOAD=0`.
importer = None if "torch" in sys.modules else os.getpid()
_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")
#: In a spawned worker, its parent's settings. They outrank the variable.
_inherited: Settings | None = None
#: Under `python -m symsum compare`, the folder in which workers leave the records of their calls.
records: str | None = None


def _value() -> str:
    return os.environ.get("SYMSUM_ACCELERATE", "").strip().lower()


_first_value = _value()


def _wanted() -> Settings:
    return _inherited or {"enabled": _value() in (*_ON, "exact"), "exact": _value() == "exact"}


def start() -> None:
    global importer
    importer = os.getpid()
    if _value() not in (*_ON, *_OFF, "exact"):
        message = "symsum: SYMSUM_ACCELERATE is %r, not 1, 0 or exact, so it is ignored."
        _log.warning(message, _value())
    _import_if_wanted()


def _import_if_wanted() -> None:
    try:
        if records or _wanted()["enabled"]:
            # The package calls `apply` as its last step. It may be what is importing torch, and be
            # half initialised now.
            import symsum  # noqa: F401
    except Exception as error:
        _log.warning("symsum: the switch stays off: %s", error)


def apply() -> None:
    """Sets the switch as this process was asked to. The package must have been imported."""
    from symsum._compare.processes import compare_in_worker
    from symsum.switch import accelerate

    try:
        if _inherited or _wanted()["enabled"]:
            accelerate(**_wanted())
        if records:
            compare_in_worker(records)
    except Exception as error:
        _log.warning("symsum: the switch stays off: %s", error)


def reach_workers() -> None:
    """Makes the switch's settings reach a worker that is spawned, or made by a fork server.

    `multiprocessing` copies each process's `_config` to its children, as it does for their
    authentication key, and pickles it at the moment when such a child starts.
    """
    multiprocessing.current_process()._config["symsum"] = _Inheritance()  # type: ignore[attr-defined]


class _Inheritance:
    """It is pickled as a call of `_inherit`, which the worker makes before it runs its task."""

    def __reduce__(self) -> tuple[object, ...]:
        switch = sys.modules.get("symsum.switch")
        settings = switch.settings() if switch and switch.was_set else _inherited
        # A program that has changed the variable has said what its workers are to do.
        return _inherit, (settings if _value() == _first_value else None, records)


def _inherit(settings: Settings | None, folder: str | None) -> _Inheritance:
    """Takes effect now, or when this worker imports torch. The result serves its own workers."""
    global _inherited, records
    _inherited, records = settings, folder
    if (settings or folder) and "torch" in sys.modules:
        if "symsum" in sys.modules:
            apply()
        else:
            _import_if_wanted()
    return _Inheritance()
