"""The overrides against torch's own kernels, on random calls: ordinary, awkward and wrong ones."""

import os
import random
import warnings
from functools import partial

import pytest
import switch_calls
import switch_calls_layers as layers
import switch_calls_numeric as numeric
import torch
import torch.nn.functional as F
from switch_calls import ROUNDED
from torch.utils._pytree import tree_leaves, tree_map_only

import symsum
from symsum.switch import control

#: Calls for each op. Set more for a soak.
CALLS = int(os.environ.get("SYMSUM_TEST_CALLS", 600))
MAKERS = switch_calls.MAKERS | numeric.MAKERS | layers.MAKERS
IN_PLACE = switch_calls.IN_PLACE | numeric.IN_PLACE | layers.IN_PLACE
CLOSE = numeric.CLOSE | layers.CLOSE
UNSIGNED = switch_calls.UNSIGNED | numeric.UNSIGNED


@pytest.fixture(autouse=True)
def _warn_always():
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(False)


def raw(x):
    """All the bytes of its storage."""
    return torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()).clone()


def bits(x):
    x = x.view(torch.uint8) if x.dtype == torch.bool else x
    return raw(torch.empty(x.shape, dtype=x.dtype).copy_(x))


def shares_storage(a, b):
    return a.untyped_storage()._cdata == b.untyped_storage()._cdata


def observe(name, seed, enabled):
    """A call's results, and all else that a program could see of it."""
    with warnings.catch_warnings(), symsum.accelerate(False):
        warnings.simplefilter("ignore")
        function, arguments, keywords = MAKERS[name](random.Random(f"{name} {seed}"))
    name = name.split()[0]
    outs, results, error = tree_leaves(keywords.get("out", [])), [], None
    written = [arguments[0]] if function in IN_PLACE else outs
    inputs = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    inputs = [x for x in inputs if not any(map(partial(shares_storage, x), written))]
    before, taken = [raw(x) for x in inputs], control("_calls_taken", name)
    with warnings.catch_warnings(record=True) as caught, symsum.accelerate(enabled, min_elements=0):
        warnings.simplefilter("always")
        # In places, torch gives this one only once, whatever it is asked.
        warnings.filterwarnings("ignore", "Casting complex values to real")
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
            x is None
            or (
                x.shape,
                x.dtype,
                x.stride(),
                x.storage_offset(),
                x._version,
                [x is out for out in outs],
            )
            for x in [*results, *written]
        ],
    }
    # The gaps between its elements too, and after an error as well.
    if function in IN_PLACE:
        results = [raw(written[0])]
    return seen, results, taken, (function, arguments, keywords)


def in_float64(call, convert=lambda x: x):
    function, arguments, keywords = call
    keywords = {key: keywords[key] for key in keywords.keys() - {"out", "dtype"}}
    with warnings.catch_warnings(), symsum.accelerate(False):
        warnings.simplefilter("ignore")
        # Torch's own backward pass of batch norm is wrong on some layouts with an axis of length 1.
        row_major = lambda x: convert(x.double().flatten().clone().view(x.shape))  # noqa: E731
        arguments = tree_map_only(torch.Tensor, row_major, arguments)
        return tree_leaves(function(*arguments, **keywords))


def scales(name, call, truths):
    """For each result, the size of the numbers whose rounding it inherits."""
    if name == "batch_norm":
        x = next(x for x in call[1])
        floor = x.double().abs().max() * 30 + (x.numel() / x.size(1)) ** 0.5
        return [None if y is None or not y.numel() else y.abs().max() * 4 + floor for y in truths]
    sizes = in_float64(call, torch.abs)
    # Torch's float64 variance is no reference for the last few bits of ours.
    return [truths[0] * 4 + 1e-30, *sizes[1:]] if name in ("var", "std") else sizes


