"""The check of each Triton variant on its first use, and the formula that replaces a bad one.

Run as a script under Triton's interpreter, this tries kernels that are broken on purpose.
"""

import contextlib
import itertools
import sys
import warnings
from functools import partial
from unittest import mock

import gpu_checks
import pytest
import torch
from table import FLOATS
from test_activations import awkward
from torch.testing import assert_close

import symsum
from symsum._gpu import check
from symsum._gpu.check import verdict
from symsum._gpu.fit import Fit, Pass
from symsum.bench.launch import MockDriver, as_if_on_a_gpu

triton = pytest.importorskip("triton")


@contextlib.contextmanager
def untried():
    """Forgets every verdict, and gives the list of the warnings that follow."""
    with mock.patch.object(check, "_faults", {}), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "symsum")
        yield caught


@pytest.fixture
def caught():
    with untried() as caught:
        yield caught


@contextlib.contextmanager
def checked_on(driver):
    with driver.active(), mock.patch.object(check, "verdict", verdict):
        yield


def assert_every_pass_is_right(name="symsum", kwargs=None, shape=(5, 6, 3)):
    x, vector = awkward(shape, torch.float32), awkward(shape, torch.float32)
    expected = gpu_checks.every_pass(name, kwargs or {}, x, vector)
    with as_if_on_a_gpu():
        found = gpu_checks.every_pass(name, kwargs or {}, x, vector)
    assert_close(found, expected, equal_nan=True)


def assert_one_warning(caught, cause):
    (warning,) = caught
    assert warning.category is RuntimeWarning
    assert cause in str(warning.message)


