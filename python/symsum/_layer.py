"""Finds or builds the C++ layer, which must match the running torch, and loads it.

`_native` holds the kernels as a shared library, the layer's sources, and any layers that came with
the wheel. The wheel's build step runs this file too, so it imports nothing from the package.
"""

import contextlib
import ctypes
import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

NATIVE = Path(__file__).parent / "_native"
KERNELS = "libsymsum_kernels.so"


def release_name(version: str) -> str | None:
    """The release wheel's layer for a torch, unless that is a nightly or someone's own build.

    Patch releases, and the CPU and CUDA builds of each, share one C++ ABI.
    """
    release = re.fullmatch(r"(\d+\.\d+)\.\d+(\+cpu|\+cu\d+)?", version)
    return f"libsymsum-torch{release[1]}.so" if release else None


def built_name(native: Path) -> str:
    """The layer that is compiled from these sources for exactly the running torch."""
    import torch

    inputs = (native / "sources_id").read_text(), torch.version.git_version, platform.machine()
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    return f"libsymsum-torch{torch.__version__}-{digest}.so"


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "")) or ["c++"]


def compile_layer(
    native: Path, torch_folder: Path, target: Path, headers: Sequence[str], cxx11_abi: bool = True
) -> None:
    command = [
        *_compiler(),
        *("-std=c++20", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-pthread"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(cxx11_abi)}",
        *(f"-ffile-prefix-map={native}=symsum", f"-ffile-prefix-map={torch_folder}=torch"),
        *(f"-isystem{folder}" for folder in headers),
        f"-I{native / 'cpp/include'}",
        *(str(native / "cpp/layer.cpp"), str(native / KERNELS)),
        *(f"-L{torch_folder / 'lib'}", "-ltorch_cpu", "-lc10", "-ldl"),
        "-Wl,-rpath,$ORIGIN,--gc-sections,--no-undefined,--strip-debug",
        *("-o", str(target)),
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise ImportError(
            "symsum could not compile its C++ layer. It supports torch 2.11 to 2.16, and needs a "
            "C++20 compiler, such as g++ 11 or later (set CXX to choose one).\n"
            f"$ {shlex.join(command)}\n{result.stderr[-4000:]}"
        )


def compile_for_running_torch(native: Path, target: Path) -> None:
    """Only a finished file gets the name `target`, so builds may race or be killed."""
    import torch
    from torch.utils.cpp_extension import include_paths

    # Not every build keeps its headers in its own folder: conda-forge's are in the environment's.
    # As a system folder, the compiler's own would be searched too early for its C++ library.
    headers = [folder for folder in include_paths() if folder != "/usr/include"]
    torch_folder = Path(torch.__file__).parent
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder, target.name)
        compile_layer(native, torch_folder, partial, headers, torch.compiled_with_cxx11_abi())
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(target)


def _is_whole(library: Path) -> bool:
    """Whether an ELF file has all of its table of sections, which comes last.

    Loading one that was cut short kills the process with SIGBUS.
    """
    try:
        with library.open("rb") as file:
            magic, table, size, count = struct.unpack("=4s36xQ10xHH2x", file.read(64))
            file.seek(table + size * (count - 1))
            last = file.read(size)
    except (OSError, ValueError, struct.error):
        return False
    return magic == b"\x7fELF" and len(last) == size and any(last)


def _try_to_load(library: Path) -> str | None:
    """Returns why it did not load."""
    if not _is_whole(library):
        return f"{library} is missing or damaged"
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        return str(error)
    return None


def _build_and_load(layer: Path, notice: str) -> None:
    layer.parent.mkdir(parents=True, exist_ok=True)
    with layer.with_suffix(".lock").open("a") as lock:
        # The lock only saves work. Where the file system has none, each process builds for itself.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not _try_to_load(layer):
            return
        print(f"{notice} into {layer.parent} (once, about a minute)", file=sys.stderr)
        compile_for_running_torch(NATIVE, layer)
    if cause := _try_to_load(layer):
        if "GLIBCXX_" in cause or "CXXABI_" in cause:
            cause += (
                ". This Python has loaded an older libstdc++ than the compiler's. Update that "
                "library (with conda: `conda install libstdcxx-ng`), or set LD_PRELOAD to the file "
                f"that `{shlex.join(_compiler())} -print-file-name=libstdc++.so.6` names, or set "
                "CXX to an older compiler."
            )
        raise ImportError(f"symsum could not load the layer that it compiled: {cause}")


def _load_or_build(version: str) -> None:
    # A layer in the cache finds the kernels by their name, among the libraries already loaded.
    if cause := _try_to_load(NATIVE / KERNELS):
        raise ImportError(f"symsum could not load its kernels: {cause}. Install it again with pip.")
    release, name = release_name(version), built_name(NATIVE)
    if any(own and not _try_to_load(NATIVE / own) for own in (release, name)):
        return

    import platformdirs

    cache = os.environ.get("SYMSUM_CACHE_DIR") or platformdirs.user_cache_dir("symsum")
    layer = Path(cache).absolute() / name
    if not _try_to_load(layer):
        return
    must = f"symsum must compile its C++ layer for torch {version}"
    if release and (NATIVE / release).exists():
        must += f", since its own does not load ({_try_to_load(NATIVE / release)})"
    if shutil.which(_compiler()[0]) is None:
        raise ImportError(
            f"{must}, but the compiler {_compiler()[0]!r} was not found. Install g++ 11 or later, "
            "or set CXX to a C++20 compiler; or run `python -m symsum build` where there is one "
            "and keep its cache."
        )
    try:
        _build_and_load(layer, f"symsum: compiling for torch {version}")
    except OSError as error:
        raise ImportError(
            f"{must}, but cannot write to its cache {layer.parent} ({error}). "
            "Set SYMSUM_CACHE_DIR to a writable folder."
        ) from error


def load() -> Path:
    """Registers `torch.ops.symsum` unless something has, and returns the file that did."""
    import torch

    if not hasattr(torch.ops.symsum, "symsum"):
        _load_or_build(torch.__version__)
    if not hasattr(torch.ops.symsum, "_torch_was_imported"):
        raise ImportError(
            "this process has loaded the operators or the kernels of an older symsum, which this "
            "one cannot use. Load only one, or rebuild the other from this version."
        )
    return Path(torch.ops.symsum._layer_file())
