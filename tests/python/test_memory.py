"""The switch's memory pool. Each test that counts memory has a process of its own."""

import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import symsum

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the pool is for x86-64")

PRELUDE = """
import os, random, re, resource, time, torch, symsum
MIB = 2**20
def mib(field, file="status"):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/" + file).read())[1]) / 1024
def held():
    return mib("RssAnon") - START
def faults(call):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    call()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
def marked_for_huge_pages():
    pattern, maps = r"^(\\w+)-(\\w+) (?:.*\\n)+?VmFlags:(.*)", open("/proc/self/smaps").read()
    found = re.findall(pattern, maps, re.M)
    return [range(int(start, 16), int(end, 16)) for start, end, flags in found if " hg" in flags]
def block(size):
    return torch.ones(int(size * MIB), dtype=torch.uint8)
block(0.2), symsum.is_accelerated()
START = mib("RssAnon")
"""


@pytest.fixture
def run(python):
    """Runs a script that asserts, after the helpers above."""
    return lambda script, **environment: python("-c", PRELUDE + script, **environment)


@pytest.mark.parametrize("huge_pages", ["1", "0"])
def test_freed_memory_is_reused_whatever_the_sizes(run, huge_pages):
    script = """
symsum.accelerate()
outer, middle, other = block(100), block(40), block(100)
del outer, other
assert faults(lambda: block(60)) < 10
# This fits in neither gap. Only the pages at its ends are new.
assert faults(lambda: block(180)) < 1100
assert held() < 260
assert middle.eq(1).all()
"""
    run(script, SYMSUM_HUGEPAGES=huge_pages)


def test_it_can_be_emptied_skipped_and_turned_off(run):
    run("""
for end in (symsum.empty_cache, lambda: symsum.accelerate(False)):
    symsum.accelerate()
    block(200)
    assert held() > 190
    end()
    assert held() < 10
with symsum.accelerate():
    survivor = block(200)
assert survivor.eq(1).all()
del survivor
assert held() < 10
symsum.accelerate(skip=["memory"])
block(200)
assert held() < 10
""")


def test_idle_memory_is_offered_back_at_once_and_returned_soon(run):
    run("""
symsum.accelerate()
blocks = [block(size) for size in (300, 0.5, 7, 1.5) * 2] + [block(0.3) for _ in range(300)]
kept = blocks[8::10]
del blocks
assert mib("LazyFree", "smaps_rollup") > 560
threads, deadline = len(os.listdir("/proc/self/task")), time.time() + 15
while held() > 30 or len(os.listdir("/proc/self/task")) == threads:
    assert time.time() < deadline
    time.sleep(0.2)
assert all(each.eq(1).all() for each in kept)
""")


@pytest.mark.parametrize("size", ["2 ** rng.uniform(-3, 5.5)", "step / 16 + rng.random()"])
def test_the_peak_follows_what_is_in_use(run, size):
    run(f"""
symsum.accelerate()
rng, blocks, in_use, peak = random.Random(0), [None] * 16, 0, 0
for step in range(500):
    blocks[rng.randrange(16)] = new = block({size})
    in_use = max(in_use, sum(each.nbytes for each in [*blocks, new] if each is not None) / MIB)
    peak = max(peak, held())
assert peak < 1.15 * in_use, (peak, in_use)
""")


@pytest.mark.parametrize(
    "make",
    [
        "c = torch.empty(16, 2, 32, 4096, 128); c[:, :, :, :16] = 1",
        "c = [torch.empty(256, 1024) for _ in range(1000)]; [each[0].fill_(1) for each in c]",
        "c = [block(0.1).new_empty(10 * MIB) for _ in range(99)]; [each[:9].zero_() for each in c]",
        "c = [torch.UntypedStorage(9 * MIB) for _ in range(99)]; "
        "[each.__setitem__(3 * MIB, 1) for each in c]",
    ],
)
def test_memory_that_is_never_written_is_not_resident(run, make):
    run(f"""
symsum.accelerate()
block(300)
symsum.empty_cache()
with torch.inference_mode():
    {make}
assert held() < 25, held()
""")


