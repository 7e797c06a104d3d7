"""Each op's sample calls against torch's own kernels, and its row in the docs."""

import os
import re
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import symsum
from symsum.bench import operands, samples
from symsum.bench.search_for_cliffs.calls import CALLS, op_of
from symsum.bench.search_for_cliffs.draw import Draw
from symsum.bench.search_for_cliffs.run import search
from symsum.bench.switched import contest
from symsum.switch import control

NAMES, EXACT = control("_overrides"), set(control("_overrides", True))
SOMETIMES_EXACT = {"sort", "median", "scatter_reduce"}

#: Some of their calls are taken only under the profile for AMD's processors, where MKL is slower.
AMD_ONLY = {"mm", "addmm", "mv", "bmm", "baddbmm", "sqrt", "exp", "log", "tanh", "batch_norm"}
IS_AMD = control("_thresholds") in ("amd", "zen5")
#: The profile for the Zen 5 takes these too.
ALSO_TAKEN = {"tokens_32 @ weights": {"mm"}} if control("_thresholds") == "zen5" else {}
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
#: With VNNI, torch's product of integers is quick.
NEVER_TAKEN = {"int_mm"} if "avx512_vnni" in FLAGS else set()
#: On the first processors with AVX-512, torch uses it and the kernels do not.
IS_NARROWER = "avx512f" in FLAGS and "avx512_vbmi2" not in FLAGS
#: Torch's own kernels for these make small calls, which have a short path.
IN_PASSING = {"x.mean(1)": {"div"}, "torch.multinomial(dense, 1)": {"eq", "ge", "lt"}}


def unsure(code):
    """The ops that may or may not take a call. Some of Intel's processors multiply float16."""
    halves = {"convolution", "attention"} if "half_" in code or IS_NARROWER else set()
    return IN_PASSING.get(code, set()) | (set() if IS_AMD else AMD_ONLY | halves)


def observe(code, make, **settings):
    """A call's results, and the ops that took part of it."""
    with symsum.accelerate(False):
        torch.manual_seed(0)
        run = contest(code, make, floor=False).ours
    before = [control("_calls_taken", name) for name in NAMES]
    with symsum.accelerate(**settings):
        results = tree_leaves(run())
    after = [control("_calls_taken", name) for name in NAMES]
    return results, {name for name, a, b in zip(NAMES, before, after, strict=True) if b > a}


def assert_as_torch(code, make, **settings):
    """Returns the ops that took part of the call."""
    ours, takers = observe(code, make, **settings)
    theirs, _ = observe(code, make, enabled=False)
    if takers <= EXACT or settings.get("exact"):
        assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, check_stride=True)
        return takers

    def widened(name):
        x = make(name)
        return x.double() if x is not None and x.is_floating_point() else x

    wide = observe(code, widened, enabled=False)[0]
    if "convolution" in takers:
        # Winograd's method has a bound of its own, on the RMS error.
        by_default, (ours, _) = ours, observe(code, make, **settings, skip="winograd")
        for a, direct, b, exact in zip(by_default, ours, theirs, wide, strict=True):
            assert a.stride() == b.stride()
            assert a.equal(direct) or (a - exact).norm() <= 3 * (b - exact).norm()

    # Where the bits may differ, ours are as near to float64's as torch's are, or within rounding.
    for a, b, exact in zip(ours, theirs, wide, strict=True):
        assert (a.dtype, a.stride()) == (b.dtype, b.stride())
        epsilon = torch.finfo(a.dtype).eps if a.is_floating_point() else 0
        assert (a - exact).abs().max() <= max(
            (b - exact).abs().max(), 8 * epsilon * exact.abs().max()
        )
    return takers


