"""Entries in a converted model's config that make its library refuse to load the saved folder.

transformers, diffusers, timm and `PyTorchModelHubMixin` rebuild a model from its config, with the
old activations, and pass over the marks. So the config gets entries that they reject, which works
where symsum is not installed. All but the last quote the entry in their error. Saved folders hold
these entries, so later versions must go on reading them.
"""

import copy
import dataclasses
import gc
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from .places import Place, surroundings

#: How each of our entries starts. The libraries put words such as "but found" before it.
_START = "a model converted by symsum."
_USE_FROM_PRETRAINED = (
    f"{_START} Its config does not name its activations, so install symsum and load it with "
    "symsum.from_pretrained(model_class, name_or_folder)."
)
_USE_RESTORE = (
    f"{_START} Its config does not name its activations, so install symsum and load it with "
    "symsum.restore(timm.create_model(architecture, num_classes=...), folder, strict=False)."
)
_USE_FROM_CONFIG = (
    f"{_START} Its config does not name its activations, so install symsum and load it with "
    "symsum.restore(model_class.from_config(model_class.load_config(folder)), folder)."
)


def is_config(value: object) -> bool:
    """Whether it is a config of transformers, which this must not import."""
    return any(k.__module__ == "transformers.configuration_utils" for k in type(value).__mro__)


def is_ours(text: object) -> bool:
    return isinstance(text, str) and text.startswith(_START)


def _has_head(module: nn.Module) -> bool:
    """Whether it is a whole model of transformers, which no other one holds as its backbone."""
    if not (is_config(vars(module).get("config")) and hasattr(module, "save_pretrained")):
        return False
    return module.base_model is not module or "For" in type(module).__name__


def _unshare_config(model: nn.Module) -> None:
    """Gives it a copy of its config, which a model that is not converted may have too."""
    copies: dict[int, Any] = {}
    copy.deepcopy(model.config, copies)
    for module in model.modules():
        own = vars(module)
        own.update({name: copies.get(id(x), x) for name, x in own.items() if is_config(x)})


def _add_for_transformers(config: Any) -> None:
    # From 5.6, transformers rejects a fusion that it does not know.
    fusions = getattr(config, "fusion_config", None) or {}
    config.fusion_config = {**fusions, _USE_FROM_PRETRAINED: True}
    # Earlier versions reject this too, and quote the bad value. They would only warn of an unknown
    # method, and with no method their error would not name symsum.
    if getattr(config, "quantization_config", None) is None:
        config.quantization_config = {"quant_method": "quanto", "weights": _USE_FROM_PRETRAINED}


def _add_for_mixin(module: Any) -> None:
    """The mixin gives `__init__` each entry that is named after one of its parameters. No class can
    take an argument for the first of those, `self`."""
    config = module._hub_mixin_config or {}
    entries = config if isinstance(config, dict) else dataclasses.asdict(config)
    first = next(iter(module._hub_mixin_init_parameters))
    module._hub_mixin_config = {**entries, first: _USE_FROM_PRETRAINED}


def _add_for_diffusers(module: Any) -> None:
    """`from_pretrained` rejects an unknown method, and `from_config` drops the entry."""
    if module.config.get("quantization_config") is None:
        module.register_to_config(quantization_config={"quant_method": _USE_FROM_CONFIG})


def _wholes_of(part: nn.Module) -> list[nn.Module]:
    """The larger models that have `part` in them, and that a library could save with a config.

    A module does not know its parents, so this looks through all the objects that Python has.
    """
    # Each of those libraries imports this one.
    if "huggingface_hub" not in sys.modules:
        return []
    modules = (each for each in gc.get_objects() if issubclass(type(each), nn.Module))
    # One whose `__init__` has not run, or has failed, has no children yet.
    built = (each for each in modules if each is not part and vars(each).get("_modules"))
    return [
        each
        for each in built
        if (hasattr(type(each), "save_pretrained") or "pretrained_cfg" in vars(each))
        and any(module is part for module in each.modules())
    ]


def add(model: nn.Module, marked: Iterable[Place]) -> None:
    """Puts the entries in the config of each module that holds one of these places."""
    holders = dict.fromkeys(each for place in marked for each in surroundings(model, place))
    if holders:
        holders |= dict.fromkeys(_wholes_of(model))
    # A backbone keeps its config, since the model that holds it saves that one.
    for module in filter(_has_head, holders):
        _unshare_config(module)
    for module in holders:
        own = vars(module)
        if is_config(own.get("config")):
            _add_for_transformers(own["config"])
        if isinstance(own.get("pretrained_cfg"), dict):
            # timm passes each key to a dataclass, as a keyword argument.
            own["pretrained_cfg"][_USE_RESTORE] = True
        if "_internal_dict" in own and hasattr(type(module), "register_to_config"):
            _add_for_diffusers(module)
        if hasattr(type(module), "_hub_mixin_init_parameters"):
            _add_for_mixin(module)


def _nested(config: Any) -> Iterator[Any]:
    yield config
    for each in filter(is_config, list(vars(config).values())):
        yield from _nested(each)


def remove(config: Any) -> None:
    """Takes the entries out of a config of transformers, and out of those that it holds."""
    for each in _nested(config):
        quantization = getattr(each, "quantization_config", None)
        if isinstance(quantization, dict) and is_ours(quantization.get("weights")):
            del each.quantization_config
        fusions = getattr(each, "fusion_config", None) or {}
        if any(map(is_ours, fusions)):
            each.fusion_config = {key: x for key, x in fusions.items() if not is_ours(key)} or None
