"""The wheel's build step: compiles the kernels, and bundles them with the C++ layer.

The layer comes as source. It is also compiled for the torch that the build can import, if any; and
for each torch folder in `SYMSUM_RELEASE_TORCHES`, which `release.py` sets.
"""

import hashlib
import importlib.util
import json
import os
import runpy
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LOADER = Path(__file__).parent / "symsum/_layer.py"
layer = runpy.run_path(str(LOADER))


def build_kernels(root: Path) -> Path:
    """Returns the static library."""
    if shutil.which("cargo") is None:
        raise RuntimeError("building symsum from source needs Rust: see https://rustup.rs")
    command = ["cargo", "build", "--release", "--locked", "--lib"]
    command.append("--message-format=json-render-diagnostics")
    output = subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE).stdout
    files = (name for line in output.splitlines() for name in json.loads(line).get("filenames", []))
    return next(Path(name) for name in files if name.endswith("libsymsum.a"))


def link_kernels(archive: Path, target: Path) -> None:
    """Makes a shared library that exports the C ABI and nothing else."""
    with tempfile.NamedTemporaryFile("w") as exports:
        exports.write("{ global: symsum_*; local: *; };")
        exports.flush()
        command = [
            *(shlex.split(os.environ.get("CC", "")) or ["cc"]),
            *("-shared", "-o", str(target), "-Wl,--whole-archive", str(archive)),
            *("-Wl,--no-whole-archive", "-pthread", "-lm", "-ldl"),
            f"-Wl,-soname,{target.name},--version-script,{exports.name}",
            "-Wl,--gc-sections,--no-undefined,--strip-debug",
        ]
        subprocess.run(command, check=True)


def sources_id(cpp: Path) -> str:
    """Changes with whatever a layer is compiled from, the kernels' headers included."""
    files = [LOADER, *sorted(filter(Path.is_file, cpp.rglob("*")))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def compile_for_release(native: Path, torch_folder: Path) -> None:
    version = runpy.run_path(str(torch_folder / "version.py"))["__version__"]
    target = native / layer["release_name"](version)
    layer["compile_layer"](native, torch_folder, target, [str(torch_folder / "include")])


class NativeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root, editable = Path(self.root), version == "editable"
        native = root / ("python/symsum/_native" if editable else "build/native")
        archive, sources = build_kernels(root), sources_id(root / "cpp")

        # While only the Rust changes, an editable install keeps its layer.
        stamp = native / "sources_id"
        if not (editable and stamp.exists() and stamp.read_text() == sources):
            shutil.rmtree(native, ignore_errors=True)
            shutil.copytree(root / "cpp", native / "cpp")
            stamp.write_text(sources)
        (native / "version").write_text(self.metadata.version)
        link_kernels(archive, native / layer["KERNELS"])

        if torches := os.environ.get("SYMSUM_RELEASE_TORCHES"):
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                folders = map(Path, torches.split(os.pathsep))
                list(pool.map(lambda folder: compile_for_release(native, folder), folders))
        elif importlib.util.find_spec("torch") is not None:
            own = native / layer["built_name"](native)
            if not own.exists():
                layer["compile_for_running_torch"](native, own)

        if not editable:
            build_data["force_include"][str(native)] = "symsum/_native"
        # Nothing links Python, so one wheel serves every version of it.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
        build_data["pure_python"] = False
