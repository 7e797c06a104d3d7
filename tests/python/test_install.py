"""A wheel built from the sdist, and its first import beside a torch that it never saw."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import zipfile
from functools import partial
from pathlib import Path

import pytest
import torch

from symsum._layer import KERNELS, NATIVE, release_name
from symsum._ops import LAYER

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]
USE = "import symsum as s, torch; print(s.__file__, s.symsum(torch.tensor([[1., -3.]])).tolist())"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the wheel in it, built as pip would: from the sdist, with no torch in sight."""
    work = tmp_path_factory.mktemp("install")
    uv = shutil.which("uv", path=sysconfig.get_path("scripts"))
    # Other tests check the kernels, and optimising them is most of a build.
    reuse = {"CARGO_TARGET_DIR": str(ROOT / "target/sdist"), "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0"}
    subprocess.run(
        [uv, "build", "--quiet", "--out-dir", work, ROOT], check=True, env=os.environ | reuse
    )
    (wheel,) = work.glob("*-py3-none-linux_*.whl")
    zipfile.ZipFile(wheel).extractall(work / "site")
    return work / "site"


@pytest.fixture
def start(site, tmp_path):
    """Starts Python on the wheel, outside the checkout, with a new cache and no Rust."""

    def run(*arguments, **environment):
        base = {
            "PATH": "/usr/bin:/bin",
            "PYTHONPATH": str(site),
            "SYMSUM_CACHE_DIR": str(tmp_path / "cache"),
        }
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=base | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    return run


def test_a_killed_build_and_a_race_leave_one_working_layer(start, site, tmp_path):
    # Other tests check an optimised layer, which takes twice as long to compile.
    start = partial(start, CXX="""sh -c 'c++ "$@" -O0' c++""")
    killed = start("-c", USE)
    assert "compiling for torch" in killed.stderr.readline()
    os.killpg(killed.pid, signal.SIGKILL)
    killed.communicate()

    outputs = [racer.communicate(timeout=600) for racer in [start("-c", USE) for _ in range(3)]]
    assert [out for out, _ in outputs] == [f"{site}/symsum/__init__.py [[-2.0, 0.0]]\n"] * 3
    assert len("".join(err for _, err in outputs).splitlines()) == 1

    (layer,) = (tmp_path / "cache").glob("*.so")
    assert start("-m", "symsum", "build", CXX="none").communicate() == (f"{layer}\n", "")
    libraries = subprocess.run(["readelf", "-d", layer], capture_output=True, text=True).stdout
    assert "libtorch_cpu" in libraries
    assert "python" not in libraries
    assert "omp" not in libraries


@pytest.fixture
def compiler(tmp_path):
    """Makes a stand-in for a compiler, whose output is a copy of `layer`."""

    def make(name, layer=LAYER):
        script = tmp_path / name
        script.write_text(f'#!/bin/bash\ncp "{layer}" "${{@: -1}}"')
        script.chmod(0o755)
        return str(script)

    return make


def builds(start, **environment):
    """Whether an import, which must work, had to compile."""
    output, error = start("-c", USE, **environment).communicate()
    assert output.endswith("[[-2.0, 0.0]]\n"), error
    return "compiling for torch" in error


