"""Teaches the rest of PyTorch about the operators.

Dynamo, Inductor and DTensor take seconds to import, so each is told once something else imports it.
"""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module

import torch
from wrapt import register_post_import_hook

from .. import _gpu
from .._ops import ops
from . import batching, decompositions, fakes, signals


def _attempt(register: Callable[[], None], lost: str, *_: object) -> None:
    """These reach into private parts of torch. If one has moved, no import may fail for it."""
    try:
        register()
    except Exception as error:
        warnings.warn(
            f"symsum does not fit torch {torch.__version__} ({error!r}), so {lost}.",
            RuntimeWarning,
            stacklevel=1,
        )


def _register() -> None:
    signals.register()
    _gpu.register()
    fakes.register()
    batching.register()
    _attempt(decompositions.register_for_export, "its operators cannot be exported to ONNX")
    for module, register, lost in [
        (
            "torch._dynamo",
            lambda: import_module(".floats", __name__).register(),
            "torch.compile may give its operators an earlier value of a float that varies",
        ),
        (
            "torch._inductor.lowering",
            decompositions.register_for_inductor,
            "torch.compile will not fuse its operators with their neighbours",
        ),
        (
            "torch.distributed.tensor",
            lambda: import_module(".sharding", __name__).register(),
            "its operators will not take a DTensor",
        ),
    ]:
        register_post_import_hook(partial(_attempt, register, lost), module)


# Torch keeps all this, and refuses it from a second copy of the package.
if not hasattr(ops, "_handle_signals"):
    _register()
