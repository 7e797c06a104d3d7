"""The edges of the switch: checkpoints, forks, freed storage, other libraries and panics."""

import itertools
import subprocess
import threading
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from table import ROWS
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import symsum
from symsum._compare.calls import Calls
from symsum.switch import control


@pytest.fixture(autouse=True)
def _off():
    with symsum.accelerate(False):
        yield


@pytest.mark.parametrize("on_in_forward", [True, False])
def test_a_checkpoint_may_straddle_the_switch(on_in_forward):
    def block(x):
        assert torch.isfinite(x).all()
        return x.sin().sin().sin()

    x = torch.randn(5000, requires_grad=True)
    with symsum.accelerate(on_in_forward):
        y = checkpoint(block, x, use_reentrant=False)
    with symsum.accelerate(not on_in_forward):
        assert_close(torch.autograd.grad(y.sum(), x), torch.autograd.grad(block(x).sum(), x))


def test_only_torchs_own_cpu_kernels_are_replaced(python):
    script = """
import torch, symsum
names = torch._C._dispatch_get_all_op_names()
before = {name: torch._C._dispatch_dump(name).splitlines() for name in names}
symsum.accelerate()
for name, old in before.items():
    new = {line for line in torch._C._dispatch_dump(name).splitlines() if "inactive" not in line}
    for key in {line.partition(":")[0] for line in new - set(old)}:
        assert any(line.startswith(key + ":") for line in old), (name, key)
        # Torch decomposes no op on the CPU that has a kernel for it, as `silu_backward` has.
        assert key == "CPU" or not any(line.startswith("CompositeImplicit") for line in old), name
        print(key)
model = type("Model", (torch.nn.Module,), {"forward": lambda _, x: x.isfinite()})()
program = torch.export.export(model, (torch.ones(3),)).run_decompositions()
assert "aten.isfinite" not in str(program.graph)
"""
    assert set(python("-c", script).split()) == {"CPU", "CompositeExplicitAutograd[alias]"}


def test_to_skip_isfinite_is_to_skip_its_parts():
    x = torch.randn(9)
    before = [control("_calls_taken", name) for name in control("_overrides")]
    with symsum.accelerate(skip="isfinite", min_elements=0):
        assert x.isfinite().tolist() == [True] * 9
    assert before == [control("_calls_taken", name) for name in control("_overrides")]


def test_an_op_that_another_library_overrides_stays_theirs(python):
    script = """
import os, torch, symsum
os.dup2(1, 2)
library, x = torch.library.Library("aten", "IMPL"), torch.ones(3)
library.impl("nonzero", lambda x: torch.tensor(1), "CPU")
library.impl("isinf", lambda x: torch.tensor(2), "CompositeExplicitAutograd")
def below(x):
    with torch._C._AutoDispatchBelowAutograd():
        return x.isnan()
library.impl("isnan", below, "AutogradCPU")
symsum.accelerate(min_elements=0)
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
library.impl("masked_fill.Scalar", lambda *_: torch.tensor(3), "CompositeExplicitAutograd")
print(x.nonzero().item(), x.isinf().item(), x.masked_fill(x > 0, 0).item(), x.isnan().any().item())
print(*map(torch.ops.symsum._calls_taken, ["isnan", "gt"]))
"""
    notice, *results = python("-W", "ignore", "-c", script).splitlines()[-3:]
    assert results == ["1 2 3 False", "0 1"]
    left = (f"{name} (another library overrides it)" for name in ("nonzero", "isnan", "isinf"))
    assert notice == "symsum: the switch leaves out " + ", ".join(left)


FORK = """
import os, signal, torch
torch.set_num_threads(2)
x = torch.from_numpy(__import__("numpy").ones((1000, 1000), "float32"))
def on():
    __import__("symsum").accelerate()
def fork(child):
    if os.fork() == 0:
        signal.alarm(60)
        child()
        os._exit(0)
    assert os.wait()[1] == 0
"""


@pytest.mark.parametrize(
    "program",
    [
        "on(); x.T.contiguous(); fork(x.exp); x.exp(); fork(x.T.contiguous)",
        "import symsum; x.exp(); fork(lambda: (on(), x.T.contiguous(), fork(x.exp)))",
        pytest.param(
            "x.exp(); fork(lambda: (on(), x.T.contiguous(), fork(x.T.contiguous)))",
            marks=pytest.mark.skipif(
                torch.__version__ >= "2.16", reason="torch transposes on its threads, and hangs too"
            ),
        ),
    ],
)
def test_a_forked_child_hangs_on_nothing_that_torch_does_not(python, program):
    assert python("-c", f"{FORK}{program}; print(x.T.contiguous().sum().item())") == "1000000.0\n"


