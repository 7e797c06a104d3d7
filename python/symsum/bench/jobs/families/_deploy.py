"""How a job of the `models` suite hands its network to the contender."""

from typing import Protocol

from torch import nn


class Deploy(Protocol):
    def __call__(self, model: nn.Module, *, dynamic: bool = False) -> None:
        """Makes calls of `model` go through the contender: `torch.compile`, say, or onnxruntime.

        `dynamic` says that the shapes of its inputs vary from call to call.
        """
