"""The activations as modules."""

import operator
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from . import activations
from ._marks import Markable
from .activations import Pairs


class _Activation(Markable):
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        module = super().__new__(cls)
        # `replace_relu` chooses the dim only if the caller has not. A subclass may default to 1.
        vars(module)["_has_default_dim"] = not args and "dim" not in kwargs
        return module

    def __init__(self, dim: int | None, inplace: bool) -> None:
        super().__init__()
        if dim is not None and (isinstance(dim, bool) or not hasattr(dim, "__index__")):
            raise TypeError(
                f"{type(self).__name__}: dim must be an integer, got {dim!r}. It is the first "
                "argument, so give the others by name."
            )
        self.dim = None if dim is None else operator.index(dim)
        self.inplace = inplace

    def _settings(self) -> dict[str, Any]:
        names: Any = self.__constants__
        arguments = {name: getattr(self, name) for name in names if name != "inplace"}
        if self.dim is None:
            # On every input that it takes, it does the same as with 1.
            arguments["dim"] = 1
        return {"kind": type(self).__name__, **arguments}

    def extra_repr(self) -> str:
        names: Any = self.__constants__
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


class SymSum(_Activation):
    """Applies `symsum.symsum`."""

    __constants__ = ("dim", "inplace")

    def __init__(self, dim: int | None = None, inplace: bool = False) -> None:
        super().__init__(dim, inplace)

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace:
            return activations.symsum_(input, self.dim)
        return activations.symsum(input, self.dim)


class SoftSymSum(_Activation):
    """Applies `symsum.soft_symsum`. It has no kernel in place, so `inplace` costs copies."""

    __constants__ = ("dim", "beta", "threshold", "inplace")
    # For a module pickled without it.
    inplace = False

    def __init__(
        self,
        dim: int | None = None,
        beta: float = 3.0,
        threshold: float = 20.0,
        inplace: bool = False,
    ) -> None:
        super().__init__(dim, inplace)
        if not beta > 0:
            raise ValueError(f"SoftSymSum: beta must be positive, got {beta}")
        self.beta = beta
        self.threshold = threshold

    def forward(self, input: Tensor) -> Tensor:
        beta, threshold = float(self.beta), float(self.threshold)
        if self.inplace:
            # The clone is what backward will read.
            return input.copy_(activations.soft_symsum(input.clone(), self.dim, beta, threshold))
        return activations.soft_symsum(input, self.dim, beta, threshold)


class SoftShrinkHardTanh(_Activation):
    """Applies `symsum.softshrink_hardtanh`."""

    __constants__ = ("dim", "scale", "inplace")

    def __init__(self, dim: int | None = None, scale: float = 1.0, inplace: bool = False) -> None:
        super().__init__(dim, inplace)
        self.scale = scale

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace:
            return activations.softshrink_hardtanh_(input, self.dim, float(self.scale))
        return activations.softshrink_hardtanh(input, self.dim, float(self.scale))


class MaxMin(_Activation):
    """Applies `symsum.maxmin`, also known as GroupSort2."""

    __constants__ = ("dim", "pairs", "descending", "inplace")

    def __init__(
        self,
        dim: int | None = None,
        pairs: Pairs = "halves",
        descending: bool = True,
        inplace: bool = False,
    ) -> None:
        super().__init__(dim, inplace)
        if pairs not in ("halves", "adjacent"):
            raise ValueError(f"MaxMin: pairs must be 'halves' or 'adjacent', got {pairs!r}")
        self.pairs = pairs
        self.descending = descending

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace:
            return activations.maxmin_(input, self.dim, self.pairs, bool(self.descending))
        return activations.maxmin(input, self.dim, self.pairs, bool(self.descending))


class ByShape(Markable):
    """What `convert` makes of one module that is called with its features on different axes.

    Each activation comes with the shape of an input that it is for. It takes those of that rank;
    or, where others share the rank, those with as many features along its dim.
    """

    def __init__(self, activations: Sequence[Any], shapes: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.activations = nn.ModuleList(activations)
        self.cases = [
            (len(shape), each.dim % len(shape), shape[each.dim])
            for each, shape in zip(activations, shapes, strict=True)
        ]

    def _settings(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, "cases": self.cases}

    def fitting(self, shape: list[int]) -> list[int]:
        """The first activation, of those with each axis, that may be meant for `shape`."""
        ranked: list[int] = []
        axes: list[int] = []
        sized: list[int] = []
        for index, (rank, axis, features) in enumerate(self.cases):
            if rank == len(shape):
                if axis not in axes:
                    axes.append(axis)
                    ranked.append(index)
                if shape[axis] == features:
                    sized.append(index)
        return sized if len(ranked) > 1 else ranked

    def forward(self, input: Tensor) -> Tensor:
        found = self.fitting(list(input.shape))
        if len(found) != 1:
            raise RuntimeError(
                f"ByShape: the shape {input.shape} does not show which axis holds the features. "
                "Give each call of this activation a module of its own, and convert again."
            )
        for index, activation in enumerate(self.activations):
            if index == found[0]:
                input = activation(input)
        return input
