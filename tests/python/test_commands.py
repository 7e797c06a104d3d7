"""`python -m symsum bench` and `info`. No test here depends on how long anything takes."""

import csv
import importlib.metadata
import importlib.util
import itertools
import json
import sys

import pytest
import torch
from matplotlib import colors, image

import symsum
from symsum.__main__ import main
from symsum.bench import (
    USUAL,
    accelerate,
    command,
    harness,
    layers,
    layouts,
    machine,
    peers,
    plot,
    random_calls,
    tables,
    verdict,
)
from symsum.bench.jobs.runner import JobResult
from symsum.bench.layers import cold, contests
from symsum.switch import control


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


@pytest.mark.parametrize("suite", [*USUAL, "layers"])
def test_each_suite_agrees_with_its_peers_and_saves_its_results(bench, suite, tmp_path):
    if suite == "launch":
        pytest.importorskip("triton")
    files = {
        kind: tmp_path / f"out.{end}"
        for kind, end in [("json", "json"), ("csv", "csv"), ("plot", "png")]
    }
    output = bench(
        suite, "--quick", "--threads", 2, *(f"--{kind}={path}" for kind, path in files.items())
    )

    saved = json.loads(files["json"].read_text())
    assert saved["format_version"] == 1
    assert saved["machine"]["versions"]["torch"] in torch.__version__
    module = importlib.import_module(f"symsum.bench.{suite}")
    quick = [(case.series, case.label) for case in module.cases(True, "cpu") if case.quick]
    # What the search for cliffs adds depends on timing.
    saved["results"] = [each for each in saved["results"] if "search of" not in each["series"]]
    assert [(result["series"], result["label"]) for result in saved["results"]] == quick
    lines = [" ".join(line.split()) for line in output.splitlines()]
    for result in saved["results"]:
        timings = result["timings"]
        assert (result["suite"], result["threads"]) == (suite, 2)
        assert set(timings) - {"floor"} > {"symsum"}
        # What opens format 1 relies on these.
        assert list(result) == [
            *("suite", "series", "label", "input_bytes", "threads", "timings"),
            *("preemptions_per_second", "noisy"),
        ]
        assert all(0 < t["q1"] <= t["median"] <= t["q3"] for t in timings.values())
        ours, start = timings["symsum"]["median"], lines.index(f"{result['series']}, 2 threads")
        row = next(line for line in lines[start:] if line.startswith(result["label"]))
        assert row.startswith(f"{result['label']} {ours * 1e6:.1f} ")
        for name, timing in timings.items():
            ratio = timing["median"] / ours
            shown = {"symsum": "", "floor": f" {1 / ratio:.2f}×"}.get(name)
            loss, win = f" {1 / ratio:.2f}× slower", f" {ratio:.2f}×"
            assert (shown if shown is not None else loss if ratio < 1 / tables.TIE else win) in row

    with files["csv"].open() as file:
        rows = [
            (r["label"], r["contender"], float(r["median"]), r["noisy"])
            for r in csv.DictReader(file)
            if "search of" not in r["series"]
        ]
    assert rows == [
        (result["label"], name, timing["median"], str(result["noisy"]))
        for result in saved["results"]
        for name, timing in result["timings"].items()
    ]
    # Symsum's own line is the first colour of the cycle.
    pixels = image.imread(files["plot"])[..., :3]
    assert (abs(pixels - colors.to_rgb("C0")).max(-1) < 0.01).sum() > 1000
    assert pixels.shape[1] == 800
    assert "Its worst case: " in output.split("Verdict: ")[1]


def test_products_are_shares_of_a_peak_that_is_always_measured(bench, tmp_path):
    flags = ["--quick", "--threads", 1, "--json", tmp_path / "out.json"]
    output = " ".join(bench("layers", "--only", "9 to 64 rows", *flags).split())
    linear, square = json.loads((tmp_path / "out.json").read_text())["results"]
    assert list(linear["timings"])[:3] == ["symsum", "torch", "forced"]
    assert "onnxruntime" in linear["timings"]
    peak = 384**3 / min(timing["median"] for timing in square["timings"].values())
    rates = [24 * 768**2 / timing["median"] for timing in linear["timings"].values()]
    assert " ".join([linear["label"], *(f"{rate / peak:.0%}" for rate in rates)]) in output
    assert "FMA peak" not in bench("layers", "--only", "silu", *flags)


def test_each_series_of_layers_agrees_with_its_peers():
    smallest = sorted(layers.cases(False, "cpu"), key=lambda case: -case.input_bytes)
    for case in {case.series: case for case in smallest}.values():
        with symsum.accelerate(False):
            contest, results = case.prepare(), {}
            for name, run in {"symsum": contest.ours, **contest.peers, **contest.apart}.items():
                contest.set_up(name)
                results[name] = run()
            contest.tear_down()
        for name, result in results.items():
            harness.check(f"{case.label}: {name}", result, results["symsum"], contest.tolerance)
    assert torch.backends.mkldnn.enabled


def test_in_the_layers_torch_has_the_pool_and_none_of_the_kernels():
    with symsum.accelerate(False):
        contests.keep_pool("torch")
        assert control("_acceleration")[:2] == (True, control("_overrides"))


def test_cold_weights_are_equal_and_no_contender_gets_the_last_ones_copy():
    weights = cold.Weights([1024, 4096], torch.float32)
    runs = [weights.in_turn(lambda copy: copy, torch.Tensor.detach) for _ in range(2)]
    given = [runs[turn % 2]() for turn in range(len(weights.copies))]
    assert len({copy.data_ptr() for copy in given}) * given[0].nbytes >= 128 << 20
    assert all(copy.equal(given[0]) for copy in given)