@pytest.mark.parametrize(("count", "size"), [(30, 24), (300, 1)])
def test_a_sparse_buffer_does_not_keep_the_memory_of_a_temporary(run, count, size):
    run(f"""
symsum.accelerate()
buffers = []
for _ in range({count}):
    block(40)
    buffers.append(torch.empty({size} * MIB, dtype=torch.uint8))
    buffers[-1][:1000] = 1
symsum.empty_cache()
assert held() < 20, held()
""")


def test_memory_that_is_filled_gets_huge_pages(run):
    modes = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    if not modes.exists() or "[never]" in modes.read_text():
        pytest.skip("this machine has no huge pages")
    run("""
def advised():
    return sum(map(len, marked_for_huge_pages())) / MIB
symsum.accelerate()
before, result = advised(), block(20)
assert advised() - before >= 16
for _ in range(2):
    small = None
    small = [block(0.5) for _ in range(200)]
assert advised() - before >= 110
""")


def test_a_large_empty_is_zeros_however_the_program_asks_for_it(run):
    run("""
symsum.accelerate()
x, size = torch.ones(3000, 3000), (3000, 3000)
scripted = torch.jit.CompilationUnit("def f(x): return torch.empty_like(x)\\n").f
for mode in (torch.enable_grad, torch.inference_mode, torch.profiler.profile):
    for make in (
        lambda: torch.empty(size),
        lambda: torch.empty_like(x),
        lambda: torch.empty_like(x.t()),
        lambda: torch.empty_strided(size, (1, 3000)),
        lambda: torch.empty_permuted(size, (1, 0)),
        lambda: x.new_empty(size),
        lambda: x.new_empty_strided(size, (1, 3000)),
        lambda: torch.Tensor(*size),
        lambda: torch.empty(0).resize_(size),
        lambda: torch.empty(0).resize_as_(x),
        lambda: torch.empty(size, out=torch.empty(0)),
        lambda: torch.empty(0).set_(torch.UntypedStorage().resize_(x.nbytes)),
        lambda: torch.ops.aten.empty(size),
        lambda: torch.ops.aten.empty_like(x),
        lambda: scripted(x),
    ):
        with mode():
            x + 1
            assert not make().numpy().any()
# Results, and the tensors that torch makes in order to fill them, are still reused.
for make in (x.clone, x.neg, x.t().contiguous, lambda: torch.zeros(size), x.double):
    make()
    assert faults(make) < 100
""")


def test_fused_sgd_survives_a_skipped_first_step(run):
    run("""
symsum.accelerate(exact=True)
weight = torch.nn.Parameter(torch.ones(3000, 3000))
optimiser = torch.optim.SGD([weight], lr=0.5, momentum=0.9, fused=True)
scaler = torch.amp.GradScaler("cpu")
for factor in (float("inf"), 1.0):
    optimiser.zero_grad()
    scaler.scale((weight * factor).sum()).backward()
    scaler.step(optimiser), scaler.update()
assert weight.eq(0.5).all()
""")


@pytest.mark.parametrize(("gap", "pairs"), [(1.72, 400), (0.2, 1500)])
def test_gaps_are_given_back_before_the_pool_grows(run, gap, pairs):
    run(f"""
symsum.accelerate()
# Memory that was never written does not count as a peak.
torch.empty(2000 * MIB, dtype=torch.uint8)
for turn in range(2):
    pairs = None
    pairs = [(block({gap}), block(1 / 16)) for _ in range({pairs})]
small = [pair[1] for pair in pairs]
del pairs
large = [block(20 * {gap}) for _ in range({pairs} // 20)]
in_use = sum(each.nbytes for each in small + large) / MIB
assert held() < 1.08 * in_use + 20, (held(), in_use)
# Linux fills the holes in a range that is still marked for huge pages.
marked = marked_for_huge_pages()
assert sum(any(each.data_ptr() in span for span in marked) for each in small) < len(small) / 4
""")


def test_the_pools_thread_takes_no_addresses_of_its_own(run):
    run("""
torch.set_num_threads(1)
symsum.accelerate()
block(10)
size, deadline = mib("VmSize"), time.time() + 20
while held() > 5:
    assert mib("VmSize") < size + 5 and time.time() < deadline
    time.sleep(0.05)
""")


