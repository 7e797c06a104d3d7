"""Marking a converted model, and rebuilding one from its marks."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .. import partners
from .._marks import KEY, Mark, Markable, check_all_marked, is_mark
from ..modules import ByShape, MaxMin, SoftShrinkHardTanh, SoftSymSum, SymSum
from . import places
from .places import Place

Model = TypeVar("Model", bound=nn.Module)

_KINDS = {kind.__name__: kind for kind in (SymSum, SoftSymSum, SoftShrinkHardTanh, MaxMin)}


def _runs(indices: list[int]) -> list[list[int]]:
    """The steps from each index to the next, each with the number of times that it repeats."""
    steps = (b - a for a, b in itertools.pairwise([0, *indices]))
    return [[step, len(list(run))] for step, run in itertools.groupby(steps)]


def _indices(runs: list[list[int]]) -> list[int]:
    return list(itertools.accumulate(step for step, count in runs for _ in range(count)))


def _in_common(a: list[str], b: list[str]) -> int:
    """How many names two paths share before they part."""
    return sum(a[:end] == b[:end] for end in range(1, min(len(a), len(b)) + 1))


def _partner_notes(model: nn.Module, swapped: dict[Place, nn.Module]) -> dict[nn.Module, list[Any]]:
    """Each layer's unusual partners, given to the nearest activation. The paths to the two start
    where they part, so that they also hold in the state dict of a submodule."""
    notes = defaultdict(list)
    uses = Counter(swapped.values())
    for name, layer in model.named_modules():
        if pairs := partners.remembered(layer):
            path = name.split(".")
            common = {place: _in_common(place.name.split(".")[:-1], path) for place in swapped}
            place = max(common, key=common.__getitem__)
            # Of a shared module's several paths, only the whole one tells which is meant.
            start = common[place] if uses[swapped[place]] == 1 else 0
            own = place.name.split(".")[start:]
            notes[swapped[place]].append([own, path[start:], *map(_runs, pairs)])
    return notes


def _add_mark(model: nn.Module, place: Place, module: Markable, notes: dict[str, Any]) -> None:
    near = (x for each in places.surroundings(model, place) for x in each.parameters())
    module._mark(notes, next((x for x in near if x.is_floating_point()), torch.empty(0)))


def _watch_loading(model: nn.Module) -> None:
    hooks: Any = model._load_state_dict_pre_hooks.values()
    if not any(each.hook is check_all_marked for each in hooks):
        model.register_load_state_dict_pre_hook(check_all_marked)


def mark(
    model: nn.Module, swapped: dict[Place, nn.Module], ranks: Mapping[Place, Collection[int | None]]
) -> None:
    """Marks our activations among those swapped in. `ranks` has those of their inputs, or None
    for one that is not known."""
    swapped = {place: each for place, each in swapped.items() if isinstance(each, Markable)}
    if not swapped:
        return
    layers = _partner_notes(model, swapped)
    seen: dict[nn.Module, set[int | None]] = defaultdict(set)
    for place, module in swapped.items():
        seen[module].update(ranks.get(place) or [None])
    for place, module in swapped.items():
        known = [] if None in seen[module] else sorted(filter(None, seen[module]))
        for each in module.modules():
            if isinstance(each, Markable):
                notes = {"ranks": known, "partners": layers[module]} if each is module else {}
                _add_mark(model, place, each, notes)
    _watch_loading(model)


def _place(model: nn.Module, path: str) -> Place:
    outer, _, attribute = path.rpartition(".")
    try:
        owner = model.get_submodule(outer)
        held = getattr(owner, attribute)
    except AttributeError:
        raise ValueError(
            f"restore: the checkpoint has an activation at '{path}', which the model lacks. Its "
            "keys must be the model's own: not renamed, and without a wrapper's prefix such as "
            "'module.'."
        ) from None
    if not callable(held) or (isinstance(held, nn.Module) and places.weights_of(held)):
        raise ValueError(
            f"restore: the checkpoint has an activation at '{path}', where the model has a "
            f"{type(held).__name__}"
        )
    return Place(path, owner, attribute, held)


def _build(model: nn.Module, place: Place, path: str, marks: dict[str, Mark]) -> Markable:
    if path not in marks:
        raise ValueError(f"restore: the checkpoint lacks {path}.{KEY}")
    settings = dict(marks[path].settings)
    kind = settings.pop("kind")
    module: Any
    if kind == ByShape.__name__:
        cases = settings["cases"]
        inner = [_build(model, place, f"{path}.activations.{i}", marks) for i in range(len(cases))]
        shapes = [[features] * rank for rank, _, features in cases]
        module = ByShape(inner, shapes).train(inner[0].training)
    elif kind in _KINDS:
        module = place.make(partial(_KINDS[kind], **settings))
    else:
        raise ValueError(
            f"restore: '{path}' was a {kind}, which is not one of symsum's classes. Convert the "
            "model as before, and call load_state_dict."
        )
    _add_mark(model, place, module, marks[path].notes)
    return module  # type: ignore[no-any-return]


def _noted_layers(model: nn.Module, marks: dict[str, Mark]) -> Iterator[tuple[nn.Module, Any]]:
    modules = dict(model.named_modules())
    for name, each in marks.items():
        path = name.split(".")
        for own, layer, *runs in each.notes.get("partners", []):
            found = modules.get(".".join(path[: -len(own)] + layer))
            if path[-len(own) :] == own and found is not None and partners.is_layer(found):
                yield found, tuple(map(_indices, runs))


def _check_fit(model: nn.Module, state_dict: Mapping[str, Any], strict: bool) -> None:
    """Raises where loading would, but before any weight has been overwritten."""
    own = model.state_dict(keep_vars=True)
    tensors = {key: x for key, x in own.items() if isinstance(x, Tensor) and not is_lazy(x)}
    if absent := next((key for key, x in tensors.items() if x.is_meta), None):
        raise ValueError(f"restore: {absent} is offloaded, or on the meta device")
    # Safetensors keeps only one name of a tensor that has several.
    given = {id(own[key]) for key in own.keys() & state_dict.keys()}
    faults = {
        "lacks": [key for key in own if strict and id(own[key]) not in given],
        "has keys that the model lacks:": [key for key in state_dict if strict and key not in own],
        "has another shape for": [
            key
            for key, x in tensors.items()
            if key in state_dict and getattr(state_dict[key], "shape", None) != x.shape
        ],
    }
    for fault, keys in faults.items():
        if keys:
            more = f" and {len(keys) - 5} more" if len(keys) > 5 else ""
            raise ValueError(f"restore: the checkpoint {fault} {', '.join(keys[:5])}{more}")


def restore(model: Model, state_dict: Mapping[str, Any], *, strict: bool = True) -> Model:
    """Turns a fresh `model` into the converted one that `state_dict` came from, and returns it.

    It puts in the activations that the checkpoint's marks name, and loads the weights. Without
    `strict`, weights that only one of the two has are passed over. If the checkpoint has no marks,
    or does not fit, this raises and the model is as it was.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"restore: model must be an nn.Module, got {type(model).__name__}")
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"restore: state_dict must be a mapping, got {type(state_dict).__name__}")
    marks = {
        key.rpartition(".")[0]: Mark.decode(key, each)
        for key, each in state_dict.items()
        if is_mark(key)
    }
    if not marks:
        raise ValueError(
            "restore: the checkpoint has no marks, so it does not say which activations it needs. "
            "Build the model as it was saved, and call load_state_dict."
        )

    inside = tuple(f"{path}." for path in marks)
    replacements: dict[Place, nn.Module] = {}
    shared: dict[tuple[int, str], nn.Module] = {}
    for place in [_place(model, path) for path in marks if not path.startswith(inside)]:
        made: nn.Module = _build(model, place, place.name, marks)
        if isinstance(place.held, nn.Module):
            made = shared.setdefault((id(place.held), repr(marks[place.name])), made)
        replacements[place] = made
    with places.undoing(model, always=False):
        places.fill(model, replacements)
        _check_fit(model, state_dict, strict)
        model.load_state_dict(state_dict, strict=False)
    for layer, pairs in _noted_layers(model, marks):
        partners.remember(layer, pairs)
    _watch_loading(model)
    return model
