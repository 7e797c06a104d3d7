"""Turning the switch on and off, and the rest of PyTorch with it on."""

import contextlib
import itertools
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
import torch.nn.functional as F
from switch_calls import MAKERS
from table import needs_torchscript
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing import assert_close

import symsum
from symsum.switch import control

NAMES = control("_overrides")


@pytest.fixture(autouse=True)
def _off():
    with symsum.accelerate(False):
        yield


@contextlib.contextmanager
def taking(*names, among=NAMES):
    """Asserts that exactly these overrides take calls."""
    before = {name: control("_calls_taken", name) for name in among}
    yield
    assert {name for name in among if control("_calls_taken", name) > before[name]} == set(names)


def program(x):
    positive = torch.where(x > 0, x, 0.0)
    spread = x.masked_fill(x.isnan(), 1).var(-1) + x.max(-1).values * x.isfinite().all(-1)
    return positive.sum(-1) * x.mean(-1) + positive.count_nonzero(-1) + spread


PROGRAM = ("gt", "where", "sum", "mean", "count_nonzero", "isnan", "var", "max", "all")


def test_it_acts_at_once_and_a_context_restores_every_setting():
    x = torch.randn(9, 3)
    symsum.accelerate(skip=["mean"], min_elements=0)
    with contextlib.suppress(ZeroDivisionError), symsum.accelerate(False), taking():
        assert not symsum.is_accelerated()
        program(x)
        raise ZeroDivisionError
    assert symsum.is_accelerated()
    with taking("where", "sum", among=["where", "sum", "mean"]):
        program(x)


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.filterwarnings("ignore")
def test_a_skipped_op_is_left_alone_with_all_that_its_kernel_calls(name):
    for seed in range(40):
        function, arguments, keywords = MAKERS[name](random.Random(seed))
        wrong = contextlib.suppress(RuntimeError, IndexError, TypeError, ValueError)
        with symsum.accelerate(skip=name, min_elements=0), taking(among=[name]), wrong:
            function(*arguments, **keywords)
    x = torch.randn(9, 3)
    with symsum.accelerate(skip="mean", min_elements=0), taking():
        x.mean(1)


def test_the_thresholds():
    small, large = torch.randn(9, 3), torch.randn(100_000, 3)
    with symsum.accelerate():
        # These have a short path.
        with taking("gt", "eq", "ne", "add", "mul", "div"):
            program(small)
        with taking():
            program(small.double()), small.nonzero(), large.sum(), large.amax(), large + large
        with taking(*PROGRAM, among=PROGRAM):
            program(large)
    for least, names in [(27, ["sum", "mul"]), (28, [])]:
        with symsum.accelerate(min_elements=least), taking(*names):
            small.sum(), small * 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"skip": ["sum", "sin"]}, ValueError, "'sin' is not.*" + ", ".join(NAMES)),
        ({"skip": [torch.sum]}, TypeError, "skip takes names"),
        ({"min_elements": -1}, ValueError, "negative"),
        ({"min_elements": 0.5}, TypeError, "integer"),
        ({"exact": "no"}, TypeError, "exact must be True or False"),
        ({"enabled": "0"}, TypeError, "True or False"),
    ],
)
def test_bad_settings_change_nothing(options, error, message):
    with pytest.raises(error, match=message):
        symsum.accelerate(**options)
    assert control("_acceleration") == (False, [], None, False)


def test_exact_takes_only_what_gives_torchs_bits(python):
    x = torch.randn(100_000, 3)
    expected = program(x)
    with (
        symsum.accelerate(exact=True),
        taking("gt", "where", "count_nonzero", "isnan", "max", "all", among=PROGRAM),
    ):
        assert torch.equal(program(x), expected)
    script = "import torch; print(torch.ops.symsum._acceleration())"
    assert python("-c", script, SYMSUM_ACCELERATE="Exact") == "(True, [], None, True)\n"


def gradients(x):
    x = x.clone().requires_grad_()
    (first,) = torch.autograd.grad(program(x).square().sum(), x, create_graph=True)
    return first, *torch.autograd.grad(first.square().sum(), x)


