"""The attributes of a model that hold an activation, and changing them all or none."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

#: The functions that torch's transformer layers may hold in place of a module.
FUNCTIONS: dict[type[nn.Module], list[Callable[..., Any]]] = {
    nn.ReLU: [functional.relu, torch.relu],
    nn.GELU: [functional.gelu],
}
_TRANSFORMER_LAYERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)


@dataclass(frozen=True)
class Place:
    #: The first path to it from the model.
    name: str
    owner: nn.Module
    attribute: str
    #: The module or function that it held at first.
    held: Any

    def put(self, activation: nn.Module) -> None:
        setattr(self.owner, self.attribute, activation)
        if isinstance(self.owner, nn.TransformerDecoderLayer) and self.attribute == "activation":
            # When it is copied or unpickled, it takes `F.relu` unless it finds this entry.
            vars(self.owner)["activation"] = activation


def find(model: nn.Module, wanted: Callable[[Any], bool]) -> list[Place]:
    """Each place that holds a submodule, or a transformer layer's function, that is `wanted`."""
    places = []
    for path, owner in model.named_modules():
        held: dict[str, Any] = dict(owner._modules)
        # A decoder layer that was copied holds a function that hides its module.
        if isinstance(owner, _TRANSFORMER_LAYERS) and wanted(owner.activation):
            held["activation"] = owner.activation
        places += [
            Place(f"{path}.{attribute}".lstrip("."), owner, attribute, each)
            for attribute, each in held.items()
            if wanted(each)
        ]
    return places


@contextlib.contextmanager
def undoing(model: nn.Module, *, always: bool) -> Iterator[None]:
    """Puts back every module's attributes, children and buffers on an error, or `always`."""
    tables: list[tuple[dict[str, Any], dict[str, Any]]] = []
    for module in model.modules():
        # A lazy module cannot go back once it has run, and a scripted one has no such tables.
        lazy = isinstance(module, nn.modules.lazy.LazyModuleMixin)
        own: list[Any] = [module._modules] + ([] if lazy else [vars(module), module._buffers])
        tables += [(table, dict(table)) for table in own if isinstance(table, dict)]
    undo = True
    try:
        yield
        undo = always
    finally:
        for table, before in tables if undo else []:
            table.clear()
            table.update(before)


def fill(model: nn.Module, replacements: dict[Place, nn.Module]) -> None:
    for place, replacement in replacements.items():
        place.put(replacement)
    for module in model.modules():
        _leave_fast_path(module, set(replacements.values()))


def _leave_fast_path(module: nn.Module, replacements: Collection[nn.Module]) -> None:
    """At inference, torch's transformers run a fused ReLU or GELU if they were built with one."""
    if isinstance(module, nn.TransformerEncoderLayer) and module.activation in replacements:
        module.activation_relu_or_gelu = 0
    if isinstance(module, nn.TransformerEncoder) and any(
        getattr(layer, "activation", None) in replacements for layer in module.layers
    ):
        module.use_nested_tensor = False
