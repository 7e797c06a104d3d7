"""`symsum.compare` and `python -m symsum compare`."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest
import torch

import symsum
from symsum._compare import script, step
from symsum._compare.calls import Calls, Record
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
    assert re.search(rf"sum +1 +2 small{number * 3} +1 symsum", compared.stderr)
    taken, rest = compared.stderr.split("slowest left to torch")
    assert "nonzero" not in taken
    assert re.search(r"nonzero +[\d.]+ +[\d.]+% +1 skipped", rest)
    assert len(re.findall(r"\d% ", rest)) == 5
    assert len(re.findall(r"would \w+ .* s in torch's ops: [\d.]+%", rest)) == 1
    assert re.search(r"took [1-9][\d,]* page faults", rest)


def test_a_script_that_fails_has_its_own_traceback(tmp_path):
    (tmp_path / "script.py").write_text("raise KeyError(7)")
    result = start(tmp_path, "-m", "symsum", "compare", "script.py")
    assert result.returncode == 1
    assert re.findall(r'File "(.*)"', result.stderr) == [str(tmp_path / "script.py")]
    assert re.search(r"KeyError: 7\nThe script ran none", result.stderr)


def test_a_module_runs_as_it_would(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").write_text("NAME = 'found'")
    (tmp_path / "package/__main__.py").write_text(
        "import sys, torch; from . import NAME; torch.rand(10**6).nonzero()\n"
        "print(__name__, __file__, __spec__.name, sys.argv, sys.path[0], NAME); sys.exit(3)"
    )
    arguments = ["-m", "package", "--exact", "-m", "app:main"]
    plain = start(tmp_path, *arguments)
    compared = start(tmp_path, "-m", "symsum", "compare", *arguments)
    assert (compared.returncode, compared.stdout) == (3, plain.stdout)
    assert re.search(r"nonzero +1 +0", compared.stderr)
    missing = start(tmp_path, "-m", "symsum", "compare", "-m", "absent")
    assert (missing.returncode, "No module named absent" in missing.stderr) == (1, True)


SERVER = """
import ctypes, multiprocessing, signal, sys, time, torch
from pathlib import Path

x = torch.ones(10**6)

def request():
    x.nonzero()

def get_stuck():
    x.nonzero()
    # It waits in C, where no handler in Python can run.
    lock = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(lock)

def records():
    return [file for file in Path().glob("symsum-compare-*/*") if not file.suffix]

def pass_on(*_):
    signal.signal(signal.SIGTERM, before)
    signal.raise_signal(signal.SIGTERM)

if __name__ == "__main__":
    request()
    for method in sys.argv[2:]:
        context = multiprocessing.get_context(method)
        ends, stuck = context.Process(target=request), context.Process(target=get_stuck)
        ends.start(), stuck.start()
        while len(records()) < 2 * (1 + sys.argv[2:].index(method)):
            time.sleep(0.05)
        time.sleep(0.5)
        ends.join(), stuck.terminate(), stuck.join()
    if sys.argv[1] == "handles":
        before = signal.signal(signal.SIGTERM, pass_on)
    print("ready", flush=True)
    time.sleep(300)
"""


@pytest.mark.parametrize(
    "arguments", [["handles"], ["leaves"], ["leaves", "fork", "spawn", "forkserver"]], ids=str
)
def test_a_server_that_is_terminated_reports_with_its_workers(arguments, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    command = [sys.executable, "-m", "symsum", "compare", "server.py", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) as server:
        assert server.stdout.readline() == "ready\n"
        server.terminate()
        report = server.communicate(timeout=60)[1]
    workers = 2 * len(arguments[1:])
    assert server.returncode == -signal.SIGTERM
    assert re.findall(r"nonzero +(\d+) +0", report) == [str(1 + workers)]
    assert (f"include {workers} workers" in report) == bool(workers)
    assert not list(tmp_path.glob("symsum-compare-*"))


def test_both_forms_warn_when_threads_share_a_core(tmp_path):
    (tmp_path / "script.py").write_text("""