def test_bars_are_sorted_on_an_axis_with_a_line_at_one_and_at_the_mean(tmp_path, monkeypatch):
    def job(label, speed_up, in_means=True):
        timings = {"torch": speed_up, "symsum": 1}
        timings = {name: harness.Timing(*[seconds] * 4) for name, seconds in timings.items()}
        return JobResult("models", "family", label, 1, 2, timings, 0, in_means)

    figures = []
    monkeypatch.setattr(plot.Figure, "savefig", lambda figure, _: figures.append(figure))
    jobs = [job("middle", 2), job("apart", 9, in_means=False), job("best", 8), job("loses", 0.5)]
    plot.draw(tmp_path / "unused.png", jobs, lambda _: "torch")
    (axes,) = figures[0].axes
    labels = [each.get_text() for each in axes.get_yticklabels()]
    assert labels == ["loses", "middle", "best", "apart (not in the mean)"]
    assert [line.get_xdata()[0] for line in axes.lines] == pytest.approx([1, 2])
    assert {"1×", "2×", "5×"} <= {each.get_text() for each in axes.get_xticklabels()}


def test_the_verdict():
    def result(series, **seconds):
        timings = {name: harness.Timing(*[time] * 4) for name, time in seconds.items()}
        return harness.Result("sum", series, "case", 1, 2, timings, 0)

    results = [
        result("A", symsum=1, torch=9, numpy=2, floor=0.1),
        result("A", symsum=1, torch=8),
        result("B", symsum=1, torch=1.05, forced=0.2),
        result("C", symsum=2, torch=5, relu=1),
    ]
    assert verdict.lines(results)[1:] == [
        "Wins in 1 series: sum (A) 4.00×.",
        "Ties in 1 series: sum (B) 1.05×.",
        "Loses in 1 series: sum (C) 0.50×.",
        "Its worst case: C, case, 2 threads, at 0.50× relu.",
    ]


def test_the_version(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["symsum", "--version"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert capsys.readouterr().out.startswith(f"symsum {importlib.metadata.version('symsum')}, ")


@pytest.mark.parametrize(
    ("suite", "only"), [("programs", "masks_to_boxes"), ("activation", "with the switch NCHW")]
)
def test_whole_programs_agree_off_and_on(bench, suite, only, monkeypatch):
    monkeypatch.setattr(command, "FULL", 0)
    assert "Verdict" in bench(suite, "--only", only, "--threads", 2)
    assert not symsum.is_accelerated()


@pytest.mark.parametrize("code", random_calls.CODES)
def test_the_random_calls_agree_off_and_on(code):
    cases = (random_calls.case(code, seed) for seed in range(accelerate.RANDOM_CALLS))
    contest, results = min(cases, key=lambda case: case.input_bytes).prepare(), []
    for enabled in (False, True):
        with symsum.accelerate(enabled, min_elements=0):
            results.append(contest.ours())
    harness.check(code, *results, contest.tolerance)


def test_the_switchs_small_cases_agree_off_and_forced():
    small = [case for case in accelerate.cases(False, "cpu") if case.input_bytes <= 4 * 64_000]
    assert small
    for case in small:
        results = []
        for enabled in (False, True):
            torch.manual_seed(0)
            contest = case.prepare()
            with symsum.accelerate(enabled, min_elements=0):
                results.append(contest.ours())
        harness.check(case.label, *results, contest.tolerance)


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
    ("arguments", "cause"),
    [
        (["--threads", 0], "expected a positive integer, got '0'"),
        (["--json", "no/such/folder.json"], "not a file in a folder that exists"),
        (["--plot", "out.pgf"], "must end in .png"),
        (["--threads", 1, "sum"], "name the suite first"),
        (["sum", "--device", "cuda"], "--device cuda: "),
        (["sum", "--only", "?"], "no case has '?'"),
        (["jobs", "--only", "?", "--only", "!"], "no case has '?' or '!'"),
        (["sum", "--rounds", 3], "are for the jobs suite"),
    ],
)
def test_bad_flags_stop_before_any_timing(bench, arguments, cause, capsys, monkeypatch):
    monkeypatch.setattr(command, "measure", lambda *_: pytest.fail("something was timed"))
    with pytest.raises(SystemExit) as stop:
        bench(*arguments)
    assert stop.value.code not in (0, None)
    assert cause in str(stop.value.code) + capsys.readouterr().err


@pytest.mark.parametrize("kind", ["peers", "apart"])
def test_a_peer_that_disagrees_is_an_error(kind):
    contest = harness.Contest(lambda: torch.ones(3), **{kind: {"liar": lambda: torch.zeros(3)}})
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


def test_the_switchs_suite_times_torch_with_it_off_and_symsum_with_it_on():
    case = next(case for case in accelerate.cases(True, "cpu") if case.quick)
    contest, states = case.prepare(), set()
    run = contest.ours
    for name in ("symsum", "torch", "forced"):
        noting = lambda name=name: states.add((name, *control("_acceleration")[::2])) or run()  # noqa: E731
        if name == "symsum":
            contest.ours = noting
        else:
            contest.peers[name] = noting
    with symsum.accelerate(False):
        harness.measure(contest, 0)
    assert states == {("symsum", True, None), ("torch", False, None), ("forced", True, 0)}


@pytest.mark.parametrize("suite", layouts.SERIES)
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
