"""The row-paired kernels against their definitions."""

import math
from functools import partial

import pytest
import reference
import torch
from table import FLOATS, with_gradients
from torch.testing import assert_close

import symsum


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("gamma", [0.05, 1e-6, -1.0])
@pytest.mark.parametrize(
    "shapes",
    [
        [(9,), (9,)],
        [(700, 2), (700, 2)],
        [(6, 1, 37), (5, 37)],
        [(4, 0), (4, 0)],
        [(0, 1, 3), (2, 3)],
    ],
)
def test_values_and_gradients_against_float64(dtype, gamma, shapes):
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    found = with_gradients(lambda a, b: symsum.paired_kernel(a, b, gamma), inputs)
    expected = with_gradients(
        lambda a, b: reference.paired_kernel(a.double(), b.double(), gamma).to(dtype), inputs
    )
    assert_close(found, expected)


@pytest.mark.parametrize("value", [0.4, 0.0, -300.0])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_tensor_gamma_chooses_the_kernel_and_gets_its_gradient(value, create_graph):
    a, b = torch.randn(2, 6, 3, requires_grad=True)
    gamma = torch.tensor([value], dtype=torch.float64, requires_grad=True)
    found, expected = symsum.paired_kernel(a, b, gamma), reference.paired_kernel(a, b, gamma[0])
    assert_close(found, expected)
    assert_close(
        torch.autograd.grad(found.sum(), (a, b, gamma), create_graph=create_graph),
        torch.autograd.grad(expected.sum(), (a, b, gamma), materialize_grads=True),
    )


def test_the_bare_operator_keeps_a_tensor_gamma_in_the_graph():
    a, gamma = torch.randn(3, 2), torch.tensor(0.5, requires_grad=True)
    assert torch.ops.symsum.paired_rbf(a, -a, gamma).requires_grad
    assert_close(torch.ops.symsum.paired_rbf(a, -a, 1), reference.paired_rbf(a, -a, 1))


def test_a_gram_matrix_allocates_its_output_and_its_gradients():
    a, b = (torch.randn(2000, 100, requires_grad=True) for _ in range(2))
    gamma = torch.tensor(0.01, requires_grad=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        gram = symsum.paired_rbf(a[:, None], b[None], gamma)
        gram.sum().backward()
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    assert gram.nbytes <= allocated <= gram.nbytes + 2 * (a.nbytes + b.nbytes)
    assert_close(gram[7], reference.paired_rbf(a[7], b, gamma))
    assert_close(
        a.grad[7], torch.autograd.grad(reference.paired_rbf(a[7], b, gamma).sum(), a)[0][7]
    )


@pytest.mark.parametrize(
    ("x2", "gamma", "message"),
    [
        (torch.ones(2, 4), 1.0, r"one width, got shapes \[2, 3\] and \[2, 4\]"),
        (torch.ones(2, 1), 1.0, "one width"),
        (torch.ones(()), 1.0, "one width"),
        (torch.ones(5, 3), 1.0, "do not broadcast"),
        (torch.ones(2, 3).double(), 1.0, "dtype Float but x2 has Double"),
        (torch.ones(2, 3, device="meta"), 1.0, "x1 is on cpu but x2 is on meta"),
        (torch.ones(2, 3), torch.ones(2), "gamma must have one element"),
    ],
)
def test_bad_input(x2, gamma, message):
    with pytest.raises(RuntimeError, match="paired_rbf: .*" + message):
        symsum.paired_rbf(torch.ones(2, 3), x2, gamma)


def test_integers_are_refused():
    with pytest.raises(RuntimeError, match="paired_linear: unsupported dtype Long"):
        symsum.paired_linear(torch.ones(3).long(), torch.ones(3).long())


def test_a_very_long_row_stays_accurate():
    x = torch.full((2**24,), 0.1)
    assert_close(symsum.paired_linear(x, x).double(), x.double().square().sum(), rtol=1e-6, atol=0)


def test_a_huge_gamma_has_gradients_of_zero():
    a, gamma = torch.ones(3, 2, requires_grad=True), torch.tensor(2e38, requires_grad=True)
    grads = torch.autograd.grad(symsum.paired_rbf(a, torch.zeros(3, 2), gamma).sum(), (a, gamma))
    assert all(grad.eq(0).all() for grad in grads)


@pytest.mark.parametrize("name", ["paired_rbf", "paired_linear", "paired_kernel"])
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_under_autocast_two_dtypes_meet_in_float32(name, half):
    inputs = [torch.randn(5, 7, dtype=dtype, requires_grad=True) for dtype in (half, torch.float32)]
    gamma = [] if name == "paired_linear" else [0.1]

    @torch.autocast("cpu", half)
    def ours(a, b):
        return getattr(symsum, name)(a, b, *gamma)

    expected = with_gradients(lambda a, b: getattr(reference, name)(a.float(), b, *gamma), inputs)
    for function in (ours, torch.compile(ours, fullgraph=True, backend="aot_eager")):
        assert_close(with_gradients(function, inputs), expected)


def test_gammas_gradient_over_more_batches_than_are_held_at_once():
    a, b = torch.zeros(1, 2048).expand(140_000, -1), torch.full((2048,), 2**-5.5)
    gamma = torch.tensor(1.0, requires_grad=True)
    symsum.paired_rbf(a, b, gamma).sum().backward()
    assert gamma.grad.item() == pytest.approx(-140_000 / math.e, rel=1e-5)


@pytest.mark.parametrize("width", [16, 100, 1024])
def test_a_gram_matrix_is_accurate_far_from_zero(width):
    centres = 100 * torch.randn(2, width)
    a, b = (centres.repeat(n, 1) + torch.randn(2 * n, width) for n in (30, 50))
    a, b, gamma = a[:, None].requires_grad_(), b[None].requires_grad_(), 0.5 / width
    found = with_gradients(partial(symsum.paired_rbf, gamma=gamma), (a, b))
    exact = with_gradients(partial(reference.paired_rbf, gamma=gamma), (a.double(), b.double()))
    assert (found[0] - exact[0]).abs().max() < 1.5e-7
    for ours, theirs in zip(found[1:], exact[1:], strict=True):
        assert (ours - theirs).abs().max() < 1e-6 * theirs.abs().max()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rows", [32, 100])
def test_a_gram_matrix_whose_gradient_is_laid_out_as_an_input(dtype, rows):
    a, b, grad = (torch.randn(n, 32).to(dtype) for n in (rows, 32, rows))

    def gradients(function, dtype):
        pair = [x.to(dtype, copy=True).requires_grad_() for x in (a[:, None], b[None])]
        return [x.float() for x in torch.autograd.grad(function(*pair, 0.02), pair, grad.to(dtype))]

    exact = gradients(reference.paired_rbf, torch.float64)
    assert_close(gradients(symsum.paired_rbf, dtype), exact, atol=1e-3, rtol=1e-2)