def assert_as_accurate(ours, theirs, truth, scale):
    """Ours is no further from the float64 answer than torch's, but for a few roundings."""
    finite = truth.isfinite() & ours.isfinite()
    as_torch = ours.eq(theirs) | (ours.isnan() & ~theirs.isfinite())
    assert (finite | as_torch | ours.eq(truth.to(ours.dtype))).all()
    limits = torch.finfo(ours.dtype)
    roundings = {2: 0.51, 4: 4, 8: 64}[ours.element_size()]
    slack = limits.eps * (roundings * scale + limits.tiny)
    allowed = (theirs.double() - truth).abs().nan_to_num(torch.inf).maximum(slack)
    assert ((ours.double() - truth).abs() <= allowed)[finite].all()
    zeros = (scale == 0) & (theirs == 0)
    assert torch.equal(ours.signbit()[zeros], theirs.signbit()[zeros])


def assert_near(ours, theirs):
    """NaN and the infinities are where torch has them, and the rest is near the largest number."""
    finite = theirs.isfinite()
    torch.testing.assert_close(ours[~finite], theirs[~finite], equal_nan=True)
    largest = theirs.double().where(finite, 0).abs().max().clamp(min=1)
    roundings = 8 if ours.element_size() == 2 else 200
    assert ((ours.double() - theirs).abs() <= roundings * torch.finfo(ours.dtype).eps * largest)[
        finite
    ].all()


def assert_same_results(name, taken, ours, theirs, call):
    rounded = (
        taken and name in ROUNDED and any(x is not None and x.is_floating_point() for x in ours)
    )
    truths = in_float64(call) if rounded else ours
    sizes = scales(name, call, truths) if rounded else ours
    for a, b, truth, scale in zip(ours, theirs, truths, sizes, strict=True):
        if a is None or not a.numel():
            continue
        if rounded:
            assert_as_accurate(a, b, truth, scale)
        elif taken and name in CLOSE and "out" in call[2]:
            # It is worked out in float32, whatever dtype it is then given.
            assert_near(a.float(), b.float())
        elif taken and name == "attention":
            # The logarithms of the totals are float32, but torch's are only as good as the result.
            assert_near(a.to(ours[0].dtype), b.to(ours[0].dtype))
        elif taken and name in CLOSE:
            assert_near(a, b)
        elif taken and name in UNSIGNED:
            assert (a.eq(b) | (a.isnan() & b.isnan())).all()
        elif taken and name in ("max_pool2d", "topk") and a.dtype == torch.bfloat16:
            # In torch, a NaN's payload changes with the layout, or on the way through float32.
            assert torch.equal(*(bits(y.masked_fill(y.isnan(), torch.nan)) for y in (a, b)))
        else:
            assert torch.equal(bits(a), bits(b))


@pytest.mark.parametrize("name", MAKERS)
def test_on_is_as_off(name):
    torch.set_num_threads(2)
    tally = {"taken": 0, "errors": 0, "taken with out": 0, "with out": 0}
    for seed in range(CALLS):
        expected, theirs, wrongly_taken, _ = observe(name, seed, False)
        found, ours, taken, call = observe(name, seed, True)
        assert (found, wrongly_taken) == (expected, False), (seed, call)
        try:
            assert_same_results(name, taken, ours, theirs, call)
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


@pytest.mark.parametrize("dims", [0, 1, None])
@pytest.mark.parametrize("shape", [(100_000, 3), (500, 700)])
def test_variance_far_from_zero(shape, dims):
    x = 10_000 + torch.randn(shape)
    exact = x.double().var(dims)
    with symsum.accelerate():
        torch.testing.assert_close(x.var(dims).double(), exact, rtol=1e-5, atol=0)


def train(x):
    """Most families, forward and backward."""
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(6), torch.nn.MaxPool2d(3, 2, 1)).to(x.dtype)
    y = model(x := x.detach().requires_grad_())
    mask = y > 1
    z = F.normalize(y.masked_fill(~mask, 0.5), dim=1) - y.amax(1, keepdim=True)
    z[mask] = y.masked_select(mask) * 2
    loss = z[z < 3].var() + z.std((0, 2)).sum() + z.max(1).values.mean()
    return loss, *torch.autograd.grad(loss, [x, *model.parameters()]), model[0].running_var


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_training_agrees_and_does_not_depend_on_the_threads(layout):
    x = torch.randn(8, 6, 90, 90, dtype=torch.float64).contiguous(memory_format=layout)
    expected, found = train(x), []
    with symsum.accelerate(min_elements=0):
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            found.append(train(x))
    torch.testing.assert_close(found[0], expected)
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)