@pytest.mark.parametrize(
    "run",
    [
        gradients,
        lambda x: torch.func.jvp(program, (x,), (x.cos(),)),
        torch.vmap(program),
        torch.func.jacrev(program),
        torch.func.functionalize(program),
        torch.inference_mode()(program),
        torch.autocast("cpu")(program),
        pytest.param(lambda x: torch.jit.trace(program, x[:1])(x), marks=needs_torchscript),
        lambda x: make_fx(program, tracing_mode="symbolic")(x)(x),
        lambda x: torch.compile(program, backend="aot_eager", fullgraph=True)(x),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_what_sits_above_the_kernels(run):
    x = torch.randn(4, 5, 3, dtype=torch.float64)
    expected = run(x)
    with symsum.accelerate(min_elements=0), taking(*PROGRAM, among=PROGRAM):
        assert_close(run(x), expected)


def test_inductor():
    def run(x):
        return program(x)[program(x).nonzero()[:, 0]]

    x = torch.randn(50, 3)
    expected = run(x)
    with symsum.accelerate(min_elements=0):
        assert_close(torch.compile(run)(x), expected)


@pytest.mark.filterwarnings("error::UserWarning")
def test_flipping_is_no_part_of_a_trace():
    def run(x):
        with symsum.accelerate():
            return x + symsum.is_accelerated()

    assert "symsum" not in make_fx(run)(torch.ones(1)).code
    with FakeTensorMode():
        run(torch.ones(1))
    assert torch.compile(run, backend="eager")(torch.ones(1)) == 2
    assert not symsum.is_accelerated()


def test_tensors_that_are_not_plain_memory():
    x = torch.randn(8, 3)
    others = [x.to_sparse(), torch._efficientzerotensor(8, 3), torch._neg_view(x), x.to("meta")]
    others += [x.view(8, 3, *[1] * 20), torch.nested.as_nested_tensor([x, x], layout=torch.jagged)]
    expected = [each.sum(-1) for each in others]
    with symsum.accelerate(min_elements=0):
        for each, theirs in zip(others, expected, strict=True):
            found = each.sum(-1)
            assert_close(*(y.values() if y.is_nested else y for y in (found, theirs)))


def test_tensors_with_symbolic_sizes():
    FakeTensorMode.cache_clear()
    mode = FakeTensorMode(shape_env=ShapeEnv())
    x = mode.from_tensor(torch.randn(5, 7), static_shapes=False)
    with symsum.accelerate(), mode:
        assert torch.empty_like(x).copy_(x).shape == x.shape
        assert x.t().contiguous().is_contiguous()


SHORT = {"add": lambda x: x + x, "mul": lambda x: x.mul_(2), "lt": lambda x: x < 1, "silu": F.silu}


@pytest.mark.parametrize("name", SHORT)
def test_the_short_path_heeds_the_settings(name):
    x = torch.randn(16, 64)
    with symsum.accelerate(min_elements=0), taking(name):
        SHORT[name](x)
    with symsum.accelerate(exact=True), taking(*{name} - {"silu"}):
        SHORT[name](x)
    with symsum.accelerate(skip=name), taking():
        SHORT[name](x)


def test_the_short_path_tells_autograd_of_a_write():
    y = torch.randn(9, requires_grad=True).exp()
    with symsum.accelerate(), torch.no_grad(), taking("add"):
        y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_small_operands_are_taken_where_that_wins():
    column, row, rows = torch.randn(300, 1), torch.randn(300), torch.randn(50, 10)
    with symsum.accelerate(), taking("lt", "mean"):
        found = column < row, rows.mean(1)
    assert_close(found, (column < row, rows.mean(1)))


def test_the_cast_inside_arithmetic_is_taken():
    x = torch.randn(300, 300)
    mask = x > 0
    with symsum.accelerate(), taking("copy"):
        found = x * mask
    assert torch.equal(found, x * mask)


@pytest.mark.parametrize("place", [0, 5, -1])
@pytest.mark.parametrize("extreme", [1e153, -1.7e308, torch.inf])
def test_statistics_that_overflow_are_torchs(extreme, place):
    x = torch.ones(4, 4, 1024, dtype=torch.float64)
    x.view(-1)[place] = extreme

    def statistics():
        running = [x.new_ones(4), x.new_ones(4)]
        out = torch.nn.functional.batch_norm(x, *running, training=True)
        return x.var(), x.std(0), torch.var_mean(x.float()), torch.std_mean(x, 0), running, out

    expected = statistics()
    with symsum.accelerate(min_elements=0):
        assert_close(statistics(), expected, equal_nan=True)


def test_batch_norm_with_a_weight_that_is_also_a_running_statistic():
    def results():
        torch.manual_seed(0)
        x, both = 3 * torch.randn(2, 4, 64, 64), torch.ones(4)
        return torch.native_batch_norm(x, both, None, torch.zeros(4), both, True, 0.1, 1e-5)

    expected = results()
    with symsum.accelerate(min_elements=0):
        assert_close(results(), expected)


def test_it_declines_while_subnormals_are_flushed():
    x = torch.full((9, 3), 1e-40)
    torch.set_flush_denormal(True)
    try:
        with symsum.accelerate(min_elements=0), taking():
            program(x), x.nonzero(), x.mul_(2), F.silu(x)
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize(
    "call",
    [
        lambda mask: torch.where(mask, 1.0, 0.0),
        lambda mask: mask > 0,
        lambda mask: mask.view(torch.uint8).masked_fill(mask, 1),
        lambda mask: mask.view(torch.uint8)[mask[:, 0]],
    ],
)
def test_no_memory_is_torchs_own_error(call):
    mask = torch.ones((), dtype=torch.bool).expand(2**15, 2**35)
    messages = []
    for enabled in (False, True):
        with symsum.accelerate(enabled), pytest.raises(RuntimeError) as error:
            call(mask)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_a_mask_that_another_thread_changes_never_overruns():
    x, mask = torch.arange(200_000), torch.zeros(200_000, dtype=torch.bool)
    storage = torch.full((200_200,), -1)

    def work():
        for _ in range(200):
            chosen = x[mask]
            assert (chosen.diff() > 0).all()
            storage[100:-100].masked_scatter_(mask, x).masked_fill_(mask, 7)

    with symsum.accelerate(), ThreadPoolExecutor(1) as pool, taking("index", among=["index"]):
        worker = pool.submit(work)
        while not worker.done():
            mask.numpy()[:] = not mask[0]
        worker.result()
    assert storage[:100].tolist() == storage[-100:].tolist() == [-1] * 100


@pytest.mark.usefixtures("huge")
def test_selections_past_two_to_the_31():
    x, mask = torch.zeros(2**31 + 100, dtype=torch.uint8), torch.ones(2**31 + 100, dtype=torch.bool)
    x[-3:], mask[5], mask[-2] = torch.tensor([1, 2, 3]), False, False
    names = ["index", "masked_fill", "gt", "any"]
    with symsum.accelerate(), taking(*names, among=names):
        chosen = x[mask]
        assert (len(chosen), chosen[-3:].tolist()) == (2**31 + 98, [0, 1, 3])
        assert (x > 2).any()
        assert x.argmax() == 2**31 + 99
        assert x.masked_fill_(mask, 9)[-3:].tolist() == [9, 2, 9]


def test_a_dispatch_mode_hears_the_same_ops():
    x = torch.randn(5, 3)
    expected = make_fx(program)(x).code
    with symsum.accelerate(min_elements=0):
        assert make_fx(program)(x).code == expected


def test_it_can_be_flipped_while_threads_run_ops():
    x = torch.randint(-5, 5, (30_000, 3)).double()
    expected = program(x), x.nonzero()

    def work():
        for _ in range(40):
            assert_close((program(x), x.nonzero()), expected)

    with ThreadPoolExecutor(3) as pool, taking(*PROGRAM, among=PROGRAM):
        workers, turns = [pool.submit(work) for _ in range(3)], itertools.count()
        while wait(workers, timeout=0.001).not_done:
            turn = next(turns)
            symsum.accelerate(turn % 3 > 0, skip=NAMES[turn % len(NAMES)])
        for worker in workers:
            worker.result()


def test_the_first_flip_is_silent_and_safe_beside_threads(python):
    script = """
import os, threading, torch, symsum
os.dup2(1, 2)
torch.set_warn_always(True)
x, done, wrong = torch.ones(5000, 2), [], []
def work():
    while not done:
        wrong.extend(set(x.sum(1).tolist()) - {2})
threads = [threading.Thread(target=work) for _ in range(3)]
for thread in threads: thread.start()
symsum.accelerate()
done.append(x.nonzero())
for thread in threads: thread.join()
print(wrong)
"""
    assert python("-W", "error", "-c", script) == "[]\n"


WORKERS = """
import sys, torch

def taken(_):
    count = torch.ops.symsum._calls_taken
    before = count("sum")
    assert torch.ones(100_000, 3).sum(1).eq(3).all()
    return count("sum") - before

if __name__ == "__main__":
    loaders = [
        torch.utils.data.DataLoader([0], num_workers=1, collate_fn=taken, multiprocessing_context=c)
        for c in ("fork", "spawn")
    ]
    print([taken(0), *(n for loader in loaders for n in loader)])
"""


def test_the_variable_reaches_a_program_and_its_workers(python, tmp_path):
    (tmp_path / "train.py").write_text(WORKERS)
    assert python("train.py", SYMSUM_ACCELERATE="1") == "[1, 1, 1]\n"


@pytest.mark.parametrize(
    ("first", "value", "expected"),
    [("torch", "", "False False"), ("torch", "0", "False False"), ("symsum", "1", "True True")],
)
def test_the_variable_and_the_order_of_imports(python, first, value, expected):
    script = f"""
import os; os.dup2(1, 2)
import sys, {first}
loaded = "symsum" in sys.modules
import symsum
print(loaded, symsum.is_accelerated())
"""
    assert python("-W", "error", "-c", script, SYMSUM_ACCELERATE=value) == expected + "\n"


@pytest.mark.parametrize(
    ("environment", "cause"),
    [({"SYMSUM_SIMD": "mmx"}, "SYMSUM_SIMD"), ({"SYMSUM_ACCELERATE": "2"}, "not 1, 0 or exact")],
)
def test_a_switch_that_cannot_start_leaves_torch_working(environment, cause):
    result = subprocess.run(
        [sys.executable, "-W", "error", "-c", "import torch; print(torch.ones(3).sum().item())"],
        env=os.environ | {"SYMSUM_ACCELERATE": "1"} | environment,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (0, "3.0\n")
    assert cause in result.stderr