@pytest.mark.parametrize(
    ("parent", "environment"),
    [
        ("import torch; torch.ones(10**6).exp()", {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}),
        ("import ctypes as c; c.CDLL(GOMP).GOMP_parallel(c.CDLL(None).getpid, None, 2, 0)", {}),
    ],
)
def test_a_child_that_inherits_openmp_can_import_and_fork(python, parent, environment):
    maps = Path("/proc/self/maps").read_text().split()
    library = next(name for name in maps if "libgomp" in name)
    script = f"""
import os, signal
GOMP = {library!r}
{parent}
if os.fork() == 0:
    signal.alarm(60)
    import symsum
    os._exit(0 if os.fork() == 0 else os.wait()[1])
print(os.wait()[1])
"""
    assert python("-c", script, OMP_NUM_THREADS="2", **environment) == "0\n"


@pytest.mark.parametrize("autoload", ["0", "1"])
def test_a_child_that_is_the_first_to_import_torch_gets_the_switch(python, autoload):
    script = """
import os
if os.fork() == 0:
    import symsum, torch
    symsum.accelerate(), torch.set_num_threads(2), torch.ones(10**6).nonzero()
    os._exit(torch.ops.symsum._calls_taken("nonzero"))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python("-c", script, TORCH_DEVICE_BACKEND_AUTOLOAD=autoload) == "1\n"


def test_two_storages_on_the_same_memory_are_left_to_torch():
    array = torch.rand(300, 300).numpy()
    before = control("_calls_taken", "copy")
    with symsum.accelerate(min_elements=0):
        torch.from_numpy(array).copy_(torch.from_numpy(array).T)
    assert control("_calls_taken", "copy") == before


def freed(x, keep=0):
    """Like `x`, at an offset into storage that then loses all but `keep` of it."""
    view = torch.cat([x.flatten()] * 2)[x.numel() :].view(x.shape)
    view.untyped_storage().resize_(int(2 * x.nbytes * keep))
    return view


@pytest.mark.parametrize(
    "call",
    [
        lambda x, mask: freed(x)[mask],
        lambda x, mask: freed(x).index_put_((mask,), x[mask]),
        lambda x, _: F.max_pool2d(freed(x), 2),
        lambda x, _: F.batch_norm(freed(x), None, None, training=True),
    ],
)
def test_freed_storage_gets_torchs_error(call):
    x, messages = torch.randn(8, 4, 32, 32), []
    for enabled in (False, True):
        with symsum.accelerate(enabled, min_elements=0), pytest.raises(RuntimeError) as error:
            call(x, x > 0)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
@pytest.mark.parametrize("keep", [0, 0.6])
def test_our_ops_refuse_freed_storage(row, keep):
    arguments = row.arguments(*row.inputs())
    for index in (i for i, x in enumerate(arguments) if torch.is_tensor(x)):
        damaged = [freed(x, keep) if i == index else x for i, x in enumerate(arguments)]
        with pytest.raises(RuntimeError, match=r"outside its storage|out of bounds for storage"):
            getattr(symsum, row.name)(*damaged, **row.kwargs)


@pytest.mark.parametrize(
    ("events", "ruling"),
    [
        ("call1 enter1 call2 enter2 exit1 exit2", [1, 1, 2, 2, 2, None]),
        ("call1 call2 enter2 enter1 exit2 exit1", [1, 2, 2, 2, 1, None]),
        ("call1 enter1 call2 exit1 enter2 exit2", [1, 1, 2, None, 2, None]),
        ("call3 call1 enter1 call4 call2 enter2 exit1 exit2", [3, 1, 1, 4, 2, 2, 2, 3]),
    ],
)
def test_the_newest_open_block_rules(events, ruling):
    blocks, found = {}, []

    def act(kind, number):
        if kind == "call":
            blocks[number] = symsum.accelerate(min_elements=number)
        else:
            getattr(blocks[number], f"__{kind}__")()

    for event in events.split():
        thread = threading.Thread(target=act, args=(event[:-1], int(event[-1])))
        thread.start()
        thread.join()
        found.append(control("_acceleration")[2])
        assert symsum.is_accelerated() == (found[-1] is not None)
    assert found == ruling


def test_a_block_outlasts_any_number_of_plain_calls():
    symsum.accelerate(min_elements=7)
    with symsum.accelerate(False):
        for number in range(1000):
            symsum.accelerate(min_elements=number)
    assert control("_acceleration") == (True, [], 7, False)


def normalised(x, weight, mean, variance, training):
    """Batch norm by its definition."""
    along = partial(torch.reshape, shape=[-1] + [1] * (x.dim() - 2))
    if training:
        variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
    return (x - along(mean)) / along(variance + 1e-5).sqrt() * along(weight)


def assert_gradients_are_right(x, grad, parameters, training, **options):
    weight, *statistics = parameters
    leaves = [x.requires_grad_(), weight.requires_grad_()]
    wide = [each.detach().double().requires_grad_() for each in leaves]
    y = normalised(*wide, *(each.double() for each in statistics), training)
    expected = torch.autograd.grad(y, wide, grad.double())
    with symsum.accelerate(**options):
        found = torch.autograd.grad(
            F.batch_norm(x, *statistics, weight, None, training), leaves, grad
        )
    for ours, exact in zip(found, expected, strict=True):
        assert_close(ours.double(), exact, rtol=0, atol=1e-5 * exact.abs().max().item())


#: Each makes an image of one sample and four channels, from its side.
IMAGES = [
    lambda n: torch.randn(1, 4, n, n),
    lambda n: torch.randn(n, n, 4).permute(2, 0, 1)[None],
    lambda n: torch.randn(1, n, n, 4).permute(0, 3, 1, 2),
    lambda n: torch.randn(4, n, n)[None].as_strided((1, 4, n, n), (1, n * n, n, 1)),
]


@pytest.mark.parametrize("side", [3, 64])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norms_gradients_are_right_in_every_layout(side, step, training):
    for make_x, make_grad in itertools.product(IMAGES, repeat=2):
        parameters = [(torch.rand(4 * step) + 0.5)[::step] for _ in range(3)]
        assert_gradients_are_right(make_x(side), make_grad(side), parameters, training)


@pytest.mark.parametrize(
    "shape", [(1, 4, 5, 1), (3, 4, 1, 1), (3, 1, 5, 2), (1, 4, 3, 1, 2), (1, 4, 5)]
)
def test_batch_norms_gradients_are_right_whatever_the_strides_of_unit_axes(shape):
    def laid_out(order):
        return torch.empty_permuted(shape, order).normal_()

    for order in itertools.permutations(range(len(shape))):
        for grad in (laid_out(order), torch.randn(shape), laid_out([0, *range(2, len(shape)), 1])):
            parameters = [torch.rand(shape[1]) + 0.5 for _ in range(3)]
            assert_gradients_are_right(laid_out(order), grad, parameters, training=True)


def test_batch_norms_gradients_do_not_underflow():
    x, grad = 1e10 * torch.randn(8, 4, 32, 32), 1e-25 * torch.randn(8, 4, 32, 32)
    parameters = [torch.ones(4) for _ in range(3)]
    assert_gradients_are_right(x, grad + 1e-35 * x, parameters, training=True, min_elements=0)


def test_a_panic_is_raised_and_nothing_runs_twice(python, tmp_path):
    """A thread pool that hands out tasks which do not exist makes the kernels panic."""
    pool = """
