"""Other libraries' best efforts. A library that is not installed is named and skipped."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch

missing: set[str] = set()


def installed(*packages: str) -> bool:
    absent = {package for package in packages if importlib.util.find_spec(package) is None}
    missing.update(absent)
    return not absent


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compile`, specialised afresh, so no earlier case's shapes or threads slow it."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)
