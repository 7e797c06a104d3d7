"""Each way that torch's users spell a call."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import symsum

X = torch.tensor([[1.0, 0.0, -2.0], [0.0, 4.0, 0.5]])
MASK = X > 0

REDUCTIONS = [
    lambda f: f(input=X),
    lambda f: f(x=X, dim=1),
    lambda f: f(X, axis=0),
    lambda f: f(X, axis=(0, 1)),
    lambda f: f(X, torch.tensor(1)),
    lambda f: f(X, (torch.tensor(0),)),
    lambda f: f(X, np.int32(-1)),
]
SUMS = [
    lambda f: f(X, axis=1, keepdims=True),
    lambda f: f(X, torch.tensor([1]), keepdims=False),
    lambda f: f(X, dtype=float),
    lambda f: f(X, 0, dtype=complex),
    lambda f: f(X, 0, out=torch.empty(0)),
    lambda f: f(X, 1, out=torch.empty(2, 2, dtype=torch.float64)[:, 0]),
]
CALLS = [
    *((name, call) for name in ("sum", "mean", "count_nonzero") for call in REDUCTIONS),
    *((name, call) for name in ("sum", "mean") for call in SUMS),
    ("sum", lambda f: f(X, dtype=int)),
    ("sum", lambda f: f(X, 1, dtype=bool)),
    ("nonzero", lambda f: f(input=X, as_tuple=True)),
    ("nonzero", lambda f: f(X, out=torch.empty(0, dtype=torch.int64))),
    ("where", lambda f: f(condition=MASK)),
    ("where", lambda f: f(condition=MASK, input=X, other=-X)),
    ("where", lambda f: f(MASK, X, other=2)),
    ("where", lambda f: f(MASK, self=2, other=X)),
    ("where", lambda f: f(MASK, X, np.True_)),
    ("where", lambda f: f(MASK, np.float32(0.5), X)),
    ("where", lambda f: f(MASK, X, -X, out=torch.empty(0))),
]


@pytest.mark.parametrize(("name", "call"), CALLS)
def test_torchs_spellings(name, call):
    assert_close(call(getattr(symsum, name)), call(getattr(torch, name)))


def test_the_packages_own_names_and_numpy_scalars():
    assert_close(symsum.where(cond=MASK, a=X, b=0), X.relu())
    assert_close(symsum.where(MASK, np.True_, np.False_), MASK)
    assert symsum.count(MASK, "==", np.True_) == len(symsum.find(MASK, "==", np.True_)[0]) == 3
    assert_close(symsum.paired_rbf(X, -X, np.float32(0.5)), symsum.paired_rbf(X, -X, 0.5))


def test_out_is_written_and_returned_even_if_it_is_an_input():
    out = X.clone()
    assert symsum.where(MASK, 7.0, out, out=out) is out
    assert_close(out, torch.where(MASK, 7.0, X))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda out: symsum.sum(), TypeError, "exactly one of x and input"),
        (lambda out: symsum.mean(X, input=X), TypeError, "exactly one of x and input"),
        (lambda out: symsum.sum(X, 0, axis=1), TypeError, "dim and axis"),
        (lambda out: symsum.where(MASK, X, X, other=X), TypeError, "b and other"),
        (lambda out: symsum.sum(X, 0, dtype=float, out=out), RuntimeError, "must be torch.float64"),
        (lambda out: symsum.nonzero(X, out=out), RuntimeError, "must be torch.int64"),
        (lambda out: symsum.nonzero(X, as_tuple=True, out=out), RuntimeError, "as_tuple"),
        (lambda out: symsum.sum(X.clone().requires_grad_(), 0, out=out), RuntimeError, "different"),
    ],
)
def test_bad_spellings_leave_out_unchanged(call, error, message):
    out = torch.ones(3)
    with pytest.raises(error, match=message):
        call(out)
    assert out.tolist() == [1, 1, 1]


@pytest.mark.parametrize("value", [1, 0.5, True, np.float32(2), np.True_, torch.tensor(0.5)])
def test_no_call_finds_its_overload_by_failing(value, monkeypatch):
    """A packet tries each overload in turn, and each failure costs a C++ exception."""
    expected = torch.where(MASK, X, float(value))
    monkeypatch.delattr(torch._ops.OpOverloadPacket, "__call__")
    assert_close(symsum.where(MASK, X, value), expected)
    assert_close(symsum.where(~MASK, value, X), expected)
    symsum.where(MASK, value, value)
    symsum.find(X, ">", value)
    symsum.count(X, ">", value)
    symsum.paired_rbf(X, X, value)
    symsum.paired_kernel(X, X, value)


def test_fx_takes_a_number_or_a_tensor_for_one_placeholder():
    def function(x, value):
        found = symsum.count(x, ">", value) + symsum.find(x, ">", value)[0].sum()
        return found + symsum.where(x > 0, x, value).sum() + symsum.paired_rbf(x, -x, value)

    traced = torch.fx.symbolic_trace(function)
    for value in (0.25, torch.tensor(0.75)):
        assert_close(traced(X, value), function(X, value))
