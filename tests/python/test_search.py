"""Finding, counting and selecting, against torch."""

import itertools
import math
import threading
from functools import partial

import numpy as np
import pytest
import reference
import torch
from table import FLOATS, INTEGERS, layouts, misaligned
from torch.testing import assert_close

import symsum

assert_equal = partial(assert_close, rtol=0, atol=0, equal_nan=True)
every_dtype = pytest.mark.parametrize("dtype", FLOATS + INTEGERS)


def sample(shape, dtype):
    values = [0.0, -0.0, 0.0, 0.1, 1, 2, 100, -3]
    if dtype.is_floating_point:
        values += [math.nan, math.inf, -math.inf, 1e-42]
    values = torch.tensor(values, dtype=torch.float64)
    if dtype == torch.uint8:
        values = values.abs()
    return values[torch.randint(len(values), shape)].to(dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.complex64])
@pytest.mark.parametrize("shape", [(), (0,), (70,), (3, 0, 2), (5, 1, 33), (3, 4, 5, 6)])
def test_nonzero_and_count_nonzero(dtype, shape):
    for x in layouts(sample(shape, dtype)):
        expected = torch.nonzero(x)
        assert_equal(symsum.nonzero(x), expected, check_stride=expected.numel() > len(shape))
        assert_equal(symsum.nonzero(x, as_tuple=True), torch.nonzero(x, as_tuple=True))
        assert_equal(symsum.where(x), torch.where(x))
        for dim in [None, -1, (0, 2)][: 2 + (x.dim() > 2)]:
            assert_equal(symsum.count_nonzero(x, dim), torch.count_nonzero(x, dim))


@every_dtype
@pytest.mark.parametrize("op", reference.COMPARISONS)
def test_find_and_count_convert_as_torch_does(dtype, op):
    x = sample((9, 31), dtype).T
    for value in [0, -0.0, 0.1, 1, True, 2.0, 99.5, 100, 1e-42, 1e30, math.inf, math.nan]:
        assert_equal(symsum.find(x, op, value), reference.find(x, op, value))
        assert_equal(symsum.find(x, op, value, flat=True), reference.find(x, op, value, flat=True))
        assert_equal(symsum.count(x, op, value), reference.count(x, op, value))


@every_dtype
@pytest.mark.parametrize("op", ["==", "<", ">="])
def test_a_tensor_threshold_counts_as_its_number_even_in_a_batch(dtype, op):
    x = sample((9, 31), dtype)
    batches = [sample((12,), each) for each in FLOATS + INTEGERS] + [torch.tensor([256, -1, 2**40])]
    for values in batches:
        expected = torch.stack([symsum.count(x, op, value) for value in values.tolist()])
        assert_equal(torch.stack([symsum.count(x, op, value) for value in values]), expected)
        assert_equal(torch.vmap(partial(symsum.count, x, op))(values), expected)
        assert_equal(symsum.find(x, op, values[:1, None]), symsum.find(x, op, values[0].item()))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("threads", [1, 2])
def test_flushed_subnormals_are_zeros_as_in_torch(dtype, threads):
    least = torch.finfo(dtype).smallest_normal
    values = [0, least / 4, -least / 4, least, -least, 1]
    x = torch.tensor(values, dtype=torch.float64).to(dtype).repeat(20_000, 1)
    calls = [lambda m: m.nonzero(x), lambda m: m.count_nonzero(x), lambda m: m.count_nonzero(x, 1)]
    for op, value in itertools.product(reference.COMPARISONS, values):
        calls += [
            lambda m, o=op, v=value: m.count(x, o, v),
            lambda m, o=op, v=value: m.find(x, o, v),
        ]
    # The mode is each thread's own. Torch's answer is that of one thread; ours, the caller's.
    torch.set_num_threads(2)
    x.sum()
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        for call in calls:
            torch.set_num_threads(1)
            expected = call(reference)
            torch.set_num_threads(threads)
            assert_equal(call(symsum), expected)
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_integer_out_of_range_is_compared_exactly(dtype):
    x = sample((40,), dtype)
    beyond = 2 ** (8 * dtype.itemsize)
    for op, value, expected in [
        ("<", beyond, 40),
        ("==", beyond, 0),
        (">", -beyond, 40),
        ("<", 2**63, 40),
    ]:
        assert symsum.count(x, op, value) == len(symsum.find(x, op, value)[0]) == expected
        assert torch.vmap(partial(symsum.count, op=op, value=value))(x[None]) == expected


