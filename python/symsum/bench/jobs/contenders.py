"""Who runs the jobs. Each has its own environment variables, and onnxruntime an exported file."""

import os
from ctypes.util import find_library

from .. import peers
from ..harness import OURS, STOCK
from . import process

#: The switch with `exact=True`, and torch with the job under `torch.compile`. Neither runs unless
#: it is named.
EXACT, COMPILED = "exact", "compile"
#: Stock torch on a network whose `Linear` layers are int8. Its results differ, so it is no peer.
INT8 = "int8"
#: It runs only the jobs whose network exports. Torch needs the other two packages to export one.
ONNX, ONNX_PACKAGES = "onnxruntime", ("onnxruntime", "onnx", "onnxscript")

#: The allocators that can be preloaded, and their libraries. The first that is installed is a peer.
ALLOCATORS = {"tcmalloc": "tcmalloc_minimal", "jemalloc": "jemalloc"}
#: Variables that start like this would give a process another allocator, or the switch.
NOT_INHERITED = (
    "GLIBC_TUNABLES",
    "LD_PRELOAD",
    "MALLOC_",
    "SYMSUM_ACCELERATE",
    "TCMALLOC_",
    "THP_MEM_ALLOC_ENABLE",
)


def environments(names: list[str] | None, suite: str = "jobs") -> dict[str, dict[str, str]]:
    """The environment of torch, of symsum, and of each named peer that is installed."""
    preloads = {
        name: {"LD_PRELOAD": found}
        for name, library in ALLOCATORS.items()
        if (found := find_library(library))
    }
    known = {STOCK: {}, OURS: {"SYMSUM_ACCELERATE": "1"}, "thp": {"THP_MEM_ALLOC_ENABLE": "1"}}
    known |= preloads | {EXACT: {"SYMSUM_ACCELERATE": "exact"}, COMPILED: {process.COMPILE: "1"}}
    known[INT8] = {process.QUANTISE: "1"}
    usual = [ONNX] if suite == "models" else ["thp", *(list(preloads)[:1] or ALLOCATORS)]
    names = [STOCK, OURS, *(names or usual)]
    if ONNX in names and peers.installed(*ONNX_PACKAGES):
        known[ONNX] = {}
    peers.missing.update(set(names) - set(known) - {ONNX})
    plain = {key: value for key, value in os.environ.items() if not key.startswith(NOT_INHERITED)}
    return {name: plain | known[name] for name in names if name in known}
