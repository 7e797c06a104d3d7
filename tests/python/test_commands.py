"""`python -m symsum bench` and `info`. No test here depends on how long anything takes."""

import csv
import importlib.util
import itertools
import json
import sys

import pytest
import torch

from symsum.__main__ import main
from symsum.bench import SUITES, command, harness, layouts, machine, peers, tables


@pytest.fixture
def bench(monkeypatch, capsys):
    monkeypatch.setattr(command, "QUICK", 0)
    monkeypatch.setattr(command, "steady_allocator", lambda: None)
    monkeypatch.setattr(peers, "missing", set())

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["symsum", "bench", *map(str, arguments)])
        main()
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("suite", SUITES)
def test_each_suite_agrees_with_its_peers_and_saves_its_results(bench, suite, tmp_path):
    files = {
        kind: tmp_path / f"out.{end}"
        for kind, end in [("json", "json"), ("csv", "csv"), ("plot", "png")]
    }
    output = bench(
        suite, "--quick", "--threads", 2, *(f"--{kind}={path}" for kind, path in files.items())
    )
    assert "speed-up" in output

    saved = json.loads(files["json"].read_text())
    assert saved["format_version"] == 1
    assert saved["machine"]["versions"]["torch"] in torch.__version__
    for result in saved["results"]:
        assert (result["suite"], result["threads"]) == (suite, 2)
        assert {"symsum", "floor"} < set(result["timings"])
        assert all(0 < t["q1"] <= t["median"] <= t["q3"] for t in result["timings"].values())
    with files["csv"].open() as file:
        flags = [row["noisy"] for row in csv.DictReader(file)]
    assert flags == [str(r["noisy"]) for r in saved["results"] for _ in r["timings"]]
    assert files["plot"].read_bytes().startswith(b"\x89PNG")


def test_a_missing_peer_is_named_and_skipped(bench, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "onnxruntime" else find(name, *rest),
    )
    output = bench("sum", "--quick", "--threads", 1, "--only", "short rows")
    assert "not installed: onnxruntime" in output
    assert output.count("onnxruntime") == 1


@pytest.mark.parametrize(
    "arguments",
    [
        ["--threads", 0],
        ["--json", "no/such/folder.json"],
        ["--plot", "out.pgf"],
        ["--threads", 1, "sum"],
        ["sum", "--device", "cuda"],
        ["sum", "--only", "?"],
    ],
)
def test_bad_flags_stop_before_any_timing(bench, arguments):
    with pytest.raises(SystemExit) as stop:
        bench(*arguments)
    assert stop.value.code


def test_a_peer_that_disagrees_is_an_error():
    contest = harness.Contest(lambda: torch.ones(3), {"liar": lambda: torch.zeros(3)})
    with pytest.raises(harness.Disagreement, match="liar"):
        harness.measure(contest, 0)


def test_no_contender_always_follows_the_same_one(monkeypatch):
    monkeypatch.setattr(harness, "BATCH", 0)
    calls = []
    runs = {name: (lambda name=name: calls.append(name) or torch.ones(1)) for name in "abcd"}
    harness.measure(harness.Contest(runs.pop("a"), yardsticks=runs), 0)
    # Five rounds of four turns, each an untimed call and a timed one.
    untimed, timed = calls[-40::2], calls[-39::2]
    assert untimed == timed
    for name in "abcd":
        assert len({before for before, own in itertools.pairwise(timed) if own == name}) > 1


def test_losses_and_noise_are_spelt_out(capsys):
    timings = {"symsum": harness.Timing(2, 1, 3, 9), "torch": harness.Timing(1, 1, 1, 1)}
    tables.show(
        command.Console(width=200), [harness.Result("sum", "series", "case", 1, 1, timings, 0)]
    )
    output = capsys.readouterr().out
    assert "2.00× slower" in output
    assert "Noisy run: in 1 of 1" in output


def test_a_narrow_terminal_breaks_no_word(capsys):
    timings = {"symsum": harness.Timing(2e-2, 1e-2, 3e-2, 0.5)}
    timings |= dict.fromkeys(
        ["torch", "numpy", "onnxruntime", "floor"], harness.Timing(1e-2, 1e-2, 1e-2, 1)
    )
    result = harness.Result(
        "sum", "series", "channels-last (64, 64, 28, 28) over (0, 2, 3)", 1, 1, timings, 0
    )
    tables.show(command.Console(width=80), [result, result])
    words = capsys.readouterr().out.split()
    assert {"onnxruntime", "speed-up", "geometric", "channels-last", "slower", "500000"} <= set(
        words
    )


def test_steady_times_are_still_noisy_if_the_cores_were_taken():
    timings = {"symsum": harness.Timing(1, 1, 1, 1)}
    assert not harness.Result("sum", "series", "case", 1, 2, timings, 30).noisy
    assert harness.Result("sum", "series", "case", 1, 2, timings, 200).noisy


@pytest.mark.parametrize("suite", SUITES)
def test_the_awkward_layouts_agree_with_their_peers(suite):
    for case in layouts.cases(suite):
        torch.manual_seed(0)
        contest = case.prepare()
        (peer,) = contest.peers.values()
        harness.check(case.label, peer(), contest.ours(), contest.tolerance)


def test_info_reports_a_capped_level_and_disabled_huge_pages(python):
    output = " ".join(
        python("-m", "symsum", "info", SYMSUM_SIMD="baseline", SYMSUM_HUGEPAGES="0").split()
    )
    assert "SYMSUM_SIMD caps the kernels" in output
    assert "huge pages are off" in output


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        (
            "5:memory:/a\n4:cpu,cpuacct:/a/b",
            {
                "cpu,cpuacct/a/cpu.cfs_quota_us": "200000",
                "cpu,cpuacct/a/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/a/b/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/a/b/cpu.cfs_period_us": "100000",
            },
            2,
        ),
    ],
)
def test_the_tightest_quota_above_the_process_counts(groups, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(8))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.usable_cores(tmp_path) == cores


def test_each_fault_of_a_machine_has_its_warning():
    healthy = machine.describe() | {
        "simd": "avx2",
        "torch_threads": 4,
        "cores": 8,
        "usable_cores": 4,
        "load": 0.1,
        "huge_pages": "madvise",
        "read_gb_per_second": {"one_thread": 20},
        "environment": {},
    }
    assert machine.warnings(healthy) == []
    for fault, words in [
        ({"torch_threads": 8}, "OMP_NUM_THREADS=4"),
        ({"load": 9}, "other work"),
        ({"simd": "baseline"}, "no AVX2"),
        ({"huge_pages": "never"}, "huge pages are off"),
        ({"read_gb_per_second": {"one_thread": 1}}, "contended"),
    ]:
        (warning,) = machine.warnings(healthy | fault)
        assert words in warning
