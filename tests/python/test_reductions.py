"""`sum` and `mean` against torch's."""

import itertools

import pytest
import torch
from table import FLOATS, INTEGERS, layouts, misaligned
from torch.testing import assert_close

import symsum

DTYPES = [*FLOATS, *INTEGERS, torch.complex64]
both = pytest.mark.parametrize("name", ["sum", "mean"])


@both
@pytest.mark.parametrize("shape", [(), (5,), (3, 0), (2, 1, 7), (3, 4, 5, 18)])
def test_every_set_of_dims(name, shape):
    axes = range(-len(shape), 0)
    subsets = [
        list(dims) for n in range(len(shape) + 1) for dims in itertools.combinations(axes, n)
    ]
    for x in layouts(torch.randn(shape)):
        for dim, keepdim in itertools.product([None, 0, *subsets], [False, True]):
            found = getattr(symsum, name)(x, dim, keepdim)
            assert_close(found, getattr(torch, name)(x, dim, keepdim), equal_nan=True)
            assert found.is_contiguous()


@both
@pytest.mark.parametrize("source", DTYPES)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_dtype_rules(name, source):
    x = (torch.randint(100, (7, 9)) / 4).to(source)
    for dtype in [None, *DTYPES]:
        try:
            expected = getattr(torch, name)(x, 1, dtype=dtype)
        except RuntimeError:
            with pytest.raises(RuntimeError, match=r"mean: .* floating point or complex"):
                getattr(symsum, name)(x, 1, dtype=dtype)
        else:
            assert_close(getattr(symsum, name)(x, 1, dtype=dtype), expected)


@both
@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS])
@pytest.mark.parametrize("dtype", FLOATS)
def test_no_pair_of_dtypes_loses_what_torch_keeps(name, source, dtype):
    # Terms that a narrow accumulator drops, that overflow a narrow input, and that it rounds.
    rows = [
        [2048, 2**-14],
        [7e4, 0],
        [7e4, -7e4],
        [2**30, 1],
        [2049, -2048],
        [257, -256],
        [3e38, 1],
    ]
    x = torch.tensor(rows, dtype=torch.float64).to(source)
    wide = torch.cat([x, x.new_zeros(len(x), 62)], 1)
    for terms, dim in [(x, 1), (x.T.contiguous(), 0), (wide, 1)]:
        found, expected = (getattr(each, name)(terms, dim, dtype=dtype) for each in (symsum, torch))
        # Integers are summed exactly, where torch rounds each first.
        slack = 0 if source.is_floating_point else torch.finfo(dtype).eps
        assert_close(found, expected, rtol=slack, atol=0, equal_nan=True)


@both
def test_gradients_through_a_change_of_dtype(name):
    x = torch.randn(3, 4, dtype=torch.bfloat16, requires_grad=True)
    results = [getattr(module, name)(x, 0, dtype=torch.float64) for module in (symsum, torch)]
    assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in results))
    assert not symsum.sum(x, dtype=torch.int32).requires_grad


def test_float32_error_on_2_to_the_26_values():
    x = torch.rand(2**26)
    exact = x.double()
    for shape, dims in [
        ((-1,), (0,)),
        ((-1, 2), (0,)),
        ((2, -1), (1,)),
        ((-1, 2048), (0,)),
        ((-1, 2, 4), (0, 2)),
        ((-1, 2, 64), (0, 2)),
        ((-1, 4, 8, 2), (0, 2)),
    ]:
        found = symsum.sum(x.view(shape), dims).double()
        assert_close(found, exact.view(shape).sum(dims), rtol=1e-6, atol=0)
    assert symsum.sum(torch.ones(2**25, 2), 0).tolist() == [2**25] * 2


def test_halves_round_once_and_a_mean_does_not_overflow():
    x = torch.full((100_000,), 3.0, dtype=torch.float16)
    assert (symsum.mean(x).item(), symsum.sum(x[:20_000]).item()) == (3, 60_000)


def test_misaligned_memory_and_true_bytes():
    x = torch.randn(300, 5)
    assert_close(symsum.sum(misaligned(x), 1), x.sum(1))
    assert symsum.sum(torch.tensor([0, 2, 255], dtype=torch.uint8).view(torch.bool)) == 2


@pytest.mark.parametrize("name", ["sum", "mean", "count_nonzero"])
def test_bad_dims(name):
    function, x = getattr(symsum, name), torch.ones(2, 3)
    with pytest.raises(IndexError, match=rf"{name}: dim out of range .* got 2"):
        function(x, (0, 2))
    with pytest.raises(RuntimeError, match=f"{name}: dim 1 appears multiple times"):
        function(x, (1, -1))


@pytest.mark.usefixtures("huge")
def test_past_two_to_the_31_elements():
    x = torch.ones(2**21 + 1, 1024, dtype=torch.uint8)
    x[-1, -1] = 5
    assert symsum.sum(x) == x.numel() + 4
    assert symsum.sum(x, 0)[-2:].tolist() == [len(x), len(x) + 4]
    assert symsum.sum(x, 1)[-2:].tolist() == [1024, 1028]