@pytest.mark.parametrize(
    "call", ["F.linear(x, w)", "F.linear(x, w, w[:, 0])", "w[None].bmm(x.T[None])"]
)
def test_a_product_of_halves_needs_little_working_memory(run, call):
    run(f"""
import torch.nn.functional as F
x, w = torch.ones(17, 2048, dtype=torch.bfloat16), torch.ones(30_000, 2048, dtype=torch.bfloat16)
symsum.accelerate(min_elements=0)
before = mib("VmHWM")
assert {call}.eq(2048).all()
assert mib("VmHWM") - before < 40
assert sum(map(torch.ops.symsum._calls_taken, ["mm", "addmm", "bmm"])) == 1
""")


def test_the_layers_need_little_memory_beyond_their_results(run):
    run("""
import torch.nn.functional as F
aten, ones = torch.ops.aten, torch.ones
torch.set_num_threads(2)
symsum.accelerate(min_elements=0, skip="memory")
def check(name, function, *arguments):
    before, taken = mib("VmRSS"), torch.ops.symsum._calls_taken(name)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # This resets the peak.
    results = torch.utils._pytree.tree_leaves(function(*arguments))
    extra = mib("VmHWM") - before - sum(x.nbytes for x in results) / MIB
    assert extra < 24, (function, [getattr(x, "shape", x) for x in arguments], extra)
    assert torch.ops.symsum._calls_taken(name) == taken + 1
check("mm", torch.mm, ones(100, 4096), ones(4096, 4096))
check("mm", torch.mm, ones(40, 400_000), ones(400_000, 40))
check("bmm", torch.matmul, ones(1024, 1024).half(), ones(32, 1024, 20).half())
check("int_mm", torch._int_mm, ones(20, 8192, dtype=torch.int8), ones(8192, 8192, dtype=torch.int8))
x = ones(1, 16, 900, 900)
for taps, stride, groups in (3, 1, 1), (5, 2, 1), (3, 1, 16):
    weight, settings = ones(16, 16 // groups, taps, taps), ([stride], [1], [1], False, [0], groups)
    check("convolution", torch.convolution, x, weight, None, *settings)
    grad = torch.convolution(x, weight, None, *settings)
    check("convolution", aten.convolution_backward, grad, x, weight, [16], *settings, [True] * 3)
x = ones(1, 1, 6000, 16)
check("attention", F.scaled_dot_product_attention, x, x, x, ones(1, 6000))
saved = aten._scaled_dot_product_flash_attention_for_cpu(x, x, x)
backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
check("attention", backward, x, x, x, x, *saved, 0.0, False)
""")


def test_running_out_of_addresses_never_aborts(run):
    run("""
import torch.nn.functional as F
torch.set_num_threads(1)
tall, deep = torch.rand(1_000_000, 3), torch.rand(1, 1, 900, 2, 2000)
wide, channels = torch.rand(1, 1, 64, 60_000), torch.rand(2, 1_000_000, requires_grad=True)
calls = [
    "tall.median(0)", "tall.sort(0)", "tall.topk(5, 0)", "tall.T.topk(5)", "tall.kthvalue(9, 0)",
    "tall.view(-1).unique()", "tall.unique(dim=0)", "torch.isin(tall, tall)",
    "F.conv3d(deep, torch.ones(1, 1, 900, 1, 1))", "F.max_pool2d(wide, 32, 1)",
    "F.avg_pool2d(wide, (64, 2), 1)",
    "F.batch_norm(channels, None, None, training=True).sum().backward()",
]
symsum.accelerate(min_elements=0)
for call in calls:
    for room in (4, 12, 40):
        if os.fork() == 0:
            resource.setrlimit(resource.RLIMIT_AS, (int((mib("VmSize") + room) * MIB),) * 2)
            try:
                eval(call)
            except (RuntimeError, MemoryError) as error:
                os._exit("internal" in str(error))
            os._exit(0)
        assert os.wait()[1] == 0, (call, room)
""")


