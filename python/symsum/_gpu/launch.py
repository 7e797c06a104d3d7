"""Launches the kernel, or where that cannot be trusted runs the formula."""

from collections.abc import Callable

import torch
from torch import Tensor

from . import check, formulas
from .fit import Fit, Pass, Spec, fit


def _lies_like(x: Tensor, out: Tensor) -> bool:
    axes = zip(x.shape, x.stride(), out.stride(), strict=True)
    return all(size == 1 or own == wanted for size, own, wanted in axes)


class Launch:
    """One pass, on tensors that are laid out like these.

    Each call must have the device of the first, and the same alignment of each tensor.
    """

    def __init__(self, spec: Spec, step: Pass, out: Tensor, *inputs: Tensor) -> None:
        self._spec, self._step = spec, step
        self._fit = fit(spec, step, out) if out.numel() else None
        self._arguments = tuple(self._fit or ())
        self._to_copy = [i for i, x in enumerate(inputs) if not _lies_like(x, out)]
        self._trusted: bool | None = None
        self._compiled: Callable[..., None] | None = None

    def __call__(self, out: Tensor, *inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        """Fills the dense `out`, which may be the input if the channel count is even."""
        tensors = [out, out, out, out if mask is None else mask]
        tensors[: len(inputs)] = inputs
        for i in self._to_copy:
            tensors[i] = torch.empty_like(out).copy_(inputs[i])
        if self._compiled and self._device == self._current_device():
            self._compiled(*tensors, *self._arguments, stream=self._stream(self._device))
        elif self._fit:
            with torch.cuda.device_of(out):
                if self._trusted is None:
                    self._trusted = check.verdict(check.Variant.of(self._fit, tensors))
                if self._trusted:
                    self._through_triton(self._fit, tensors)
                else:
                    formulas.run(self._spec, self._step, tensors)
        return out

    def _through_triton(self, call: Fit, tensors: list[Tensor]) -> None:
        """Keeps the compiled kernel's launcher, for later calls to go straight to."""
        if compiled := call.run(tensors):
            from triton.runtime import driver

            self._current_device = driver.active.get_current_device
            self._stream = driver.active.get_current_stream
            self._device = self._current_device()
            self._compiled = compiled[call.grid]
