"""Reading a checkpoint from a file, or from a folder that may hold it in shards."""

import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

#: The names under which Hugging Face's libraries save weights, in the order that they prefer.
NAMES = [
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
]
_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin")


def read(path: Path) -> Any:
    """What a file holds, or the weights in a folder."""
    if not path.exists():
        raise FileNotFoundError(f"restore: there is no file or folder '{path}'")
    file = _weights_in(path) if path.is_dir() else path
    return load(file, file.parent.joinpath)


def _weights_in(folder: Path) -> Path:
    if usual := next((folder / name for name in NAMES if (folder / name).is_file()), None):
        return usual
    indexes = sorted(folder.glob("*.index*.json"))
    found = indexes or sorted(x for x in folder.iterdir() if x.suffix in _SUFFIXES and x.is_file())
    if not found:
        raise FileNotFoundError(f"restore: '{folder}' holds no {', '.join(_SUFFIXES)} file")
    if len(found) > 1:
        names = ", ".join(each.name for each in found)
        raise ValueError(f"restore: '{folder}' holds several checkpoints, so name one: {names}")
    return found[0]


def load(
    file: Path, find: Callable[[str], Path], is_wanted: Callable[[str], bool] = lambda _: True
) -> Any:
    """What a file holds, on the CPU. For an index, `find` turns a shard's name into its path.
    A tensor whose key is not wanted may be left unread, and is then None."""
    if file.suffix == ".json":
        shards = json.loads(file.read_text()).get("weight_map")
        if shards is None:
            raise ValueError(f"'{file}' is not an index of shards: it has no weight_map")
        parts = [load(find(name), find, is_wanted) for name in sorted(set(shards.values()))]
        return {key: x for part in parts for key, x in part.items()}
    if file.suffix == ".safetensors":
        from safetensors import safe_open

        with safe_open(file, "pt") as opened:
            keys = opened.keys()
            return {key: opened.get_tensor(key) if is_wanted(key) else None for key in keys}
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError(
            f"'{file}' holds more than tensors, as a whole training checkpoint may, so it is not "
            "safe to load. If you trust it, call torch.load(path, weights_only=False), and pass "
            "the state dict in it to restore. Lightning keeps that, and the marks, in 'state_dict'."
        ) from error
