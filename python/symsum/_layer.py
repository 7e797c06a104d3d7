"""Finds, builds and loads the C++ layer, which must match the running torch.

The wheel's build step runs this file too, so it imports nothing from the package.
"""

import contextlib
import hashlib
import os
import platform
import shlex
import shutil
import struct
import subprocess
import sys
from glob import glob
from pathlib import Path

import torch

NATIVE = Path(__file__).parent / "_native"
FLAGS = ("-std=c++20", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-pthread")


def _digest(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "")) or ["c++"]


def _family(native: Path) -> str:
    """The start of the name of every layer with these sources, for this torch and processor."""
    sources = (native / "build_id").read_text()
    digest = _digest(sources, FLAGS, torch.version.git_version, platform.machine())
    return f"libsymsum-torch{torch.__version__}-{digest}-"


def layer_name(native: Path) -> str:
    """What a layer built here and now is called: its family, `CXX`, and the toolchain's versions.

    The last only keeps builds apart. A layer from another toolchain is used if it loads.
    """
    compiler = _compiler()
    if shutil.which(compiler[0]) is None:
        raise ImportError(
            f"symsum must compile its C++ layer for torch {torch.__version__}, but the compiler "
            f"{compiler[0]!r} was not found. Install g++ 11 or later, or set CXX to a C++20 "
            "compiler; or run `python -m symsum build` where there is one and keep its cache."
        )
    version = subprocess.run([*compiler, "--version"], capture_output=True).stdout
    return f"{_family(native)}{_digest(compiler)}-{_digest(version, platform.libc_ver())}.so"


def compile_layer(native: Path, target: Path) -> None:
    """Compiles the layer for the running torch into `target`."""
    root = Path(torch.__file__).parent
    command = [
        *_compiler(),
        *FLAGS,
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-isystem", str(root / "include"), f"-I{native / 'cpp/include'}"),
        *(str(native / "cpp/layer.cpp"), str(native / "libsymsum.a")),
        *(f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10", "-ldl"),
        "-Wl,--exclude-libs,ALL,--gc-sections,--no-undefined,--strip-debug",
        *("-o", str(target)),
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise ImportError(
            f"symsum could not compile its C++ layer for torch {torch.__version__}. It supports "
            "torch 2.11 to 2.16, and needs a C++20 compiler, such as g++ 11 or later "
            f"(set CXX to choose one).\n$ {shlex.join(command)}\n{result.stderr[-4000:]}"
        )


def _is_whole(layer: Path) -> bool:
    """Whether an ELF file has all of its table of sections, which comes last.

    Loading one that was cut short kills the process with SIGBUS.
    """
    try:
        with layer.open("rb") as file:
            magic, table, size, count = struct.unpack("=4s36xQ10xHH2x", file.read(64))
            file.seek(table + size * (count - 1))
            last = file.read(size)
    except (OSError, ValueError, struct.error):
        return False
    return magic == b"\x7fELF" and len(last) == size and any(last)


def _cache() -> Path:
    import platformdirs

    folder = os.environ.get("SYMSUM_CACHE_DIR") or platformdirs.user_cache_dir("symsum")
    return Path(folder).absolute()


def _built() -> list[Path]:
    """The layers that may serve, the wheel's and the cache's, with those that `CXX` made first.

    If `CXX` is set and can be run, they are the only ones.
    """
    family = _family(NATIVE)
    # Unlike `Path.glob`, this passes over a folder that cannot be read.
    found = [
        folder / name
        for folder in (NATIVE, _cache())
        for name in glob(f"{family}*.so", root_dir=folder)
    ]
    own = [layer for layer in found if layer.name.startswith(family + _digest(_compiler()))]
    insists = os.environ.get("CXX") and shutil.which(_compiler()[0])
    return own if insists else list(dict.fromkeys(own + found))


def _build_once(target: Path) -> None:
    from filelock import FileLock

    target.parent.mkdir(parents=True, exist_ok=True)
    # The system drops this lock when its holder dies, and only a finished file gets the final
    # name. The compiler of a killed build may outlive it, so each build has a name of its own.
    with FileLock(target.with_suffix(".lock")):
        if _is_whole(target):
            return
        for leftover in target.parent.glob(f"{target.stem}.*.partial"):
            leftover.unlink(missing_ok=True)
        print(
            f"symsum: compiling for torch {torch.__version__} into {target.parent} "
            "(once, about a minute)",
            file=sys.stderr,
        )
        partial = target.with_suffix(f".{os.urandom(4).hex()}.partial")
        compile_layer(NATIVE, partial)
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(target)


def _cure(cause: str) -> str:
    if "GLIBCXX_" not in cause and "CXXABI_" not in cause:
        return "Delete that file, and the next import will rebuild it."
    return (
        "This Python has loaded an older libstdc++ than the compiler's, so the same compiler would "
        "fail again. Update that library (with conda: `conda install libstdcxx-ng`), "
        "or set LD_PRELOAD to the file that "
        f"`{shlex.join(_compiler())} -print-file-name=libstdc++.so.6` names, or set CXX to an "
        "older compiler."
    )


def _load_or_build() -> None:
    if not (NATIVE / "build_id").exists():
        raise ImportError("this copy of symsum has no compiled kernels: run `pip install .`")
    for layer in filter(_is_whole, _built()):
        # One from a newer system asks for library versions that this one lacks.
        with contextlib.suppress(OSError):
            torch.ops.load_library(str(layer))
            return

    layer = _cache() / layer_name(NATIVE)
    try:
        if not _is_whole(layer):
            _build_once(layer)
    except OSError as error:
        raise ImportError(
            f"symsum must compile its C++ layer for torch {torch.__version__}, but cannot write "
            f"to its cache {layer.parent} ({error}). Set SYMSUM_CACHE_DIR to a writable folder."
        ) from error
    try:
        torch.ops.load_library(str(layer))
    except OSError as error:
        cause = str(error.__cause__ or error)
        raise ImportError(f"symsum could not load {layer}: {cause}. {_cure(cause)}") from error


def load() -> Path:
    """Registers `torch.ops.symsum` unless something has, and returns the file that did."""
    if not hasattr(torch.ops.symsum, "symsum"):
        _load_or_build()
    if not hasattr(torch.ops.symsum, "_activations"):
        raise ImportError(
            "this process has loaded the operators or the kernels of an older symsum, which this "
            "one cannot use. Load only one, or rebuild the other from this version."
        )
    return Path(torch.ops.symsum._layer_file())
