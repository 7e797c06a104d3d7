"""What the host spends on a GPU call before its kernel is launched, against a mock driver.

It needs Triton, and no GPU. CPU tensors take the route of CUDA ones through the dispatcher, and the
kernels are really compiled, but never run.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import symsum

from .. import _gpu
from .._gpu import check
from . import peers
from .harness import OURS, UNPLANNED, Case, Contest, Run


def _trust(variant: check.Variant) -> bool:
    """A kernel that never runs would fail its check."""
    return True


class MockDriver:
    """Enough of an H100's driver for Triton to compile and load a kernel."""

    def __init__(self, launched: Callable[..., object] = lambda *_: None) -> None:
        self.launcher_cls = lambda source, metadata: launched
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 227 << 10},
            # The module, the function, its registers and spills, and its most threads.
            load_binary=lambda name, binary, *_: (0, binary, 0, 0, 1024),
        )

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", 90, 32)

    def get_current_device(self) -> int:
        return -1

    def get_current_stream(self, device: int) -> int:
        return 0

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        from triton.runtime import driver

        from .._gpu.kernel import activation

        before = driver._active
        driver.set_active(self)
        try:
            with mock.patch.object(check, "verdict", _trust):
                yield
        finally:
            # No other driver is to be asked to run or unload these.
            for kernel in activation.device_caches.pop(self.get_current_device(), [{}])[0].values():
                kernel.module = None
            driver.set_active(before)


@contextlib.contextmanager
def as_if_on_a_gpu(plans: int = _gpu.PLANS) -> Iterator[None]:
    """Sends all tensors to the CUDA kernels, by the last key that comes before any device's."""
    with torch.library._scoped_library("symsum", "IMPL") as library:
        for op in _gpu.OPERATORS:
            library.impl(op.default, _gpu.planned(op, plans), "BackendSelect")
        yield


def _both_ways(function: Callable[[Tensor], Tensor], x: Tensor) -> object:
    y = function(x)
    return torch.autograd.grad(y, x, y)


def _contest(ours: Callable[..., Tensor], relu: Callable[..., Tensor], passes: int) -> Contest:
    """With `passes` of 1 or 2 the input requires grad, and with 2 it gets it."""
    # So small that ReLU's time, on the CPU, is all overhead too.
    x = torch.randn(2, 8, 4, 4, requires_grad=passes > 0)
    stack, route = contextlib.ExitStack(), contextlib.ExitStack()
    stack.enter_context(MockDriver().active())
    stack.enter_context(route)

    def run(function: Callable[[Tensor], Tensor]) -> Run:
        return partial(_both_ways, function, x) if passes == 2 else partial(function, x)

    def set_up(contender: str) -> None:
        if contender in (OURS, UNPLANNED) and contender != current[0]:
            route.close()
            route.enter_context(as_if_on_a_gpu(_gpu.PLANS if contender == OURS else 0))
            current[0] = contender

    current = [""]
    yardsticks = {UNPLANNED: run(ours), "relu": run(relu)}
    return Contest(run(ours), yardsticks=yardsticks, set_up=set_up, tear_down=stack.close)


def cases(quick: bool, device: str) -> Iterator[Case]:
    if not peers.installed("triton"):
        return
    for label, prepare in {
        "symsum": partial(_contest, symsum.symsum, torch.relu, 0),
        "symsum_": partial(_contest, symsum.symsum_, torch.relu_, 0),
        "soft_symsum": partial(_contest, symsum.soft_symsum, torch.relu, 0),
        "symsum, recording its mask": partial(_contest, symsum.symsum, torch.relu, 1),
        "symsum forward+backward": partial(_contest, symsum.symsum, torch.relu, 2),
    }.items():
        yield Case("before a launch", label, 1024, prepare, quick=True)