def test_a_damaged_layer_is_rebuilt(start, compiler, tmp_path):
    cxx = compiler("cxx")
    assert builds(start, CXX=cxx)
    (layer,) = (tmp_path / "cache").glob("*.so")
    whole = layer.read_bytes()
    for damaged in (whole[: len(whole) // 2], b"", whole[:8192].ljust(len(whole), b"\0")):
        layer.write_bytes(damaged)
        assert builds(start, CXX=cxx)


@pytest.mark.parametrize(
    ("version", "minor"),
    [
        ("2.14.0", "2.14"),
        ("2.14.1+cpu", "2.14"),
        ("2.16.0+cu132", "2.16"),
        ("2.17.0.dev20261201+cpu", None),
        ("2.15.0a0+git1234567", None),
        ("2.15.0+rocm7.2", None),
    ],
)
def test_a_release_layer_serves_the_official_builds_of_its_version(version, minor):
    assert release_name(version) == (minor and f"libsymsum-torch{minor}.so")


def test_a_release_layer_needs_no_compiler_and_no_cache_unless_it_does_not_load(
    start, site, compiler
):
    shipped = site / "symsum/_native" / release_name(torch.__version__)
    try:
        shutil.copy(LAYER, shipped)
        assert not builds(start, CXX="none", SYMSUM_CACHE_DIR="/dev/null/cache")
        shipped.write_bytes(b"")
        assert "since its own does not load" in start("-c", USE, CXX="none").communicate()[1]
        assert builds(start, CXX=compiler("cxx"))
    finally:
        shipped.unlink()


def test_a_file_system_with_no_locks(start, compiler):
    refuse = """
import errno, fcntl
def flock(*_): raise OSError(errno.ENOLCK, "No locks available")
fcntl.flock = flock
"""
    output, error = start("-c", refuse + USE, CXX=compiler("cxx")).communicate()
    assert output.endswith("[[-2.0, 0.0]]\n"), error


def test_the_headers_are_where_torch_says(start, tmp_path):
    """conda-forge's build keeps them outside torch's folder, and patches this function."""
    move = "import torch.utils.cpp_extension as e; e.include_paths = lambda: ['/elsewhere']; "
    error = start("-c", move + USE, CXX="false").communicate()[1]
    assert "-isystem/elsewhere" in error


def test_a_layer_that_needs_a_newer_libstdcxx(start, compiler, tmp_path):
    (tmp_path / "versions").write_text("GLIBCXX_9.9 { global: future; };")
    for source, flags in [
        ("void future(){}", "-o stub.so -Wl,-soname,libstdc++.so.6,--version-script,versions"),
        ("void future(); void f(){future();}", "-o future.so -x none stub.so"),
    ]:
        command = f"cc -shared -fPIC -x c - {flags}".split()
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)

    error = start("-c", USE, CXX=compiler("cxx", tmp_path / "future.so")).communicate()[1]
    assert "GLIBCXX_9.9" in error
    assert "older compiler" in error
    assert "Delete" not in error
    # The advice works, and so does a cache shared with a newer system.
    assert builds(start, CXX=compiler("cxx"))


@pytest.mark.parametrize(
    ("environment", "cause", "cure"),
    [
        ({"CXX": "no-such-compiler"}, "'no-such-compiler' was not found", "Install g++"),
        ({"CXX": "false"}, "could not compile", "C++20 compiler"),
        ({"SYMSUM_CACHE_DIR": "/dev/null/cache"}, "cannot write to its cache", "SYMSUM_CACHE_DIR"),
    ],
)
def test_a_layer_that_cannot_be_built_names_the_cause_and_the_cure(start, environment, cause, cure):
    error = start("-c", USE, **environment).communicate()[1]
    assert "ImportError" in error
    assert cause in error
    assert cure in error


def test_import_brings_in_nothing_slow_and_works_after_the_compiler(python):
    script = """
import sys, torch
before = set(sys.modules)
import symsum
slow = ("triton", "sympy", "torch._dynamo", "torch._inductor", "torch.distributed.tensor")
print([name for name in slow if name in set(sys.modules) - before])
"""
    assert python("-c", script) == "[]\n"
    late = """
import torch
x = torch.tensor([[1.0, -3.0]])
torch.compile(torch.sin)(x)
import symsum
print(torch.compile(lambda x: symsum.sum(symsum.symsum(x)), fullgraph=True)(x).item())
"""
    assert python("-c", late, CI="true") == "-2.0\n"


def test_a_second_copy_of_the_layer_or_the_package_does_no_harm(python, tmp_path):
    shutil.copy(NATIVE / KERNELS, tmp_path)
    script = f"""
import sys, torch
torch.ops.load_library("{shutil.copy(LAYER, tmp_path / "first.so")}")
import symsum
torch.ops.load_library("{LAYER}")
for name in [name for name in sys.modules if name.startswith("symsum")]:
    del sys.modules[name]
import symsum
print(symsum._ops.LAYER.name, torch.vmap(symsum.symsum)(torch.tensor([[[1.0, -3.0]]])).tolist())
"""
    assert python("-W", "error", "-c", script) == "first.so [[[-2.0, 0.0]]]\n"


@pytest.mark.parametrize(
    ("module", "moved", "lost"),
    [
        ("torch._inductor.lowering", "make_fallback", "torch.compile will not fuse"),
        ("torch.distributed.tensor", "Replicate", "will not take a DTensor"),
    ],
)
def test_a_private_name_that_torch_moves_costs_a_warning(python, module, moved, lost):
    script = f"""
import warnings, wrapt
wrapt.register_post_import_hook(lambda module: delattr(module, "{moved}"), "{module}")
import symsum
with warnings.catch_warnings(record=True) as caught:
    import {module}
print(*(each.message for each in caught))
"""
    assert lost in python("-c", script)
