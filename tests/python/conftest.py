import os
import subprocess
import sys

import pytest
import torch

# Inductor's graph cache serves code written for another processor's vector width. The variable
# reaches the interpreters that tests start, too.
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = "0"


def pytest_addoption(parser):
    parser.addoption("--huge", action="store_true", help="run the cases past 2^31 elements")


@pytest.fixture
def huge(request):
    if not request.config.getoption("--huge"):
        pytest.skip("needs about 12 GiB of memory: pass --huge")


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter outside the checkout, and returns what it printed."""

    def run(*arguments, **environment):
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run
