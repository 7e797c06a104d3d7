"""Bundles the kernels, and the one layer that the bundled torch needs."""

from pathlib import Path

from PyInstaller import isolated
from PyInstaller.utils.hooks import collect_submodules


def _libraries() -> list[str]:
    """Runs in a process of its own, so that torch stays out of PyInstaller's."""
    from symsum._layer import KERNELS, NATIVE
    from symsum._ops import LAYER

    return [str(NATIVE / KERNELS), str(LAYER)]


_kernels, _layer = isolated.call(_libraries)

datas = [
    (str(Path(_kernels).with_name(name)), "symsum/_native") for name in ("sources_id", "version")
]
binaries = [(file, "symsum/_native") for file in (_kernels, _layer)]
# These are imported by name, once the part of torch that each serves is.
hiddenimports = collect_submodules("symsum._integrations")
# `from_pretrained` needs these only for a class that the program has imported from them itself.
excludedimports = ["huggingface_hub", "transformers"]
# TorchScript and Triton read their functions' source.
module_collection_mode = "pyz+py"
