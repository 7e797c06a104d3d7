"""Signals during a call."""

import signal

import pytest
import torch

import symsum

SCRIPT = """
import os, signal, threading, torch, symsum

# A shell's background jobs start with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Each call would run for many minutes. If one is not interrupted, this kills the process.
signal.alarm(60)
rows = torch.randn(2**20).expand(4096, -1)
windows = torch.ones(2**23).unfold(0, 2**22, 1)
calls = [
    lambda: symsum.paired_rbf(rows[:, None], rows[None], 0.1),
    lambda: symsum.sum(windows, 1),
    lambda: symsum.count(windows, ">", 0),
]
for threads in (1, 2):
    torch.set_num_threads(threads)
    for call in calls:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            call()
        except KeyboardInterrupt:
            print(symsum.sum(torch.ones(2**23)).item())
"""


def test_ctrl_c_interrupts_a_long_call_and_the_next_one_works(python):
    assert python("-c", SCRIPT).split() == [str(2.0**23)] * 6


@pytest.fixture
def alarm():
    def start(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.005)

    before = signal.getsignal(signal.SIGALRM)
    yield start
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def time_out(*_):
    raise TimeoutError


def test_a_handlers_exception_comes_out_of_backward(alarm):
    a, b = (torch.randn(2048, 2048, requires_grad=True) for _ in range(2))
    loss = symsum.paired_rbf(a[:, None], b[None], 1e-4).sum()
    alarm(time_out)
    with pytest.raises(TimeoutError):
        loss.backward()
    assert a.grad is None


def test_a_handler_that_returns_lets_the_call_finish(alarm):
    x, windows = torch.ones(2, requires_grad=True), torch.ones(2**17).unfold(0, 2**16, 1)
    alarm(lambda *_: symsum.sum(x * 3).backward())
    assert symsum.sum(windows, 1).eq(2**16).all()
    assert x.grad.tolist() == [3, 3]


def test_a_call_in_place_is_never_left_half_done(alarm):
    x = torch.tensor([1.0, -3.0]).repeat(2**25, 1)
    alarm(time_out)
    with pytest.raises(TimeoutError):  # noqa: PT012
        symsum.symsum_(x)
        signal.pause()
    assert x.eq(x[0]).all()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_handler_runs_outside_torchs_parallel_loop(alarm, threads):
    """Inside one, to write to a lazy clone trips an internal assert."""
    torch.set_num_threads(threads)
    weight, windows, copies = torch.ones(4), torch.ones(2**17).unfold(0, 2**16, 1), []
    alarm(lambda *_: copies.append(torch._lazy_clone(weight).add_(1)))
    assert symsum.sum(windows, 1).eq(2**16).all()
    assert copies[0].tolist() == [2] * 4