import os, sys, torch, symsum
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
torch.set_num_threads(8)
x = torch.rand(10**6, 3)
step = lambda: [x.sum(1).sin() for _ in range(20)]
print(symsum.compare(step, rounds=2) if sys.argv[1:] else len(step()))
""")
    assert "not to be trusted" in start(tmp_path, "-m", "symsum", "compare", "script.py").stderr
    assert "not to be trusted" in start(tmp_path, "script.py", "step").stdout


def test_a_few_lost_cores_give_no_warning():
    assert "Warning" not in script.verdict(Calls(8, 0, {}, {}, preemptions=500))
    assert "Warning" not in script.verdict(Calls(0.001, 0, {}, {}, preemptions=3))
    assert "125 times a second" in script.verdict(Calls(8, 0, {}, {}, preemptions=1000))


@pytest.fixture
def comparing():
    with symsum.accelerate(False, min_elements=0):
        control("_compare", True)
        yield
        control("_compare", False)
    Calls.take()


def test_the_record_has_the_difference_and_who_is_nearer(comparing):
    x = torch.ones(4096, 2, 2, 2)
    x[0] = 2**25
    theirs = x.requires_grad_().mean((0, 2))
    record = Calls.take().covered.pop("mean")
    assert record.difference == (symsum.mean(x, (0, 2)) - theirs).abs().max() > 0
    assert (record.taken, record.ours_nearer, record.torch_nearer) == (1, 1, 0)
    assert record.our_seconds > 0


def test_out_is_written_once_and_warns_once(comparing):
    x, out = torch.tensor([[1.0, torch.nan], [2.0, 3.0]]), torch.zeros(5)
    with pytest.warns(UserWarning, match="resized") as caught:
        torch.sum(x, 1, out=out)
    torch.where(x > 1, x + 1, x, out=x)
    with pytest.raises(IndexError):
        x.sum(5)
    records = Calls.take().covered
    assert (len(caught), out[1], x[1].tolist()) == (1, 5, [3, 4])
    assert (records["sum"].taken, records["sum"].difference) == (1, 0)
    assert records["sum"].declined == {"bad arguments, or no memory": 1}
    assert records["where"].declined == {"output has gaps or shares memory": 1}


def test_what_works_in_place_is_done_once(comparing):
    x, layer = torch.zeros(4, 3), torch.nn.BatchNorm1d(3, momentum=0.5)
    x.index_put_((torch.ones(4, 3, dtype=torch.bool),), torch.ones(12), accumulate=True)
    layer(x)
    records = Calls.take().covered
    assert (records["index_put"].taken, records["batch_norm"].taken) == (1, 1)
    assert (x.unique().tolist(), layer.running_mean.tolist()) == ([1], [0.5] * 3)


def test_a_decline_for_a_dtype_names_it(comparing):
    torch.ones(9, dtype=torch.complex64).sum(0)
    assert Calls.take().covered["sum"].declined == {"dtype complex64": 1}


def test_the_share_is_of_the_time_in_torchs_ops(comparing):
    x = torch.rand(10**6, 3)
    Calls.take()
    time.sleep(0.2)
    start = time.perf_counter()
    x.sum(1), x.sin()
    elapsed, calls = time.perf_counter() - start, Calls.take()
    record = calls.covered["sum"]
    assert record.torch_seconds + calls.uncovered["sin"].seconds <= calls.seconds
    assert calls.seconds <= elapsed - record.our_seconds

    calls = Calls(8, 1234, {"sum": Record({}, 1, torch_seconds=3, our_seconds=1)}, {})
    assert "save 2.000 s of the 8.000 s in torch's ops: 25.0%" in script.verdict(calls)


def test_a_step_is_timed_in_warm_turns_and_its_results_are_compared(monkeypatch):
    monkeypatch.setattr(step, "TURN", 1e-9)
    x, states = torch.rand(3 * 10**6, 3), []

    def noisy():
        states.append(int(symsum.is_accelerated()))
        return {"sums": (x + torch.rand(3)).sum(1).sin(), "other": ["text", 3, None]}

    with symsum.accelerate(False, min_elements=7):
        report = symsum.compare(noisy, rounds=2)
        assert control("_acceleration")[::2] == (False, 7)
    assert states == [0, 1, 0, 1, 1, 0, 0, 0, 0, 1, 1, 1]
    assert (report.agree, report.repeatable) == (True, True)
    assert report.spread[0] <= report.speed_up <= report.spread[1]
    assert report.calls.covered["sum"].taken == 1
    assert "sin" in report.calls.uncovered
    assert re.search(rf"(?s)not covered.*page faults.*{report.speed_up:.2f}×.*agree", str(report))


@pytest.mark.parametrize("result", [torch.tensor, float, lambda on: torch.ones(1 + on).numpy()])
def test_a_step_whose_results_differ_says_so(result, monkeypatch):
    monkeypatch.setattr(step, "TURN", 1e-9)
    report = symsum.compare(lambda: result(symsum.is_accelerated()), rounds=1)
    assert not report.agree
    assert "DIFFER" in str(report)


def test_a_difference_that_no_call_is_to_blame_for_is_explained():
    def report(**record):
        calls = Calls(1, 0, {"sum": Record({}, taken=1, ours_nearer=1, **record)}, {})
        return str(step.Comparison([step.Turn(1, 0)], [step.Turn(1, 0)], False, True, calls))

    assert "Each call taken" in report()
    assert "Each call taken" not in report(disagreeing=1)


def test_a_training_step_is_judged_by_its_calls(monkeypatch):
    monkeypatch.setattr(step, "TURN", 1e-9)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
    optimiser, x = torch.optim.SGD(model.parameters(), 0.1), torch.randn(8, 3, 40, 40)

    def train():
        optimiser.zero_grad()
        (loss := (model(x) - 1).square().mean()).backward()
        optimiser.step()
        return loss.item()

    report = symsum.compare(train, rounds=1, min_elements=0)
    assert (report.agree, report.repeatable) == (True, False)
    assert report.calls.covered["batch_norm"].taken == 2


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"step": 3}, "must be callable"),
        ({"step": pytest.fail, "rounds": 0}, "positive integer"),
        ({"step": pytest.fail, "skip": "sin"}, "'sin' is not"),
        ({"step": lambda: 1 / 0}, "division"),
    ],
)
def test_an_error_leaves_the_switch_as_it_was(arguments, error):
    with pytest.raises((TypeError, ValueError, ZeroDivisionError), match=error):
        symsum.compare(**arguments)
    assert not symsum.is_accelerated()