#include <stdint.h>
int torch_parallel_for(int64_t begin, int64_t end, int64_t grain,
                       void (*run)(int64_t, int64_t, void*), void* context) {
  run(end + 100, end + 101, context);
  return 0;
}"""
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "pool.so"]
    subprocess.run(command, input=pool, text=True, check=True)
    script = """
import torch, symsum
x, mask = torch.zeros(10**6), torch.ones(10**6, dtype=torch.bool)
symsum.accelerate()
try:
    x.index_put_((mask,), x + 1, accumulate=True)
except RuntimeError as error:
    print(error, x.numpy().max())
"""
    output = python("-c", script, LD_PRELOAD=str(tmp_path / "pool.so"))
    assert "internal error" in output
    assert output.endswith(" 0.0\n")


@pytest.mark.parametrize(
    ("name", "call", "why"),
    [
        ("norm", lambda: torch.ones(20000, 5, 3)[:, 1:].norm(dim=-1), "torch is as fast"),
        ("any", lambda: torch.ones(8, 50257, dtype=torch.uint8).any(0), "torch is as fast"),
        ("max_pool2d", lambda: F.max_pool2d(torch.ones(4, 64, 64), 33), "other arguments"),
    ],
)
def test_what_torch_does_faster_is_declined_without_an_exception(name, call, why):
    control("_compare", True)
    call()
    control("_compare", False)
    assert Calls.take().covered[name].declined == {why: 1}


@pytest.mark.parametrize("name", ["max", "sum"])
def test_reordered_results_need_little_more_memory_than_torchs(python, name):
    script = f"""
import re, torch, symsum
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
x = torch.randn(3000, 2, 6000).permute(2, 1, 0)
before = peak()
with symsum.accelerate(min_elements=0):
    found = x.{name}(1)
leaves = torch.utils._pytree.tree_leaves(found)
print((peak() - before) / sum(each.nbytes for each in leaves))
torch.testing.assert_close(found, x.{name}(1), rtol=0, atol=0)
"""
    assert float(python("-c", script)) < 1.2


def test_a_sum_that_fits_is_finite():
    x = torch.tensor([0, -3e38, 3e38, 3e38]).repeat(1000, 1)
    with symsum.accelerate():
        assert_close([x.sum(1), symsum.sum(x, 1), x.mean(1) * 4], [x[:, 3]] * 3)