@pytest.mark.parametrize(("name", "kwargs"), gpu_checks.CALLS)
def test_if_triton_cannot_be_imported_the_formula_runs(caught, monkeypatch, name, kwargs):
    monkeypatch.delitem(sys.modules, "symsum._gpu.kernel", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    for dtype in FLOATS:
        gpu_checks.compare(name, kwargs, dtype, "cpu")
    assert_one_warning(caught, "import of triton halted")
    assert {variant.step for variant in check._faults} >= {Pass.FORWARD, Pass.VJP, Pass.JVP}


def test_if_a_kernel_cannot_be_compiled_the_formula_runs(caught, monkeypatch):
    from symsum._gpu.kernel import activation

    compiler = mock.Mock(side_effect=RuntimeError("no C compiler"))
    monkeypatch.setattr(activation, "_do_compile", compiler)
    with checked_on(MockDriver()):
        assert_every_pass_is_right()
        assert_every_pass_is_right(shape=(9, 6, 3))
    assert_one_warning(caught, "no C compiler")
    assert compiler.call_count == len(check._faults) == len(Pass)


def test_a_kernel_that_writes_nothing_never_meets_the_callers_tensors(caught):
    addresses = []
    driver = MockDriver(lambda *args: addresses.extend(x.data_ptr() for x in args[9:13]))
    x = torch.randn(4, 64)
    expected, state = symsum.symsum(x), torch.get_rng_state()
    with checked_on(driver), as_if_on_a_gpu():
        assert torch.equal(symsum.symsum_(x), expected)
    assert_one_warning(caught, "differ from the formula")
    assert len(addresses) == 4
    assert x.data_ptr() not in addresses
    assert torch.equal(torch.get_rng_state(), state)


def test_the_kernel_that_is_checked_is_the_one_that_is_launched(caught):
    binaries, variants = [], []
    flat = torch.randn(4 * 64 + 1)
    calls = [
        partial(symsum.symsum, flat[1:].view(4, 64)),
        partial(symsum.symsum_, flat[1:].view(4, 64)),
        partial(symsum.symsum, torch.empty(2**26, 64, device="meta")),
        partial(symsum.symsum, torch.randn(2, 7, 2).half().requires_grad_(), 1),
        partial(symsum.maxmin, torch.randn(2, 12).bfloat16(), pairs="adjacent"),
    ]
    with (
        MockDriver(lambda *args: binaries.append(args[4])).active(),
        mock.patch.object(check, "verdict", lambda variant: not variants.append(variant)),
        as_if_on_a_gpu(),
    ):
        for call in calls:
            call()
        for variant in variants:
            verdict(variant._replace(device=torch.device("cpu")))
    launched, checked = ([*map(id, half)] for half in (binaries[:5], binaries[5:]))
    assert launched == checked
    assert len(set(launched)) == len(calls)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        MemoryError(),
        KeyboardInterrupt(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_lack_of_memory_or_an_interrupt_is_no_verdict(caught, monkeypatch, error):
    monkeypatch.setattr(Fit, "run", mock.Mock(side_effect=error))
    with as_if_on_a_gpu():
        for _ in range(2):
            with pytest.raises(type(error)):
                symsum.symsum(torch.randn(2, 4))
    assert not caught
    assert not check._faults


def test_broken_kernels_under_the_interpreter(python):
    assert python(__file__, TRITON_INTERPRET="1").split() == ["done"]


@contextlib.contextmanager
def counting_launches():
    with mock.patch.object(Fit, "run", autospec=True, side_effect=Fit.run) as run:
        yield run


def a_sound_variant_is_checked_once():
    with untried() as caught, counting_launches() as run, as_if_on_a_gpu():
        for batch in (2, 2, 3):
            symsum.symsum(torch.randn(batch, 8))
    assert (run.call_count, len(caught)) == (1 + 3, 0)


def under_capture_an_untried_variant_gives_way_to_the_formula():
    x = torch.randn(2, 8)
    expected, capturing = symsum.symsum(x), mock.patch.object(check, "_is_capturing")
    with untried() as caught, counting_launches() as run, as_if_on_a_gpu():
        with capturing:
            assert torch.equal(symsum.symsum(x), expected)
        assert (run.call_count, check._faults) == (0, {})
        symsum.symsum(x)
        with capturing:
            assert torch.equal(symsum.symsum(x.repeat(2, 1))[:2], expected)
    assert (run.call_count, len(caught)) == (1 + 2, 0)


def a_fault_that_few_inputs_show_is_found():
    import triton.language as tl

    from symsum._gpu import rules

    piece, value, slopes = rules.piece, rules.value, rules.piece_slopes

    def swaps_ties(rule, own, partner, first, b):
        return tl.where(own == partner, 1, piece(rule, own, partner, first, b))

    def always_descends(rule, own, partner, first, a, b):
        return value(rule, own, partner, first, a, b * 0 + 1)

    def drops_nan(rule, own, *rest):
        return value(rule, tl.where(own == own, own, 0), *rest)

    def takes_zero_for_positive(rule, bits, *rest):
        return slopes(rule, tl.where(bits == 3, 2, bits), *rest)

    for name, function, broken, step in [
        ("maxmin", "piece", swaps_ties, Pass.RECORD),
        ("maxmin", "value", always_descends, Pass.FORWARD),
        ("symsum", "value", drops_nan, Pass.FORWARD),
        ("symsum", "piece_slopes", takes_zero_for_positive, Pass.BACKWARD),
    ]:
        with untried() as caught, mock.patch.object(rules, function, broken):
            assert_every_pass_is_right(name)
            assert step in {variant.step for variant, fault in check._faults.items() if fault}
        assert_one_warning(caught, "differ from the formula")


def the_kernel_and_the_formula_read_each_others_masks():
    run = Fit.run
    calls = [call for call in gpu_checks.CALLS if call[0] != "soft_symsum"]
    for failing, (name, kwargs) in itertools.product(
        [{Pass.RECORD}, {Pass.BACKWARD, Pass.UNPACK}], calls
    ):

        def run_or_skip(call, tensors, failing=failing):
            return None if call.step in failing else run(call, tensors)

        with untried() as caught, mock.patch.object(Fit, "run", run_or_skip):
            for shape in [(5, 6, 3), (3, 10), *([] if name == "maxmin" else [(3, 7)])]:
                assert_every_pass_is_right(name, kwargs, shape)
            assert {variant.step for variant, fault in check._faults.items() if fault} == failing
        assert_one_warning(caught, "differ from the formula")


if __name__ == "__main__":
    a_sound_variant_is_checked_once()
    under_capture_an_untried_variant_gives_way_to_the_formula()
    a_fault_that_few_inputs_show_is_found()
    the_kernel_and_the_formula_read_each_others_masks()
    print("done")
