"""Finding the marks in a checkpoint, and where each belongs in a model that may differ."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from torch import nn

from .._marks import Mark, is_mark
from . import places
from .checkpoints import outermost


def marks_in(state_dict: Mapping[Any, Any]) -> dict[str, Mark]:
    """Each mark, by the path of its activation."""
    return {
        key.rpartition(".")[0]: Mark.decode(key, each)
        for key, each in state_dict.items()
        if isinstance(key, str) and is_mark(key)
    }


def nested_marks(checkpoint: Mapping[Any, Any]) -> Iterator[tuple[str, dict[str, Mark]]]:
    """The state dicts with marks that a checkpoint holds, each as a subscript and its marks."""
    for key, value in checkpoint.items():
        if isinstance(value, Mapping):
            found = [("", marks)] if (marks := marks_in(value)) else nested_marks(value)
            yield from ((f"[{key!r}]{rest}", each) for rest, each in found)


def prefix_of(model: nn.Module, marks: Collection[str]) -> str | None:
    """What must come off the front of every path for the model to have them all, if anything."""
    paths = outermost(marks)
    names = paths[0].split(".")
    for end in range(len(names)):
        prefix = "".join(f"{name}." for name in names[:end])
        if all(x.startswith(prefix) and places.at(model, x.removeprefix(prefix)) for x in paths):
            return prefix
    return None


def _weights_beside(path: str, keys: Collection[str]) -> list[str]:
    """The keys of the smallest module round an activation that has any."""
    names = path.split(".")
    for end in reversed(range(len(names))):
        scope = "".join(f"{name}." for name in names[:end])
        if found := [key for key in keys if key.startswith(scope)]:
            return found
    return []


def match(
    marks: dict[str, Mark], is_known: Mapping[str, bool], locate: Callable[[str], str | None]
) -> tuple[dict[str, Mark], list[str]]:
    """The marks that a model needs, by its own paths, and those that it needs but has no place for.

    `is_known` says whether the model has each of the checkpoint's weights, and `locate` gives its
    path for an activation, if it has one. The marks of a part that it lacks, such as another head,
    are left out.
    """
    matched: dict[str, Mark] = {}
    homeless = []
    for path in outermost(marks):
        known = [is_known[key] for key in _weights_beside(path, is_known)]
        if known and not any(known):
            continue
        if (own := locate(path)) is not None:
            inner = [each for each in marks if f"{each}.".startswith(f"{path}.")]
            matched |= {own + each.removeprefix(path): marks[each] for each in inner}
        elif all(known):
            homeless.append(path)
    return matched, homeless
