"""The Triton kernels. Without a GPU they are interpreted and compiled; with one, run as well."""

import itertools
import math
import re
from functools import partial
from types import SimpleNamespace

import gpu_checks
import pytest
import torch
from table import FLOATS, ROWS, assert_matches, fixed_size_rows
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import symsum
from symsum._gpu import OPERATORS, check
from symsum.bench.launch import MockDriver, as_if_on_a_gpu

triton = pytest.importorskip("triton")
on_a_gpu = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="no GPU: the kernels were not run on hardware"
)


def test_the_interpreted_kernels_match_the_cpu(python):
    assert int(python("-W", "ignore", gpu_checks.__file__, TRITON_INTERPRET="1")) > 1000


def test_every_kernel_is_registered_for_cuda():
    assert all(op.default.has_kernel_for_dispatch_key("CUDA") for op in OPERATORS)


@pytest.fixture
def launches():
    """Each kernel that reaches a mock driver for sm_90, with its arguments."""
    from symsum._gpu.kernel import activation

    seen = []

    def launched(x, y, z, stream, binary, *rest):
        kernels = activation.device_caches[-1][0].values()
        kernel = next(each for each in kernels if each.kernel is binary)
        seen.append(SimpleNamespace(kernel=kernel, grid=(x, y, z), arguments=rest[4:]))

    with MockDriver(launched).active(), as_if_on_a_gpu():
        yield seen


def ptx(kernel, capability):
    from triton.backends.compiler import GPUTarget

    target, options = GPUTarget("cuda", capability, 32), {"enable_fp_fusion": True}
    return triton.compile(kernel.src, target, options).asm["ptx"]


