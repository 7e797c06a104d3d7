"""`python -m symsum bench jobs` and `models`, on tiny jobs. Most real ones are too slow to test."""

import csv
import inspect
import json
import sys
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from matplotlib import colors, image

import symsum
from symsum.__main__ import main
from symsum.bench import CONTENDERS, command, peers
from symsum.bench.jobs import agreement, catalog, contenders, families, process, report, runner
from symsum.bench.jobs.families._yolo import CLASSES, Detector

TINY_JOBS = """
import itertools, mmap, os, sys, torch

def steady():
    x, steps = torch.rand(100), itertools.count(1)
    def step():
        # Fresh memory, which has to be faulted in.
        mmap.mmap(-1, 500 * mmap.PAGESIZE).write(bytes(500 * mmap.PAGESIZE))
        return [x * next(steps)]
    return step

def fickle():
    if "THP_MEM_ALLOC_ENABLE" in os.environ:
        raise MemoryError("no huge pages")
    return lambda: [torch.tensor("symsum" in sys.modules)]

class Scorer(torch.nn.Linear):
    def forward(self, x, *, mask):
        return {"scores": super().forward(x) * mask}

def served(deploy):
    model = Scorer(4, 3)
    deploy(model, dynamic=True)
    requests = [(torch.randn(length, 4), torch.rand(length, 1)) for length in (5, 2, 9)]
    def scores(output):
        return output["scores"] if isinstance(output, dict) else output.scores
    return torch.inference_mode()(lambda: [scores(model(x, mask=mask)) for x, mask in requests])

def trained(deploy):
    model = torch.nn.Linear(4, 3)
    deploy(model)
    return lambda: [model(torch.ones(4))]

def quantised(deploy):
    model, x = torch.nn.Sequential(torch.nn.Linear(64, 64)), torch.randn(8, 64)
    deploy(model)
    return lambda: [model(x)]

def unexportable(deploy):
    model = torch.nn.Identity()
    deploy(model)
    return lambda: [torch.tensor(len(model("text")))]
"""


@pytest.fixture(autouse=True)
def _nothing_missing(monkeypatch):
    monkeypatch.setattr(peers, "missing", set())


@pytest.fixture
def tiny(tmp_path):
    file = tmp_path / "tiny.py"
    file.write_text(TINY_JOBS)
    return lambda name, *libraries, **more: catalog.Job(file, name, libraries, **more)


@pytest.fixture
def scripts(monkeypatch):
    """Runs the jobs' script in this process, to save starting others. Lists each run's purpose."""
    runs, threads = [], torch.get_num_threads()

    def run_script(job, count, environment, *flags):
        runs.append((job.name, flags[-1].partition("=")[0]))
        sys.argv[1:] = [str(job.file), job.name, f"--threads={count}", *flags]
        try:
            with symsum.accelerate("SYMSUM_ACCELERATE" in environment):
                process.main()
        except AttributeError as error:
            raise runner._Crash(str(error)) from None

    monkeypatch.setattr(sys, "argv", ["symsum"])
    monkeypatch.syspath_prepend(Path(process.__file__).parent)
    monkeypatch.setattr(runner, "_run_script", run_script)
    yield runs
    torch.set_num_threads(threads)


def test_a_run_outlives_a_crash_and_a_disagreement(tiny, tmp_path, monkeypatch, capsys):
    jobs = [tiny("steady"), tiny("fickle"), tiny("unchosen"), tiny("steady", "no_such_library")]
    monkeypatch.setattr(catalog, "JOBS", jobs)
    monkeypatch.chdir(tmp_path)
    flags = "--only steady --only fickle --rounds 1 --threads 1 --contenders thp"
    files = "--json out.json --csv out.csv --plot out.png"
    monkeypatch.setattr(sys, "argv", f"symsum bench jobs {flags} {files}".split())
    ballast = torch.ones(2**28)
    main()

    saved = json.loads((tmp_path / "out.json").read_text())
    steady, fickle = (result["timings"] for result in saved["results"])
    assert list(steady) == ["torch", "symsum", "thp"]
    for timing in steady.values():
        assert timing["agreement"] == "same"
        assert timing["page_faults_per_step"] >= 500
        # The parent's memory does not count.
        assert 2**25 < timing["peak_bytes"] < ballast.nbytes
    assert [timing["agreement"] for timing in fickle.values()] == ["same", "different"]
    error = "exit status 1: MemoryError: no huge pages"
    assert saved["failures"] == [
        {"label": "fickle", "threads": 1, "contender": "thp", "error": error}
    ]

    output = capsys.readouterr().out
    for words in ("differ: symsum", error, "mean of 2 jobs", "not installed: no_such_library"):
        assert words in output
    with open("out.csv") as file:
        peaks = [int(row["peak_bytes"]) for row in csv.DictReader(file)]
    assert peaks == [timing["peak_bytes"] for timing in (*steady.values(), *fickle.values())]
    assert (abs(image.imread("out.png")[..., :3] - colors.to_rgb("C0")).max(-1) < 0.01).any()