@pytest.mark.parametrize("code", samples.CALLS)
def test_with_default_thresholds_exactly_the_listed_ops_take_a_call(code):
    # It is cut into many tasks, which an odd number of threads shares out unevenly.
    torch.set_num_threads(3)
    make = operands.of_size(samples.SIZE)
    expected = (samples.CALLS[code] | ALSO_TAKEN.get(code, set())) - NEVER_TAKEN
    assert assert_as_torch(code, make) ^ expected <= unsure(code)
    if not samples.CALLS[code] <= EXACT:
        assert assert_as_torch(code, make, exact=True) <= EXACT | SOMETIMES_EXACT


@pytest.mark.parametrize(
    ("name", "code"),
    [("unique", "ids.unique()"), ("index_put", "nodes_3.index_put((to_3,), messages_3, True)")],
)
def test_calls_that_torch_shares_better_are_left_to_its_many_threads(name, code):
    for threads, is_taken in ((2, True), (16, False)):
        torch.set_num_threads(threads)
        assert (name in assert_as_torch(code, operands.of_size(samples.SIZE))) == is_taken


@pytest.mark.parametrize("profile", ["amd", "zen5", "intel"])
def test_any_processor_can_run_each_profile(python, profile):
    script = """
import torch, test_switch_samples as tests
torch.set_num_threads(2)
for code in "normal.exp()", "F.linear(tokens_1, weights)", "F.linear(tokens_4, weights)":
    print(*tests.assert_as_torch(code, tests.operands.of_size(tests.samples.SIZE)), end=",")
"""
    path = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    takers = python("-c", script, SYMSUM_PROFILE=profile, PYTHONPATH=path)
    assert takers == (",,mm," if profile == "intel" else "exp,mm,mm,")


def test_an_unknown_profile_is_an_error(python):
    script = "import symsum, pytest; print(pytest.raises(RuntimeError, symsum.accelerate).value)"
    error = python("-c", script, SYMSUM_PROFILE="zen")
    assert 'SYMSUM_PROFILE is "zen", not amd, zen5 or intel' in error


@pytest.mark.parametrize("name", NAMES)
def test_small_calls_are_left_unless_they_are_forced(name):
    make = operands.of_size(4096)
    for code in samples.SAMPLES[name].taken:
        assert name in assert_as_torch(code, make, min_elements=0)
        assert name not in observe(code, make, min_elements=10**6)[1]


def test_every_op_has_its_samples_and_its_row():
    assert list(samples.SAMPLES) == NAMES
    assert set(map(op_of, CALLS)) == set(NAMES)
    page = (Path(__file__).parents[2] / "docs/switch.md").read_text()
    rows = page.split("| Group |")[1].split("\n\n")[0].splitlines()[2:]
    exact, others = (
        [name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[column])]
        for column in (2, 3)
    )
    assert (set(exact), sorted(exact + others)) == (EXACT, sorted(NAMES))


def test_the_search_finds_a_slow_call_and_measures_it_again(monkeypatch):
    def slow_call(draw):
        draw.values("x", [5000], torch.float32)
        return "(x.nonzero(), symsum.is_accelerated() and __import__('time').sleep(1e-3))[0]"

    monkeypatch.setitem(CALLS, "nonzero", slow_call)
    (finding,) = search(quick=True, threads=[1], only=["search of nonzero:"])
    assert len(finding.cliffs) == len(finding.speeds) == 3
    assert all(cliff.ratio("torch") < 0.5 for cliff in finding.cliffs)


def test_the_searches_of_an_op_are_chosen_together_or_alone():
    def chosen(text):
        return [finding.name for finding in search(quick=True, threads=[1], only=[text])]

    assert chosen("search of add:") == ["add", "add of small tensors"]
    assert chosen("search of add of small tensors:") == ["add of small tensors"]


@pytest.mark.parametrize("name", CALLS)
def test_the_search_draws_calls_that_an_op_can_take(name):
    def is_taken(seed):
        draw = Draw(f"{name} {seed}")
        return op_of(name) in observe(CALLS[name](draw), draw.operands.get, min_elements=0)[1]

    assert any(map(is_taken, range(20)))
