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
with symsum.accelerate():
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
