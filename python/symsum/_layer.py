"""Finds, builds and loads the C++ layer, which must match the running torch.

The wheel's build step runs this file too, so it imports nothing from the package.
"""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import torch

NATIVE = Path(__file__).parent / "_native"


def layer_name(native: Path) -> str:
    """A file name that differs with anything that the built layer depends on."""
    inputs = (native / "build_id").read_text(), torch.version.git_version, platform.libc_ver()
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    return f"libsymsum-torch{torch.__version__}-{digest}.so"


def compile_layer(native: Path, target: Path) -> None:
    """Compiles the layer for the running torch into `target`."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise ImportError(
            f"symsum must compile its C++ layer for torch {torch.__version__}, but the compiler "
            f"{compiler[0]!r} was not found. Install g++ 11 or later, or set CXX to a C++20 "
            "compiler; or run `python -m symsum build` where there is one and keep its cache."
        )
    root = Path(torch.__file__).parent
    command = [
        *compiler,
        *("-std=c++20", "-O2", "-fopenmp", "-fPIC", "-shared", "-fvisibility=hidden"),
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
            "torch 2.11 to 2.16, and needs a C++20 compiler with OpenMP, such as g++ 11 or later "
            f"(set CXX to choose one).\n$ {shlex.join(command)}\n{result.stderr[-4000:]}"
        )


def ensure_layer() -> Path:
    """The layer for the running torch: the wheel's own, or the cache's, built now if need be."""
    if not (NATIVE / "build_id").exists():
        raise ImportError("this copy of symsum has no compiled kernels: run `pip install .`")
    name = layer_name(NATIVE)
    if (NATIVE / name).exists():
        return NATIVE / name

    import platformdirs

    cache = Path(os.environ.get("SYMSUM_CACHE_DIR") or platformdirs.user_cache_dir("symsum"))
    try:
        if not (cache / name).exists():
            _build_once(cache.absolute() / name)
    except OSError as error:
        raise ImportError(
            f"symsum must compile its C++ layer for torch {torch.__version__}, but cannot write "
            f"to its cache {cache} ({error}). Set SYMSUM_CACHE_DIR to a writable folder."
        ) from error
    return cache.absolute() / name


def _build_once(target: Path) -> None:
    from filelock import FileLock

    target.parent.mkdir(parents=True, exist_ok=True)
    # The system drops this lock when its holder dies, and only a finished file gets the final
    # name. The compiler of a killed build may outlive it, so each build has a name of its own.
    with FileLock(target.with_suffix(".lock")):
        if target.exists():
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
        partial.replace(target)


def load() -> Path:
    """Registers `torch.ops.symsum`, and returns the file that did."""
    path = ensure_layer()
    try:
        torch.ops.load_library(str(path))
    except OSError as error:
        raise ImportError(
            f"symsum could not load {path}: {error.__cause__ or error}. "
            "Delete that file, and the next import will rebuild it."
        ) from error
    return path
