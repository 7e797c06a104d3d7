"""How a process gets the switch without asking: from `SYMSUM_ACCELERATE`, or from its parent.

`import torch` calls `start`, through the entry point `torch.backends`. This file lies outside the
package, so that none of symsum is imported by a program that does not want the switch, and not even
torch by a worker that does not use it.
"""

import logging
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


def _value() -> str:
    return os.environ.get("SYMSUM_ACCELERATE", "").strip().lower()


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
        if _wanted()["enabled"]:
            # The package calls `apply` as its last step. It may be what is importing torch, and be
            # half initialised now.
            import symsum  # noqa: F401
    except Exception as error:
        _log.warning("symsum: the switch stays off: %s", error)


def apply() -> None:
    """Sets the switch as this process was asked to. The package must have been imported."""
    from symsum.switch import accelerate

    try:
        if _inherited or _wanted()["enabled"]:
            accelerate(**_wanted())
    except Exception as error:
        _log.warning("symsum: the switch stays off: %s", error)


class Inheritance:
    """Carries the switch's settings to a worker that is spawned, or made by a fork server.

    `multiprocessing` copies each process's `_config` to its children, and pickles it when such a
    child starts. An instance in there becomes a call of `_inherit`, with the settings of that time.
    """

    def __reduce__(self) -> tuple[object, ...]:
        switch = sys.modules.get("symsum.switch")
        return _inherit, (switch.settings() if switch and switch.was_set else _inherited,)


def _inherit(settings: Settings | None) -> Inheritance:
    """Takes effect now, or when this worker imports torch. The result serves its own workers."""
    global _inherited
    _inherited = settings
    if settings and "symsum" in sys.modules:
        apply()
    elif settings and "torch" in sys.modules:
        _import_if_wanted()
    return Inheritance()