def widths(code):
    """The bytes that each kind of load and store moves."""
    found = re.findall(r"\b(ld|st)\.global(?:\.\w+?)*?\.(?:v(\d)\.)?b(\d+)\b", code)
    return {(kind, int(count or 1) * int(bits) // 8) for kind, count, bits in found}


def both_ways(function, x):
    y = function(x.requires_grad_())
    torch.autograd.grad(y, x, y)


@pytest.mark.parametrize("call", [0, 1, 2, 3, 6])
def test_the_kernels_compile_to_wide_accesses(launches, call):
    name, kwargs = gpu_checks.CALLS[call]
    last = torch.randn(2, 32, 4, 4).contiguous(memory_format=torch.channels_last)
    inputs = [last.to(FLOATS[call % 4])]
    if name == "symsum":
        inputs = [*map(last.to, FLOATS), torch.randn(2, 7, 4, 4), torch.randn(3, 64)]
    for x in inputs:
        both_ways(partial(getattr(symsum, name), **kwargs), x)
    assert len(launches) == 2 * len(inputs)
    for code in [*(each.kernel.asm["ptx"] for each in launches), ptx(launches[0].kernel, 80)]:
        # The mask goes by bytes.
        assert widths(code) - {("ld", 1), ("st", 1)} == {("ld", 16), ("st", 16)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(9, 67), (2, 67, 2, 3), (9, 26), (9, 100)])
def test_a_warp_reads_and_writes_neighbours(launches, shape, dtype):
    """Each thread has as many neighbours as one access moves, and the next thread the next."""
    both_ways(symsum.symsum, torch.randn(shape, dtype=dtype))
    for kernel in (each.kernel for each in launches):
        code = kernel.asm["ttgir"]
        own = dict(re.findall(r"(#\w+) = #ttg.blocked<{sizePerThread = \[(.*?)\]", code))
        used = re.findall(r"tt\.(?:load|store) .*!tt.ptr<b?f\d+>, (#\w+)>", code)
        held = {math.prod(map(int, own[name].split(","))) * dtype.itemsize for name in used}
        assert held == {size for _, size in widths(kernel.asm["ptx"])} - {1}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_soft_symsum_takes_few_instructions(launches, dtype):
    both_ways(symsum.soft_symsum, torch.randn(4, 64, dtype=dtype))
    for each in launches:
        # A thread has 32 elements. Triton 3.6 takes 39 instructions for each, and 3.9 takes 28.
        assert len(re.findall(r"\t(?!NOP).*;", each.kernel.asm["sass"])) / 32 < 42


def test_dynamo_stays_out_of_a_kernel_that_a_compiled_region_calls(launches):
    eager = torch.compiler.disable(lambda x: torch.ops.symsum.symsum(x), recursive=False)
    frames = torch._dynamo.utils.counters["frames"]
    before = frames["total"]
    torch.compile(lambda x: eager(x * 2) + 1, backend="eager")(torch.randn(2, 8, 4, 4))
    assert len(launches) == 1
    assert frames["total"] - before < 10


def test_the_other_passes_and_64_bit_offsets_compile(launches):
    gpu_checks.every_pass("symsum", {}, *torch.randn(2, 3, 5))
    symsum.symsum(torch.empty(2**26, 64, device="meta"))
    assert launches[-1].arguments[-1] == 64
    assert all("st.global" in each.kernel.asm["ptx"] for each in launches)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_dense_layouts_are_not_copied_and_the_batch_size_is_not_compiled_in(launches, layout):
    inputs = [torch.randn(batch, 12, 3, 3).contiguous(memory_format=layout) for batch in (1, 7, 16)]
    for x in inputs:
        symsum.symsum(x)
    assert [each.arguments[0].data_ptr() for each in launches] == [x.data_ptr() for x in inputs]
    assert len({each.kernel for each in launches}) == 1


@pytest.mark.filterwarnings("error")
def test_a_planned_launch_is_the_one_that_triton_would_make(launches, monkeypatch):
    from symsum._gpu.kernel import activation

    flat = torch.randn(4 * 64 + 1)
    inputs = [flat[:-1].view(4, 64), flat[1:].view(4, 64), flat[:-1].view(64, 4).t()]
    calls = [partial(symsum.softshrink_hardtanh, x, scale=s) for x in inputs for s in (1, 2)]
    for call in calls:
        call()
    monkeypatch.setattr(activation, "run", None)
    outputs = [call() for call in calls]
    for first, again, out in zip(launches, launches[len(calls) :], outputs, strict=False):
        assert (again.kernel, again.grid) == (first.kernel, first.grid)
        assert again.arguments[4:] == first.arguments[4:]
        assert again.arguments[0].data_ptr() == first.arguments[0].data_ptr()
        assert again.arguments[2].data_ptr() == out.data_ptr() != first.arguments[2].data_ptr()
    assert len(launches) == 2 * len(calls)
    # The misaligned input has a kernel of its own.
    assert launches[0].kernel is not launches[2].kernel


@pytest.mark.parametrize("name", ["sum", "mean"])
def test_under_cuda_autocast_the_dtype_is_torchs(name):
    torch.set_autocast_enabled("cuda", True)
    try:
        with FakeTensorMode():
            for given, asked in itertools.product(FLOATS, [None, torch.float16]):
                x = torch.empty(3, 4, dtype=given, device="cuda")
                ours, theirs = (getattr(each, name)(x, 1, dtype=asked) for each in (symsum, torch))
                assert ours.dtype == theirs.dtype
            assert torch.sum(x.bfloat16()).dtype == torch.float32
    finally:
        torch.set_autocast_enabled("cuda", False)


@on_a_gpu
@pytest.mark.parametrize(("name", "kwargs"), gpu_checks.CALLS)
def test_device_matches_the_cpu(name, kwargs):
    # Each case compiles, so only SymSum takes every dtype.
    for dtype in FLOATS if name == "symsum" else [torch.float32]:
        gpu_checks.compare(name, kwargs, dtype, "cuda")
    gpu_checks.no_variant_fell_back()


@on_a_gpu
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
def test_device_runs_every_operator(row):
    assert_matches(row, row.ours, row.inputs(grad=True, device="cuda"))


@on_a_gpu
def test_device_keeps_the_bound_and_suits_modes():
    gpu_checks.soft_symsum_keeps_its_bound("cuda")
    gpu_checks.every_operator_acts_once_under_a_mode("cuda")


@on_a_gpu
@fixed_size_rows
def test_device_compiles_every_operator(row):
    torch.compiler.reset()
    assert_matches(row, torch.compile(row.ours), row.inputs(grad=True, device="cuda"))


@on_a_gpu
def test_device_follows_the_current_stream():
    x, values = torch.zeros(4096, 4096, device="cuda"), torch.randn(4096, 4096)
    symsum.symsum(x)
    later = values.cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A launch on any other stream would overtake this, and read zeros.
        torch.cuda._sleep(10**8)
        found = symsum.symsum(x.copy_(later)).cpu()
    assert_close(found, symsum.symsum(values), rtol=0, atol=0)


@on_a_gpu
def test_device_calls_can_be_captured_in_a_graph():
    x = torch.randn(64, 32, 8, 8, device="cuda")
    symsum.symsum(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = symsum.symsum(x)
    x.normal_()
    graph.replay()
    assert_close(y.cpu(), symsum.symsum(x.cpu()), rtol=0, atol=0)


@on_a_gpu
def test_device_captures_a_variant_that_it_has_not_checked(monkeypatch):
    monkeypatch.setattr(check, "_faults", {})
    x = torch.randn(63, 34, 5, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = symsum.maxmin(x, 1)
    x.normal_()
    graph.replay()
    assert not check._faults
    assert_close(y.cpu(), symsum.maxmin(x.cpu(), 1), rtol=0, atol=0)


@on_a_gpu
def test_device_offsets_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 6 << 30:
        pytest.skip("needs 6 GiB on the GPU")
    block = torch.randn(1024, 64, dtype=torch.float16)
    y = symsum.symsum_(block.cuda().repeat(2**15 + 1, 1))
    assert_close(y[-1024:].cpu(), symsum.symsum(block), rtol=0, atol=0)
    gpu_checks.no_variant_fell_back()


def test_in_place_refuses_memory_that_overlaps_itself(launches):
    with pytest.raises(RuntimeError, match="single memory location"):
        symsum.symsum_(torch.arange(8.0).unfold(0, 4, 2))
    assert not launches