def test_onnxruntime_runs_the_models_that_export(tiny, scripts, tmp_path, monkeypatch, capsys):
    jobs = [tiny("served", exports=True), tiny("trained"), tiny("unexportable", exports=True)]
    monkeypatch.setattr(catalog, "MODELS", jobs)
    sys.argv[1:] = ["bench", "models", "--threads", "1", "--json", str(tmp_path / "out.json")]
    main()

    saved = json.loads((tmp_path / "out.json").read_text())
    assert {result["suite"] for result in saved["results"]} == {"models"}
    served, *others = (result["timings"] for result in saved["results"])
    assert [list(timings) for timings in others] == [["torch", "symsum"]] * 2
    # Two of its three requests have other lengths than the one that was exported.
    assert served["onnxruntime"]["agreement"] in ("same", "close")
    assert [scripts.count(("served", flag)) for flag in ("--export", "--onnx")] == [1, 2]
    (failure,) = saved["failures"]
    assert (failure["label"], failure["contender"]) == ("unexportable", "onnxruntime")
    assert failure["error"].startswith("the export failed")
    assert "onnxruntime runs only the jobs that export" in " ".join(capsys.readouterr().out.split())


def test_compile_takes_a_models_network_and_any_other_jobs_step(tiny, scripts, monkeypatch):
    compiled = []

    def note(function, dynamic, options):
        compiled.append((function.__qualname__, dynamic))
        return function

    monkeypatch.setattr(torch, "compile", note)
    monkeypatch.setenv(process.COMPILE, "1")
    for name in ("served", "trained", "steady"):
        runner._run_script(tiny(name), 1, {}, "--steps=1")
    assert compiled == [
        ("Scorer.forward", True),
        ("Linear.forward", None),
        ("steady.<locals>.step", None),
    ]


def test_the_detector_finds_the_same_with_its_batch_norms_folded():
    model, picture = Detector(), torch.rand(1, 3, 64, 96)
    torch.optim.swa_utils.update_bn([torch.rand(4, 3, 64, 96)], model)
    folded = deepcopy(model)
    folded.fold_batch_norms()
    assert not any(isinstance(each, torch.nn.BatchNorm2d) for each in folded.modules())
    with torch.no_grad():
        cells = folded(picture)
        torch.testing.assert_close(cells, model.eval()(picture), atol=0.1, rtol=1e-3)
    assert cells.shape == (1, 8 * 12 + 4 * 6 + 2 * 3, 4 + CLASSES)
    assert (cells[..., :2] < cells[..., 2:4]).all()


