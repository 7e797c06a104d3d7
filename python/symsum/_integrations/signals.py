"""Lets Ctrl-C interrupt a long call. `cpp/support/interrupt.h` is the other half."""

import torch


def _handle_signals() -> None:
    """To run any Python on the main thread is to run the handlers of the pending signals."""


def register() -> None:
    torch.library.define("symsum::_handle_signals", "() -> ()")
    torch.library.impl("symsum::_handle_signals", "default", _handle_signals)
