"""What `import torch` loads, through the entry point `torch.backends`, for `SYMSUM_ACCELERATE`.

It lies outside the package so that, without the variable, none of symsum is imported.
"""

import logging
import os
import sys

# A warning would be an exception under `-W error`, and no exception may leave `import torch`.
_log = logging.getLogger("symsum")
#: The process in which torch is imported. It is unknown if torch came first, and did not call
#: `start`, as with `TORCH_DEVICE_BACKEND_AUTOLOAD=0`.
importer = None if "torch" in sys.modules else os.getpid()
_ON, _OFF = ("1", "true", "yes", "on", "exact"), ("", "0", "false", "no", "off")


def _value() -> str:
    return os.environ.get("SYMSUM_ACCELERATE", "").strip().lower()


def start() -> None:
    global importer
    importer = os.getpid()
    if _value() in _OFF:
        return
    if _value() not in _ON:
        message = "symsum: SYMSUM_ACCELERATE is %r, not 1, 0 or exact, so the switch is off."
        _log.warning(message, _value())
        return
    try:
        # The package turns the switch on as its last step. It may be what is importing torch, and
        # be half initialised now.
        import symsum  # noqa: F401
    except Exception as error:
        _log.warning("symsum: SYMSUM_ACCELERATE is set, but the switch stays off: %s", error)


def is_asked_for() -> bool:
    return _value() in _ON


def wants_exact() -> bool:
    return _value() == "exact"
