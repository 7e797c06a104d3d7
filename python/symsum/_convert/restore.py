"""Loading a converted model's checkpoint into a fresh model."""

import os
import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .._marks import Mark, is_mark
from . import checkpoints, files, matching, places

Model = TypeVar("Model", bound=nn.Module)


def _some(keys: Sequence[str]) -> str:
    return ", ".join(keys[:5]) + (f" and {len(keys) - 5} more" if len(keys) > 5 else "")


def _prefix_advice(prefix: str) -> str:
    return (
        f"Its keys have a wrapper's prefix, {prefix!r}. Pass the module that holds this model, or "
        "take the prefix off with torch.nn.modules.utils.consume_prefix_in_state_dict_if_present."
    )


def _no_marks(model: nn.Module, checkpoint: Mapping[str, Any], name: str) -> str:
    """Why a checkpoint with no marks of its own is refused. `name` is how to get it in Python."""
    nested = dict(matching.nested_marks(checkpoint))
    if not nested:
        return (
            "restore: the checkpoint has no marks, so it does not say which activations it needs. "
            "Build the model as it was saved, and call load_state_dict."
        )
    prefix = matching.prefix_of(model, next(iter(nested.values())))
    return (
        "restore: this checkpoint holds more than a state dict. The marks are in "
        f"{' and in '.join(name + each for each in nested)}, so pass that."
    ) + (f" {_prefix_advice(prefix)}" if prefix else "")


def _no_place(model: nn.Module, marks: dict[str, Mark], path: str) -> str:
    start = f"restore: the checkpoint has an activation at '{path}'"
    if prefix := matching.prefix_of(model, marks):
        return f"{start}, which the model lacks. {_prefix_advice(prefix)}"
    if (held := dict(model.named_modules(remove_duplicate=False)).get(path)) is not None:
        return f"{start}, where the model has a {type(held).__name__}"
    return (
        f"{start}, which the model lacks. Its keys must be the model's own. If transformers has "
        "renamed them, use symsum.from_pretrained."
    )


def _needed(
    model: nn.Module, state_dict: Mapping[str, Any], marks: dict[str, Mark], strict: bool
) -> dict[str, Mark]:
    """The marks to act on. Without `strict`, those of a part that the model lacks are left out."""
    needed, paths = marks, checkpoints.outermost(marks)
    homeless = [path for path in paths if places.at(model, path) is None]
    if not strict:
        own = model.state_dict(keep_vars=True)
        is_known = {key: key in own for key in state_dict if not is_mark(key)}
        needed, unplaced = matching.match(marks, is_known, lambda x: None if x in homeless else x)
        # If no mark is left, this is not the model that was saved, with or without its head.
        homeless = unplaced if needed else homeless
    if homeless:
        raise ValueError(_no_place(model, marks, homeless[0]))
    return needed or marks


def _misfits(model: nn.Module, state_dict: Mapping[str, Any], strict: bool) -> list[str]:
    """The keys of the layers that have another shape. This raises where loading would, but before
    any weight has been overwritten."""
    own = model.state_dict(keep_vars=True)
    tensors = {key: x for key, x in own.items() if isinstance(x, Tensor) and not is_lazy(x)}
    if absent := next((key for key, x in tensors.items() if x.is_meta), None):
        raise ValueError(f"restore: {absent} is offloaded, or on the meta device")
    common = [key for key in own if key in state_dict]
    resized = [
        key
        for key in common
        if key in tensors and getattr(state_dict[key], "shape", None) != tensors[key].shape
    ]
    # A layer whose weight is new must not get the bias that went with the old one.
    layers = {key.removesuffix("weight") for key in resized if key.split(".")[-1] == "weight"}
    misfits = [key for key in common if key in resized or key.removesuffix("bias") in layers]
    has_any_fit = any(key not in misfits and not is_mark(key) for key in common)
    # Safetensors keeps only one name of a tensor that has several.
    given = {id(own[key]) for key in common}
    faults = {
        "lacks": [key for key in own if strict and id(own[key]) not in given],
        "has keys that the model lacks:": [key for key in state_dict if strict and key not in own],
        "has another shape for": resized if strict or not has_any_fit else [],
    }
    for fault, keys in faults.items():
        if keys:
            advice = ". For a new head, pass strict=False." if strict and has_any_fit else ""
            raise ValueError(f"restore: the checkpoint {fault} {_some(keys)}{advice}")
    return misfits


def restore(
    model: Model, state_dict: Mapping[str, Any] | str | os.PathLike[str], *, strict: bool = True
) -> Model:
    """Turns a fresh `model` into the converted one that `state_dict` came from, and returns it.

    It puts in the activations that the checkpoint's marks name, and loads the weights. In place of
    a state dict it takes the path of a file from `torch.save` or safetensors, or of a folder that
    holds one, whole or in shards.

    Without `strict`, the model may have a new head. Weights that only one of the two has are passed
    over, and so, with a warning, are layers of another shape and the old head's activations.
    If the checkpoint has no marks, or does not fit, this raises and the model is as it was.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"restore: model must be an nn.Module, got {type(model).__name__}")
    name = "checkpoint"
    if isinstance(state_dict, str | os.PathLike):
        name, state_dict = "torch.load(path)", files.read(Path(state_dict))
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            "restore: state_dict must be a mapping, or the path of one, "
            f"got {type(state_dict).__name__}"
        )
    if not (marks := matching.marks_in(state_dict)):
        raise ValueError(_no_marks(model, state_dict, name))

    needed = _needed(model, state_dict, marks, strict)
    with checkpoints.rebuilding(model, needed):
        misfits = _misfits(model, state_dict, strict)
        unused = [
            key for key in state_dict if is_mark(key) and key.rpartition(".")[0] not in needed
        ]
        if passed := misfits + unused:
            warnings.warn(
                f"restore: the model differs from the checkpoint at {_some(passed)}, so it keeps "
                "what it had there.",
                stacklevel=2,
            )
        fitting = OrderedDict((key, x) for key, x in state_dict.items() if key not in passed)
        # Torch attaches the version of each module to a state dict.
        vars(fitting).update(_metadata=getattr(state_dict, "_metadata", None))
        model.load_state_dict(fitting, strict=False)
    return model
