"""The attributes of a model that hold an activation, and changing them all or none."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.parameter import is_lazy

Factory = Callable[[], nn.Module]

#: The functions that torch's transformer layers may hold in place of a module.
FUNCTIONS: dict[type[nn.Module], list[Callable[..., Any]]] = {
    nn.ReLU: [functional.relu, torch.relu],
    nn.GELU: [functional.gelu],
}
_TRANSFORMER_LAYERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
#: A module's tables of hooks, each followed by those that hold its hooks' options.
_HOOKS = [
    ("_forward_pre_hooks", "_forward_pre_hooks_with_kwargs"),
    ("_forward_hooks", "_forward_hooks_with_kwargs", "_forward_hooks_always_called"),
    ("_backward_pre_hooks",),
    ("_backward_hooks",),
    ("_state_dict_pre_hooks",),
    ("_state_dict_hooks",),
    ("_load_state_dict_post_hooks",),
]


@dataclass(frozen=True)
class Place:
    #: The first path to it from the model.
    name: str
    owner: nn.Module
    attribute: str
    #: The module or function that it held at first.
    held: Any

    def make(self, activation: Factory) -> nn.Module:
        """A replacement in the mode of what it held, and in place if that was."""
        module = activation().train(getattr(self.held, "training", self.owner.training))
        if getattr(self.held, "inplace", False) and hasattr(module, "inplace"):
            module.inplace = True  # type: ignore[assignment]
        return module

    def put(self, activation: nn.Module) -> None:
        setattr(self.owner, self.attribute, activation)
        if isinstance(self.owner, nn.TransformerDecoderLayer) and self.attribute == "activation":
            # When it is copied or unpickled, it takes `F.relu` unless it finds this entry.
            vars(self.owner)["activation"] = activation


def check_factory(function: str, activation: Factory) -> None:
    if isinstance(activation, nn.Module):
        raise TypeError(f"{function}: activation must be a class or a factory, not a module")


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


def at(model: nn.Module, path: str) -> Place | None:
    """The place with this path, if the model has something there that may be an activation."""
    outer, _, attribute = path.rpartition(".")
    try:
        owner = model.get_submodule(outer)
        held = getattr(owner, attribute)
    except AttributeError:
        return None
    if not callable(held) or (isinstance(held, nn.Module) and weights_of(held)):
        return None
    return Place(path, owner, attribute, held)


def surroundings(model: nn.Module, place: Place) -> list[nn.Module]:
    """The modules that hold a place, from its owner out to the model."""
    found = [model]
    for name in place.name.split(".")[:-1]:
        found.append(getattr(found[-1], name))
    return found[::-1]


def weights_of(module: nn.Module) -> list[torch.Tensor]:
    """Its weight matrices and kernels, as opposed to biases and scales."""
    return [each for each in module.parameters() if is_lazy(each) or each.dim() > 1]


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
    for held, replacement in {(place.held, each) for place, each in replacements.items()}:
        if isinstance(held, nn.Module):
            _hand_over_hooks(held, replacement)
    for module in model.modules():
        _leave_fast_path(module, set(replacements.values()))


def _hand_over_hooks(old: nn.Module, new: nn.Module) -> None:
    """The new module takes the very tables, so that the hooks' handles can still remove them."""
    for names in _HOOKS:
        # Hooks that its factory gave it must not reach the old module, so they need new tables.
        has_own = bool(getattr(new, names[0]))
        for name in names if getattr(old, names[0]) else ():
            table = getattr(old, name)
            vars(new)[name] = getattr(new, name) | table if has_own else table
    if old._backward_hooks:
        new._is_full_backward_hook = old._is_full_backward_hook
    # These are bound to their module.
    for each in old._load_state_dict_pre_hooks.values():
        new._register_load_state_dict_pre_hook(each.hook, each.with_module)  # type: ignore[attr-defined]


def _leave_fast_path(module: nn.Module, replacements: Collection[nn.Module]) -> None:
    """At inference, torch's transformers run a fused ReLU or GELU if they were built with one."""
    if isinstance(module, nn.TransformerEncoderLayer) and module.activation in replacements:
        module.activation_relu_or_gelu = 0
    if isinstance(module, nn.TransformerEncoder) and any(
        getattr(layer, "activation", None) in replacements for layer in module.layers
    ):
        module.use_nested_tensor = False
