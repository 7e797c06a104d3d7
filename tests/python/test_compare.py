"""`python -m symsum compare`."""

import re
import subprocess
import sys

import pytest
import torch

import symsum
from symsum import _compare
from symsum.switch import control

SCRIPT = """
import atexit, os, pickle, sys, torch, neighbour
print(__name__, __file__, __package__, __spec__, sys.argv, neighbour.NAME)
class Own: pass
atexit.register(lambda: print(pickle.dumps(Own)))
torch.manual_seed(0)
x = torch.rand(3000, 4, 20, 2)
print(x.sum((0, 2)).tolist(), len(x.nonzero()), x[0, 0].sum().item())
sys.stdout.flush()
if os.fork() == 0:
    x[0].sum()
    sys.exit()
os.wait()
sys.exit(3)
"""


def start(folder, *arguments):
    command = [sys.executable, "-W", "error::UserWarning", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_the_script_runs_as_it_would_and_then_comes_the_table(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/script.py").write_text(SCRIPT)
    (tmp_path / "src/neighbour.py").write_text("NAME = 'found'")
    arguments = ["src/script.py", "--", "--skip", "-h", "a b"]
    plain = start(tmp_path, *arguments)
    compared = start(tmp_path, "-m", "symsum", "compare", "--skip", "nonzero", *arguments)
    assert (compared.returncode, compared.stdout) == (3, plain.stdout)
    number = r" +\d[\d.]*"
    assert re.search(rf"sum +1 +1 small{number * 3} +1 symsum", compared.stderr)
    assert re.search(r"nonzero +0 +1 skipped", compared.stderr)
    assert len(re.findall(r"The switch would \w+ .* s: [\d.]+%", compared.stderr)) == 1


def test_a_script_that_fails_has_its_own_traceback(tmp_path):
    (tmp_path / "script.py").write_text("raise KeyError(7)")
    result = start(tmp_path, "-m", "symsum", "compare", "script.py")
    assert result.returncode == 1
    assert re.findall(r'File "(.*)"', result.stderr) == [str(tmp_path / "script.py")]
    assert re.search(r"KeyError: 7\nThe script made no call", result.stderr)


@pytest.fixture
def comparing():
    with symsum.accelerate(False, min_elements=0):
        control("_compare", True)
        yield
        control("_compare", False)
    _compare.take_records()


def test_the_record_has_the_difference_and_who_is_nearer(comparing):
    x = torch.ones(4096, 2, 2, 2)
    x[0] = 2**25
    theirs = x.requires_grad_().mean((0, 2))
    record = _compare.take_records().pop("mean")
    assert record.difference == (symsum.mean(x, (0, 2)) - theirs).abs().max() > 0
    assert (record.taken, record.ours_nearer, record.torch_nearer) == (1, 1, 0)
    assert 0 < record.our_seconds < record.added_seconds


def test_out_is_written_once_and_warns_once(comparing):
    x, out = torch.tensor([[1.0, torch.nan], [2.0, 3.0]]), torch.zeros(5)
    with pytest.warns(UserWarning, match="resized") as caught:
        torch.sum(x, 1, out=out)
    torch.where(x > 1, x + 1, x, out=x)
    with pytest.raises(IndexError):
        x.sum(5)
    records = _compare.take_records()
    assert (len(caught), out[1], x[1].tolist()) == (1, 5, [3, 4])
    assert (records["sum"].taken, records["sum"].difference) == (1, 0)
    assert records["sum"].declined == {"bad arguments, or no memory": 1}
    assert records["where"].declined == {"output has gaps or shares memory": 1}


def test_what_works_in_place_is_done_once(comparing):
    x, layer = torch.zeros(4, 3), torch.nn.BatchNorm1d(3, momentum=0.5)
    x.index_put_((torch.ones(4, 3, dtype=torch.bool),), torch.ones(12), accumulate=True)
    layer(x)
    records = _compare.take_records()
    assert (records["index_put"].taken, records["batch_norm"].taken) == (1, 1)
    assert (x.unique().tolist(), layer.running_mean.tolist()) == ([1], [0.5] * 3)


def test_the_share_leaves_out_what_comparing_added():
    record = _compare.Record({}, 1, torch_seconds=3, our_seconds=1, added_seconds=2)
    assert _compare.verdict({"sum": record}, 10).endswith(
        "save 2.000 s of the run's 8.000 s: 25.0%."
    )
