"""The activations as modules, and a way to put them into an existing model."""

from collections.abc import Callable, Collection
from typing import TypeVar

from torch import Tensor, nn

from . import activations
from .activations import Pairs

Model = TypeVar("Model", bound=nn.Module)


class _Activation(nn.Module):
    __constants__: tuple[str, ...]

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self.__constants__)


class SymSum(_Activation):
    """Applies `symsum.symsum`."""

    __constants__ = ("dim", "inplace")

    def __init__(self, dim: int = 1, inplace: bool = False) -> None:
        super().__init__()
        self.dim = dim
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        function = activations.symsum_ if self.inplace else activations.symsum
        return function(x, self.dim)


class SoftSymSum(_Activation):
    """Applies `symsum.soft_symsum`."""

    __constants__ = ("dim", "beta", "threshold")

    def __init__(self, dim: int = 1, beta: float = 3.0, threshold: float = 20.0) -> None:
        super().__init__()
        if not beta > 0:
            raise ValueError(f"SoftSymSum: beta must be positive, got {beta}")
        self.dim = dim
        self.beta = beta
        self.threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        return activations.soft_symsum(x, self.dim, self.beta, self.threshold)


class SoftShrinkHardTanh(_Activation):
    """Applies `symsum.softshrink_hardtanh`."""

    __constants__ = ("dim", "scale", "inplace")

    def __init__(self, dim: int = 1, scale: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.dim = dim
        self.scale = scale
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        if self.inplace:
            return activations.softshrink_hardtanh_(x, self.dim, self.scale)
        return activations.softshrink_hardtanh(x, self.dim, self.scale)


class MaxMin(_Activation):
    """Applies `symsum.maxmin`, also known as GroupSort2."""

    __constants__ = ("dim", "pairs", "descending", "inplace")

    def __init__(
        self, dim: int = 1, pairs: Pairs = "halves", descending: bool = True, inplace: bool = False
    ) -> None:
        super().__init__()
        if pairs not in ("halves", "adjacent"):
            raise ValueError(f"MaxMin: pairs must be 'halves' or 'adjacent', got {pairs!r}")
        self.dim = dim
        self.pairs = pairs
        self.descending = descending
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        function = activations.maxmin_ if self.inplace else activations.maxmin
        return function(x, self.dim, self.pairs, self.descending)


def replace_relu(model: Model, activation: Callable[[], nn.Module] = SymSum) -> Model:
    """Swaps every `nn.ReLU` inside `model` for `activation()`, and returns `model`.

    A ReLU that worked in place gets a replacement that does, if it has an `inplace` attribute, and
    one that was shared stays shared. Subclasses of `nn.ReLU`, and calls such as `F.relu`, are
    left alone. The model then computes something else: initialise it with `init.symlinear_` and
    train it again.

    `dim=1` suits convolutional networks. Where features come last, as in a transformer, pass
    `functools.partial(SymSum, dim=-1)`.
    """
    if isinstance(activation, nn.Module):
        raise TypeError("replace_relu: activation must be a class or a factory, not a module")
    if type(model) is nn.ReLU:
        raise ValueError("replace_relu: the model is itself a ReLU, so nothing holds it to swap")
    places = [
        (name, module)
        for name, module in model.named_modules(remove_duplicate=False)
        if type(module) is nn.ReLU
    ]
    # All are made before any is placed, so a factory that fails leaves the model as it was.
    replacements = {relu: activation().train(relu.training) for _, relu in places}
    for name, relu in places:
        if relu.inplace and hasattr(replacements[relu], "inplace"):
            replacements[relu].inplace = True  # type: ignore[assignment]
        model.set_submodule(name, replacements[relu])
    for module in model.modules():
        _leave_fast_path(module, replacements.values())
    return model


def _leave_fast_path(module: nn.Module, replacements: Collection[nn.Module]) -> None:
    """At inference, torch's transformers run a fused ReLU if they were built with one."""
    if isinstance(module, nn.TransformerEncoderLayer) and module.activation in replacements:
        module.activation_relu_or_gelu = 0
    if isinstance(module, nn.TransformerEncoder) and any(
        getattr(layer, "activation", None) in replacements for layer in module.layers
    ):
        module.use_nested_tensor = False
