"""Every override against torch's own kernel."""

import os
import random
import warnings

import pytest
import torch
from switch_calls import MAKERS, ROUNDED
from torch.testing import assert_close

import symsum
from symsum.switch import control

NAMES = control("_overrides")
#: Calls for each op. Set more for a soak.
CALLS = int(os.environ.get("SYMSUM_TEST_CALLS", 1500))


@pytest.fixture(autouse=True)
def _warn_always():
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(False)


def raw(x):
    """All the bytes of its storage."""
    return torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()).clone()


def bits(x):
    return raw(torch.empty(x.shape, dtype=x.dtype).copy_(x))


def observe(name, seed, enabled):
    """A call's results, and all else that a program could see of it."""
    with warnings.catch_warnings(), symsum.accelerate(False):
        warnings.simplefilter("ignore")
        function, arguments, keywords = MAKERS[name](random.Random(f"{name} {seed}"))
    out, results, error = keywords.get("out"), [], None
    inputs = [x for x in arguments if isinstance(x, torch.Tensor) and x is not out]
    before, taken = [raw(x) for x in inputs], control("_calls_taken", name)
    with warnings.catch_warnings(record=True) as caught, symsum.accelerate(enabled, min_elements=0):
        warnings.simplefilter("always")
        try:
            result = function(*arguments, **keywords)
            results = list(result) if isinstance(result, tuple) else [result]
        except Exception as raised:
            error = repr(raised)
    taken = control("_calls_taken", name) > taken
    assert all(map(torch.equal, before, map(raw, inputs)))
    seen = {
        "error": error,
        "warnings": [(each.category, str(each.message)) for each in caught],
        "tensors": [
            (x.shape, x.dtype, x.stride(), x.storage_offset(), x._version, x is out)
            for x in [*results, *[out] * (out is not None)]
        ],
    }
    return seen, results, taken, (function, arguments, keywords)


def assert_as_accurate(ours, theirs, call):
    """Ours is no further from the float64 answer than torch's, but for a few roundings."""
    function, (x,), keywords = call
    keywords = {key: keywords[key] for key in keywords.keys() & {"dim", "keepdim"}}
    truth, scale = (function(each, **keywords) for each in (x.double(), x.double().abs()))
    finite = truth.isfinite() & ours.isfinite()
    as_torch = ours.eq(theirs) | (ours.isnan() & theirs.isnan())
    assert (finite | as_torch | ours.eq(truth.to(ours.dtype))).all()
    limits = torch.finfo(ours.dtype)
    roundings = 0.51 if ours.element_size() == 2 else 4
    slack = limits.eps * (roundings * scale + limits.tiny)
    allowed = (theirs.double() - truth).abs().nan_to_num(torch.inf).maximum(slack)
    assert ((ours.double() - truth).abs() <= allowed)[finite].all()
    zeros = (scale == 0) & (theirs == 0)
    assert torch.equal(ours.signbit()[zeros], theirs.signbit()[zeros])


def test_every_override_has_its_calls():
    assert list(MAKERS) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_on_is_as_off(name):
    torch.set_num_threads(2)
    tally = {"taken": 0, "errors": 0, "taken with out": 0, "with out": 0}
    for seed in range(CALLS):
        expected, theirs, wrongly_taken, _ = observe(name, seed, False)
        found, ours, taken, call = observe(name, seed, True)
        assert (found, wrongly_taken) == (expected, False), (seed, call)
        for a, b in zip(ours, theirs, strict=True):
            try:
                if taken and name in ROUNDED and a.is_floating_point():
                    assert_as_accurate(a, b, call)
                else:
                    assert_close(bits(a), bits(b), rtol=0, atol=0)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {call}") from error
        has_out = "out" in call[2]
        for key, happened in zip(
            tally, [taken, found["error"], taken and has_out, has_out], strict=True
        ):
            tally[key] += bool(happened)
    assert tally["taken"] > CALLS / 3
    assert tally["errors"] > 0
    assert tally["taken with out"] >= tally["with out"] / 10


@pytest.mark.parametrize(
    ("shape", "dims", "order"),
    [
        ((3000, 3), 1, (0, 1)),
        ((3000, 24), 1, (0, 1)),
        ((60, 1000), 1, (0, 1)),
        ((100, 500), 0, (0, 1)),
        ((100, 30, 40), 0, (0, 2, 1)),
        ((100, 5000, 7), 1, (0, 1, 2)),
        ((64, 200, 8), (0, 2), (0, 1, 2)),
    ],
)
@pytest.mark.parametrize("function", [torch.sum, torch.mean])
def test_the_average_error_is_no_larger_than_torchs(function, shape, dims, order):
    x = torch.empty_permuted(shape, order).uniform_()
    truth, errors = function(x.double(), dims), []
    for enabled in (True, False):
        with symsum.accelerate(enabled):
            result = function(x, dims)
        errors.append((result - truth).abs().mean())
    assert errors[0] <= 1.05 * errors[1]


@pytest.mark.parametrize("width", range(1, 10))
def test_a_sum_of_negative_zeros_is_zero(width):
    with symsum.accelerate(min_elements=0):
        assert not torch.full((100, width), -0.0).sum(1).signbit().any()


def test_a_bool_may_hold_any_byte():
    x = torch.tensor([2, 0, 255, 1], dtype=torch.uint8).repeat(50).view(torch.bool)
    expected = raw(torch.where(x, x, x))
    with symsum.accelerate(min_elements=0):
        assert torch.equal(raw(torch.where(x, x, x)), expected)
        assert x.sum() == 150
