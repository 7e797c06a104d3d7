"""The wheel's build step: compiles the Rust kernels and bundles them with the layer's sources."""

import hashlib
import importlib.util
import json
import runpy
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build_kernels(root: Path) -> Path:
    """Returns the static library."""
    if shutil.which("cargo") is None:
        raise RuntimeError("building symsum from source needs Rust: see https://rustup.rs")
    command = ["cargo", "build", "--release", "--locked", "--lib"]
    command.append("--message-format=json-render-diagnostics")
    output = subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE).stdout
    files = (name for line in output.splitlines() for name in json.loads(line).get("filenames", []))
    return next(Path(name) for name in files if name.endswith("libsymsum.a"))


class NativeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        editable = version == "editable"
        native = root / ("python/symsum/_native" if editable else "build/native")
        library = build_kernels(root)

        shutil.rmtree(native, ignore_errors=True)
        shutil.copytree(root / "cpp", native / "cpp")
        shutil.copy(library, native)
        digest = hashlib.sha256()
        for path in sorted(filter(Path.is_file, native.rglob("*"))):
            digest.update(path.read_bytes())
        (native / "build_id").write_text(digest.hexdigest()[:16])

        if importlib.util.find_spec("torch") is not None:
            layer = runpy.run_path(str(root / "python/symsum/_layer.py"))
            layer["compile_layer"](native, native / layer["layer_name"](native))

        if not editable:
            build_data["force_include"][str(native)] = "symsum/_native"
        # Nothing links Python, so one wheel serves every version of it.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
        build_data["pure_python"] = False
