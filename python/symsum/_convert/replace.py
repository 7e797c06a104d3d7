"""Swapping a model's ReLUs with no example to run."""

import warnings
from typing import TypeVar

from torch import nn

from ..modules import ByShape, SymSum
from . import axes, checkpoints, places
from .axes import Layout
from .places import Factory, Place, check_factory

Model = TypeVar("Model", bound=nn.Module)


def _lacks_dim(module: nn.Module) -> bool:
    """Whether it is one of ours, and its maker left the dim to the default."""
    if not hasattr(module, "_has_default_dim"):
        return False
    return module.dim is None or bool(module._has_default_dim and module.dim == 1)


def _fitted(activation: Factory, place: Place, layouts: set[Layout]) -> nn.Module:
    """A replacement whose dim holds the features in all these layouts."""

    def make(dim: int) -> nn.Module:
        module = place.make(activation)
        module.dim = dim  # type: ignore[assignment]
        return module

    for dim in [1, -1, *{each.axis for each in layouts if each.axis is not None}]:
        if all(each.fits(dim) for each in layouts):
            return make(dim)
    ranks = {each.rank for each in layouts if each.rank} | {2}
    if 3 not in ranks and all(each.fits(1) or each == Layout(-1) for each in layouts):
        # It serves images, and Linear layers whose input is most likely a matrix. Should that be
        # a sequence after all, this refuses it.
        made = [make(1) for _ in ranks]
        return ByShape(made, [[0] * rank for rank in sorted(ranks)]).train(made[0].training)
    raise ValueError(
        f"replace_relu: the model does not show one axis that holds the features at {place.name}. "
        "Call symsum.convert(model, example, initialise=False), or name the axis, as in "
        "replace_relu(model, partial(symsum.SymSum, dim=-1))."
    )


def replace_relu(model: Model, activation: Factory = SymSum) -> Model:
    """Swaps every `nn.ReLU` inside `model` for `activation()`, and returns `model`.

    Unless `activation` is given a dim, as by `functools.partial(SymSum, dim=-1)`, each one takes
    the feature axis of the layers beside it. If they do not show it, this raises and the model is
    as it was. `convert` finds the axis from an example, and initialises the layers that follow.

    A ReLU that worked in place gets a replacement that does, if it has an `inplace` attribute, and
    one that was shared stays shared. Subclasses of `nn.ReLU`, and calls such as `F.relu`, are
    left alone. The model's checkpoints are marked: see `restore`.
    """
    check_factory("replace_relu", activation)
    if type(model) is nn.ReLU:
        raise ValueError("replace_relu: the model is itself a ReLU, so nothing holds it to swap")
    found = places.find(model, lambda held: type(held) is nn.ReLU)
    if not found:
        warnings.warn(
            "replace_relu: the model holds no nn.ReLU, so nothing was replaced. symsum.convert "
            "also swaps other types, and the F.relu that a transformer layer holds.",
            stacklevel=2,
        )
    made = {place.held: place.make(activation) for place in found}
    ranks = {}
    if any(map(_lacks_dim, made.values())):
        layouts = axes.find(model, found)
        made = {place.held: _fitted(activation, place, layouts[place.held]) for place in found}
        ranks = {place: {each.rank for each in layouts[place.held]} for place in found}
    replacements = {place: made[place.held] for place in found}
    with places.undoing(model, always=False):
        places.fill(model, replacements)
    checkpoints.mark(model, replacements, ranks)
    return model