def test_a_switch_that_stays_off_is_a_failure_and_ends_the_job(tiny):
    environments = {name: contenders.environments([])[name] for name in ("torch", "symsum")}
    environments["symsum"]["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    results, (failure,) = runner.run([tiny("steady")], [1], environments, rounds=2)
    assert (results, failure.contender) == ([], "symsum")
    assert "did not turn the switch on" in failure.error


def result(label, **seconds):
    timings = {
        name: runner.JobTiming(*[time] * 4, 0, 2**30 // time, "same")
        for name, time in seconds.items()
    }
    return runner.JobResult("jobs", "family", label, 1, 2, timings, 0)


def test_each_contenders_speed_up_over_torch(capsys):
    results = [
        result("a", torch=12, symsum=6, onnxruntime=4, compile=3),
        result("b", torch=8, symsum=1, compile=8),
    ]
    report.show(command.Console(width=200), results, [])
    output = " ".join(capsys.readouterr().out.replace("─", "").split())
    assert (
        "job symsum onnxruntime compile "
        "a 2.00× 3.00× 4.00× "
        "b 8.00× not run 1.00× "
        "geometric mean 4.00× 3.00× 2.00× "
        "jobs in the mean 2 1 2"
    ) in output
    assert "over onnxruntime: 0.67× (0.67 to 0.67), the geometric mean of 1 job." in output


def test_the_means_and_the_better_peer(capsys):
    results = [result("a", torch=8, symsum=1, thp=4, tcmalloc=2), result("b", torch=1, symsum=2)]
    report.show(command.Console(width=200), results, [])
    output = capsys.readouterr().out
    assert "2.00× tcmalloc" in output
    assert output.splitlines()[-3:] == [
        "Speed-up over torch: 2.00× (0.50 to 8.00), the geometric mean of 2 jobs.",
        "Speed-up over the better peer: 2.00× (2.00 to 2.00), the geometric mean of 1 job.",
        "Peak memory over torch's: 2.00× (0.50 to 8.00), the geometric mean of 2 jobs.",
    ]


def test_int8_runs_only_the_jobs_that_suit_it_and_is_no_peer(tiny, capsys):
    jobs = [tiny("quantised", quantises=True), tiny("trained")]
    results, failures = runner.run(jobs, [1], contenders.environments(["int8"]), 1, "models")
    assert (failures, list(results[1].timings)) == ([], ["torch", "symsum"])
    assert results[0].timings["int8"].agreement == "different"
    report.show(command.Console(width=200), results, [])
    assert "over the better peer" not in capsys.readouterr().out


def test_a_job_can_be_left_out_of_the_means(capsys):
    results = [result("a", torch=4, symsum=2, thp=4), result("b", torch=20, symsum=1, thp=5)]
    results[1].in_means = False
    report.show(command.Console(width=200), results, [])
    output = " ".join(capsys.readouterr().out.split())
    assert "b 20.00× 4.00× geometric mean 2.00× 1.00× jobs in the mean 1 1" in output
    assert "over torch: 2.00× (2.00 to 2.00), the geometric mean of 1 job." in output
    assert "b is left out of the means." in output

    report.show(command.Console(width=200), results[1:], [])
    assert "the geometric mean of" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("installed", "asked", "chosen", "missing"),
    [
        ("tcmalloc_minimal jemalloc", None, ["thp", "tcmalloc"], set()),
        ("jemalloc", None, ["thp", "jemalloc"], set()),
        ("", None, ["thp"], {"tcmalloc", "jemalloc"}),
        (
            "jemalloc",
            CONTENDERS,
            ["thp", "jemalloc", "exact", "compile", "onnxruntime", "int8"],
            {"tcmalloc"},
        ),
        ("jemalloc", ["torch"], [], set()),
    ],
)
def test_the_choice_of_peers(installed, asked, chosen, missing, monkeypatch):
    monkeypatch.setattr(contenders, "find_library", {n: n for n in installed.split()}.get)
    assert list(contenders.environments(asked)) == ["torch", "symsum", *chosen]
    assert peers.missing == missing


def test_no_contender_inherits_an_allocator_or_the_switch(monkeypatch):
    inherited = ["LD_PRELOAD", "MALLOC_TOP_PAD_", "SYMSUM_ACCELERATE", "THP_MEM_ALLOC_ENABLE"]
    for name in inherited:
        monkeypatch.setenv(name, "inherited")
    monkeypatch.setattr(contenders, "find_library", "lib{}.so".format)
    assert {
        name: {key: environment[key] for key in inherited if key in environment}
        for name, environment in contenders.environments(None).items()
    } == {
        "torch": {},
        "symsum": {"SYMSUM_ACCELERATE": "1"},
        "thp": {"THP_MEM_ALLOC_ENABLE": "1"},
        "tcmalloc": {"LD_PRELOAD": "libtcmalloc_minimal.so"},
    }


def test_rounding_and_near_ties_are_close_and_the_rest_differs():
    floats, labels = torch.rand(200), torch.arange(200)
    for found, grade in [
        ([floats, labels], "same"),
        ([floats + 1e-5, labels], "close"),
        ([floats, labels.clamp(min=2)], "close"),
        ([floats + 1e-2, labels], "different"),
        ([floats * torch.nan, labels], "different"),
        ([floats, labels.clamp(min=3)], "different"),
        ([floats, labels[1:]], "different"),
        ([floats], "different"),
    ]:
        assert agreement.grade(found, [floats, labels]) == grade


def test_every_job_is_in_the_catalog():
    written = [
        name
        for _, family in inspect.getmembers(families, inspect.ismodule)
        for name, function in inspect.getmembers(family, inspect.isfunction)
        if not name.startswith("_") and function.__module__ == family.__name__
        if not Path(family.__file__).name.startswith("_")
    ]
    assert sorted(written) == sorted(job.name for job in catalog.JOBS + catalog.MODELS)
