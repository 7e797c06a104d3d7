"""Builds the release wheel into `dist/`: manylinux_2_28, with a layer for each minor torch.

It needs Rust, and `micromamba` for a compiler that targets glibc 2.28. `make release` runs it.
"""

import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

#: One release of each minor version. Its layer serves the others.
TORCHES = ["2.11.0", "2.12.0", "2.13.0", "2.14.0", "2.15.0", "2.16.0"]
PLATFORM = "manylinux_2_28_x86_64"
LARGEST = 20 << 20

ROOT = Path(__file__).parents[1].resolve()
WORK = ROOT / "build/release"


def run(*command: str | Path, **environment: str) -> str:
    ended = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    )
    return ended.stdout.strip()


def compilers() -> dict[str, str]:
    """The variables that make every link see glibc 2.28."""
    prefix = WORK / "gcc"
    if not prefix.exists():
        packages = ["gxx_impl_linux-64=13", "sysroot_linux-64=2.28"]
        run(
            "micromamba",
            "create",
            "--yes",
            "--quiet",
            "--prefix",
            prefix,
            "--override-channels",
            "--channel",
            "conda-forge",
            *packages,
        )
    # Its specs would put its own folder on every library's search path.
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.write_text(specs.read_text().replace(f"-rpath {prefix}/lib", ""))
    gcc, gxx = (str(prefix / f"bin/x86_64-conda-linux-gnu-{name}") for name in ("gcc", "g++"))
    # The platform's libstdc++ lacks a few functions of C++20. Torch's own libraries export them,
    # but for this one in 2.11, so each layer brings it.
    extra = WORK / "stringbuf.cpp"
    extra.write_text("#include <sstream>\ntemplate std::string std::stringbuf::str() const&;\n")
    return {"CC": gcc, "CXX": shlex.join([gxx, f"-ffile-prefix-map={prefix}=gcc", str(extra)])}


def torch_folder(version: str) -> Path:
    """Its headers and libraries, with none of its dependencies."""
    folder = WORK / f"torch-{version}"
    run("uv", "pip", "install", "--quiet", "--no-deps", "--target", folder, f"torch=={version}")
    return folder / "torch"


def main() -> None:
    run("cargo", "fetch", "--locked", "--quiet", "--manifest-path", ROOT / "Cargo.toml")
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    # Panic messages name source files. Of two prefixes that fit, the later one counts.
    sources = dict.fromkeys(cargo.glob("registry/src/*"), "crates")
    sources |= {Path(run("rustc", "--print", "sysroot")): "rust", ROOT: "symsum"}
    shutil.rmtree(WORK / "wheel", ignore_errors=True)
    run(
        *("uv", "build", "--wheel", "--out-dir", WORK / "wheel", ROOT),
        **compilers(),
        CARGO_TARGET_DIR=str(WORK / "target"),
        CARGO_ENCODED_RUSTFLAGS="\x1f".join(
            f"--remap-path-prefix={old}={new}" for old, new in sources.items()
        ),
        SYMSUM_RELEASE_TORCHES=os.pathsep.join(str(torch_folder(each)) for each in TORCHES),
    )
    (plain,) = (WORK / "wheel").glob("*.whl")
    run(
        *(
            "auditwheel",
            "repair",
            "--plat",
            PLATFORM,
            "--only-plat",
            "--strip",
            "--wheel-dir",
            WORK / "wheel",
        ),
        *("--exclude", "libtorch_cpu.so", "--exclude", "libc10.so", plain),
    )
    (wheel,) = (WORK / "wheel").glob(f"*{PLATFORM}*.whl")
    if wheel.stat().st_size >= LARGEST:
        sys.exit(f"{wheel} has {wheel.stat().st_size:,} bytes, which is too many")
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if leaked := [path for path in (*sources, cargo) if bytes(path) in archive.read(name)]:
                sys.exit(f"{name} holds a path of this machine: {leaked[0]}")
    (ROOT / "dist").mkdir(exist_ok=True)
    print(shutil.copy(wheel, ROOT / "dist"))


if __name__ == "__main__":
    main()