def test_under_a_limit_on_addresses_the_pool_gives_way(run):
    run("""
import numpy
symsum.accelerate()
block(600)
resource.setrlimit(resource.RLIMIT_AS, (int((mib("VmSize") + 100) * MIB),) * 2)
block(650)
numpy.ones(600 * MIB, "uint8")
messages = set()
for enabled in (True, False):
    try:
        with symsum.accelerate(enabled):
            block(2000)
    except RuntimeError as error:
        messages.add(str(error))
assert len(messages) == 1 and "DefaultCPUAllocator" in messages.pop()
""")


def test_children_inherit_no_idle_memory_and_return_their_own(run):
    run("""
import signal, threading
symsum.accelerate()
inherited, done = block(20), []
block(300)
def churn():
    while not done:
        torch.empty(MIB)
thread = threading.Thread(target=churn)
thread.start()
for turn in range(20):
    if os.fork() == 0:
        signal.alarm(30)
        good = held() < 60 and bool(inherited.eq(1).all()) and bool(block(100).all())
        while turn == 0 and held() > 60:
            time.sleep(0.2)
        os._exit(not good)
    assert os.wait()[1] == 0
done.append(True)
""")


def test_no_huge_page_advice_outlives_a_result(run):
    run("""
def advised():
    return len(re.findall(r"VmFlags:.* hg", open("/proc/self/smaps").read()))
before = advised()
for size in (5, 5, 9, 9, 40):
    y = symsum.symsum(torch.ones(size, MIB // 4))
assert advised() > before or not os.path.exists("/sys/kernel/mm/transparent_hugepage")
del y
assert advised() == before
""")


def test_another_librarys_allocator_stays_in_place(run, tmp_path):
    source = """
#include <c10/core/CPUAllocator.h>
extern "C" { long bytes = 0; }
struct Counting : c10::Allocator {
  c10::DataPtr allocate(size_t n) override {
    bytes += n;
    return c10::GetDefaultCPUAllocator()->allocate(n);
  }
  void copy_data(void* a, const void* b, size_t n) const override { default_copy_data(a, b, n); }
};
extern "C" void install() { c10::SetCPUAllocator(new Counting); }
"""
    root, library = Path(torch.__file__).parent, tmp_path / "theirs.so"
    command = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{root}/include", "-x", "c++", "-"]
    command += [f"-L{root}/lib", "-lc10", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    run(f"""
import ctypes
theirs = ctypes.CDLL("{library}")
theirs.install()
symsum.accelerate()
symsum.symsum(torch.empty(10, MIB))
assert ctypes.c_long.in_dll(theirs, "bytes").value == 80 * MIB
""")


def test_onednn_frees_on_either_side_of_the_switch(run):
    run("""
x, layer = torch.randn(4, 16, 64, 64), torch.nn.Conv2d(16, 16, 3)
expected, before = layer(x), x.to_mkldnn()
with symsum.accelerate(skip="convolution"):
    during = x.to_mkldnn()
    assert torch.equal(before.to_dense(), x) and torch.equal(layer(x), expected)
    del before
assert torch.equal(during.to_dense(), x)
del during
""")


def test_a_pooled_tensor_is_a_tensor_like_any_other():
    def use(seed):
        expected = torch.arange(100_000 + seed)
        x = expected.clone()
        array = x.clone().numpy()
        small = torch.arange(5).resize_(x.shape).copy_(x)
        grown = x.clone().resize_(3 * len(x))[: len(x)]
        shared, lazy = x.clone().share_memory_(), torch._lazy_clone(x).add_(1) - 1
        return expected, [x, torch.from_numpy(array), small, grown, shared, lazy]

    with symsum.accelerate(), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(use, range(16)))
    for expected, tensors in results:
        assert_close(tensors, [expected] * len(tensors))


def test_the_profiler_sees_every_allocation():
    def events():
        with torch.profiler.profile(profile_memory=True) as profile:
            for size in (10, 100_000, 10_000_000):
                torch.empty(size, dtype=torch.uint8)
        return [each.cpu_memory_usage for each in profile.events()]

    expected = events()
    with symsum.accelerate():
        assert events() == expected
    assert {10_000_000, -10_000_000} <= set(expected)