@pytest.mark.parametrize("default", FLOATS)
def test_integers_meet_floats_in_the_default_dtype(default):
    x = torch.arange(2**24 - 4, 2**24 + 4)
    torch.set_default_dtype(default)
    try:
        assert symsum.count(x, "==", 2.0**24) == reference.count(x, "==", 2.0**24)
    finally:
        torch.set_default_dtype(torch.float32)


def test_any_nonzero_byte_is_true_and_memory_may_be_misaligned():
    mask = torch.tensor([0, 2, 255, 0] * 50, dtype=torch.uint8).view(torch.bool)
    assert symsum.count(mask, "==", True) == symsum.count_nonzero(mask) == 100
    assert symsum.where(mask, 1, 0).tolist() == [0, 1, 1, 0] * 50
    x = sample((300,), torch.float64)
    assert_equal(symsum.nonzero(misaligned(x)), x.nonzero())


def test_where_broadcasts_and_promotes_as_torch_does():
    operands = [True, 3, 0.5, 1j, torch.tensor(2.5, dtype=torch.float64), torch.tensor(7)]
    operands += [sample((4, 1, 70), dtype) for dtype in FLOATS + INTEGERS]
    for cond in (torch.rand(3, 70) < 0.5, torch.tensor(False)):
        for a, b in itertools.product(operands, repeat=2):
            assert_equal(symsum.where(cond, a, b), torch.where(cond, a, b))


def test_where_keeps_the_layout_and_does_not_leak_gradients():
    a = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last).requires_grad_()
    b = torch.randn(5, dtype=torch.float64, requires_grad=True)
    found, expected = symsum.where(a > 0, a, b), torch.where(a > 0, a, b)
    assert found.stride() == expected.stride()
    grad = torch.full_like(found, math.inf)
    assert_equal(*(torch.autograd.grad(y, (a, b), grad) for y in (found, expected)))


def test_an_input_that_changes_meanwhile_cannot_overrun_the_output():
    x, done = torch.zeros(1 << 20), threading.Event()

    def flicker():
        while not done.is_set():
            x.fill_(1).zero_()

    thread = threading.Thread(target=flicker)
    thread.start()
    try:
        for _ in range(50):
            found = symsum.nonzero(x)[:, 0]
            assert torch.cat([found, torch.tensor([len(x)])]).diff().gt(0).all()
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: symsum.find(x, "=", 0), RuntimeError, "find: op must be one of .* got '='"),
        (lambda x: symsum.count(x, "lt", 0), RuntimeError, "count: op must be one of"),
        (lambda x: symsum.count(x, "<", x), RuntimeError, "count: value must have one element"),
        (lambda x: symsum.where(x, x, x), RuntimeError, "condition must be bool, got Float"),
        (lambda x: symsum.where(x > 0, x, x.T), RuntimeError, r"\[3, 2\] do not broadcast"),
        (lambda x: symsum.where(x > 0, x), TypeError, "both a and b"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(2, 3))


@pytest.mark.usefixtures("huge")
def test_past_two_to_the_31_elements():
    x = torch.zeros(3, 2**30 + 5, dtype=torch.bool)
    x[0, 1] = x[2, 7] = x[2, -1] = True
    assert symsum.nonzero(x).tolist() == [[0, 1], [2, 7], [2, 2**30 + 4]]
    assert symsum.find(x, "==", True, flat=True).tolist() == [1, 2**31 + 17, x.numel() - 1]
    assert symsum.count(x, "==", False) == x.numel() - 3
    assert symsum.count_nonzero(symsum.where(x, False, True), 1).tolist() == [
        2**30 + k for k in (4, 5, 3)
    ]


def test_numpy_scalars_and_computed_thresholds():
    x = torch.randn(5, 6)
    for value in (x.mean(), x.numpy().mean(), np.int64(1)):
        assert_equal(symsum.find(x, ">", value), torch.where(x > value))
        assert_equal(symsum.where(x > 0, x, value), torch.where(x > 0, x, float(value)))
    assert_close(symsum.sum(x, np.int64(1)), x.sum(1))
    assert_equal(symsum.count_nonzero(x, np.int64(1)), x.count_nonzero(1))
    assert symsum.count(torch.tensor([2**63], dtype=torch.uint64), "==", 2**63) == 1


def test_where_has_torchs_strides():
    x = torch.randn(2, 3, 4, 5)
    conditions = [
        *layouts(x > 0),
        x[0, 0] > 0,
        (x[0] > 0).permute(2, 1, 0).contiguous().permute(2, 1, 0),
    ]
    for cond, a, b in itertools.product(conditions, layouts(x), [0.0, x[:, :1], x]):
        assert symsum.where(cond, a, b).stride() == torch.where(cond, a, b).stride()
