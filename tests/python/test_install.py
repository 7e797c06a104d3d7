"""A wheel built from the sdist, and its first import beside a torch that it never saw."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]
USE = "import symsum as s, torch; print(s.__file__, s.symsum(torch.tensor([[1., -3.]])).tolist())"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the wheel in it, built as pip would: from the sdist, with no torch in sight."""
    work = tmp_path_factory.mktemp("install")
    uv = shutil.which("uv", path=sysconfig.get_path("scripts"))
    reuse = {"CARGO_TARGET_DIR": str(ROOT / "target/sdist")}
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

    layer.write_bytes(b"damaged")
    assert f"could not load {layer}" in start("-c", USE).communicate()[1]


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
