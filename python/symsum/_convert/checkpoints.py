"""Marking a converted model, and rebuilding its activations from the marks."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from .. import partners
from .._marks import KEY, Mark, Markable, check_all_marked
from ..modules import ByShape, MaxMin, SoftShrinkHardTanh, SoftSymSum, SymSum
from . import places, refusals
from .places import Place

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


def _guard(model: nn.Module, marked: Collection[Place]) -> None:
    """Makes the model check what it loads, and its library refuse what it saves."""
    refusals.add(model, marked)
    hooks: Any = model._load_state_dict_pre_hooks.values()
    if marked and not any(each.hook is check_all_marked for each in hooks):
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
    _guard(model, swapped)


def _build(model: nn.Module, place: Place, path: str, marks: dict[str, Mark]) -> Markable:
    if path not in marks:
        raise ValueError(f"the checkpoint lacks {path}.{KEY}")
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
            f"'{path}' was a {kind}, which is not one of symsum's classes. Convert the "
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
                pairs = tuple(map(_indices, runs))
                # A new head may have fewer inputs than the layer that it replaced.
                if max(pairs[1]) < partners.by_input("restore", found).size(1):
                    yield found, pairs


@contextlib.contextmanager
def rebuilding(model: nn.Module, marks: dict[str, Mark]) -> Iterator[None]:
    """Puts in the activation that each mark names, at its path. An error undoes that."""
    replacements: dict[Place, nn.Module] = {}
    shared: dict[tuple[int, str], nn.Module] = {}
    for path in outermost(marks):
        place = places.at(model, path)
        assert place is not None
        made: nn.Module = _build(model, place, path, marks)
        if isinstance(place.held, nn.Module):
            made = shared.setdefault((id(place.held), repr(marks[path])), made)
        replacements[place] = made
    with places.undoing(model, always=False):
        places.fill(model, replacements)
        yield
    for layer, pairs in _noted_layers(model, marks):
        partners.remember(layer, pairs)
    _guard(model, replacements)


def outermost(paths: Collection[str]) -> list[str]:
    """The paths of marks, without those of the activations inside a `ByShape`."""
    inside = tuple(f"{path}." for path in paths)
    return [path for path in paths if not path.startswith(inside)]
