"""Loading a converted model that `save_pretrained` saved.

The library loads the weights, so that all its options work. The marks are read from the same files.
"""

import contextlib
import copy
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from .._marks import KEY, Mark, is_mark
from . import checkpoints, files, matching, places, refusals
from .restore import restore

#: The options that say where the files come from.
_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")
#: Options for the model that a config would take for its own, since it has such attributes.
_MODEL_OPTIONS = ("dtype", "torch_dtype", "fusion_config", "quantization_config")


def _finder(source: str, options: Mapping[str, Any]) -> Callable[[str], Path]:
    """A function from a file's name to its path, which downloads it if it is on the Hub."""
    from huggingface_hub import hf_hub_download

    if os.path.isdir(source):
        return Path(source, options.get("subfolder") or "").joinpath
    if os.path.isabs(source) or source.startswith(".") or os.path.exists(source):
        raise FileNotFoundError(f"from_pretrained: there is no folder '{source}'")
    hub = {name: options[name] for name in _HUB_OPTIONS if name in options}
    return lambda name: Path(hf_hub_download(source, name, **hub))


def _read(source: str, options: Mapping[str, Any]) -> tuple[dict[str, Mark], list[str]]:
    """The checkpoint's marks, and the keys of its weights."""
    from huggingface_hub.errors import EntryNotFoundError

    find, is_safe = _finder(source, options), options.get("use_safetensors")
    names = [name for name in files.NAMES if is_safe in (None, "safetensors" in name)]
    if variant := options.get("variant"):
        names = [f".{variant}.".join(name.rsplit(".", 1)) for name in names]
    for name in names:
        file = None
        with contextlib.suppress(EntryNotFoundError):
            file = find(name)
        if file is not None and file.is_file():
            state_dict = files.load(file, find, is_wanted=is_mark)
            return matching.marks_in(state_dict), [key for key in state_dict if not is_mark(key)]
    raise FileNotFoundError(f"from_pretrained: found none of {', '.join(names)} in '{source}'")


def _with_config(cls: Any, source: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options for a class of transformers, with a config that it does not refuse."""
    from transformers import AutoConfig

    config = options.pop("config", None)
    if refusals.is_config(config):
        config = copy.deepcopy(config)
    else:
        given = {name: x for name, x in options.items() if name not in _MODEL_OPTIONS}
        loader = getattr(cls, "config_class", None) or AutoConfig
        if loader is not AutoConfig:
            given.pop("trust_remote_code", None)
        config, unused = loader.from_pretrained(
            config or source, return_unused_kwargs=True, **given
        )
        # What the config has taken, such as `num_labels`, must not go to the model as well.
        both = (*_HUB_OPTIONS, "code_revision", "force_download", "proxies", "trust_remote_code")
        taken = given.keys() - unused.keys() - set(both)
        options = {name: x for name, x in options.items() if name not in taken}
    refusals.remove(config)
    return options | {"config": config}


def _load_with_mixin(cls: Any, source: str, options: dict[str, Any]) -> Any:
    """The mixin takes no config from its caller, so it gets a folder of links, with a clean one."""
    from huggingface_hub import snapshot_download

    hub = {name: options[name] for name in _HUB_OPTIONS if name in options}
    folder = Path(source if os.path.isdir(source) else snapshot_download(source, **hub)).resolve()
    file = folder / "config.json"
    config = json.loads(file.read_text()) if file.is_file() else {}
    with tempfile.TemporaryDirectory() as links:
        for each in set(folder.iterdir()) - {file}:
            Path(links, each.name).symlink_to(each)
        if clean := {name: x for name, x in config.items() if not refusals.is_ours(x)}:
            Path(links, file.name).write_text(json.dumps(clean))
        model = cls.from_pretrained(links, **{k: x for k, x in options.items() if k != "strict"})
    # The mixin's own check of the keys would object to the marks.
    return restore(model, folder) if options.get("strict") else model


def _renamer(model: Any, key_mapping: dict[str, str] | None) -> Callable[[str], list[str]]:
    """A function from a saved key to the names that it may have in a model of transformers."""
    import transformers

    renamings, converters = [], []
    # Earlier versions save a model under its own keys.
    if int(transformers.__version__.partition(".")[0]) >= 5:
        from transformers import conversion_mapping
        from transformers import core_model_loading as loading

        transforms = conversion_mapping.get_model_conversion_mapping(model, key_mapping)
        renamings = [each for each in transforms if isinstance(each, loading.WeightRenaming)]
        converters = [each for each in transforms if isinstance(each, loading.WeightConverter)]
    # The keys of a backbone gain this prefix under a head.
    prefix = f"{model.base_model_prefix}."

    def names(key: str) -> list[str]:
        keys = [key]
        if renamings or converters:
            keys.insert(0, loading.rename_source_key(key, renamings, converters)[0])
        return [name for each in keys for name in (each, each.removeprefix(prefix), prefix + each)]

    return names


def _rebuild(
    model: nn.Module, marks: dict[str, Mark], keys: list[str], names: Callable[[str], list[str]]
) -> None:
    def locate(path: str) -> str | None:
        paths = (name.rpartition(".")[0] for name in names(f"{path}.{KEY}"))
        return next((each for each in paths if places.at(model, each)), None)

    own = model.state_dict(keep_vars=True).keys()
    is_known = {key: not own.isdisjoint(names(key)) for key in keys}
    if not any(is_known.values()):
        raise ValueError(f"from_pretrained: no weight is one of a {type(model).__name__}'s")
    needed, homeless = matching.match(marks, is_known, locate)
    if homeless:
        raise ValueError(
            f"from_pretrained: the checkpoint has an activation at '{homeless[0]}', which this "
            f"{type(model).__name__} lacks. Another version of its library may have saved it."
        )
    with checkpoints.rebuilding(model, needed):
        pass


def from_pretrained(cls: Any, name_or_folder: str | os.PathLike[str], **kwargs: Any) -> Any:
    """`cls.from_pretrained(name_or_folder, **kwargs)`, for a model that was converted.

    `cls` is a model class or an Auto class of transformers, or a class with `PyTorchModelHubMixin`.
    The model gets the activations that it was saved with, except in a head that it does not have.
    If the checkpoint has no marks, this raises.
    """
    bases = {kind.__name__ for kind in cls.__mro__} if isinstance(cls, type) else set()
    is_mixin = bases.isdisjoint(["PreTrainedModel", "_BaseAutoModelClass"])
    if is_mixin and not {"ModelHubMixin", "Module"} <= bases:
        raise TypeError(
            "from_pretrained: cls must be a model's class from transformers, such as AutoModel, "
            f"or one with PyTorchModelHubMixin, got {cls!r}"
        )
    source = os.fspath(name_or_folder)
    marks, keys = _read(source, kwargs)
    if not marks:
        raise ValueError(
            f"from_pretrained: the weights in '{source}' have no marks, so they do not say which "
            f"activations they need. If the model was never converted, use {cls.__name__}."
            "from_pretrained, and delete any entries that name symsum from its config.json."
        )

    if is_mixin:
        model = _load_with_mixin(cls, source, kwargs)
        _rebuild(model, marks, keys, lambda key: [key])
        return model
    result = cls.from_pretrained(source, **_with_config(cls, source, kwargs))
    model = result[0] if isinstance(result, tuple) else result
    _rebuild(model, marks, keys, _renamer(model, kwargs.get("key_mapping")))
    if isinstance(result, tuple):
        # It is what `output_loading_info` asks for.
        unexpected = result[1]["unexpected_keys"]
        result[1]["unexpected_keys"] = type(unexpected)(x for x in unexpected if not is_mark(x))
    return result
