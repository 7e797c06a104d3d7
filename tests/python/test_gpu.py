"""The Triton kernels. Without a GPU they are interpreted and compiled; with one, run as well."""

import re

import gpu_checks
import pytest
import torch
from table import FLOATS, ROWS, assert_matches
from torch.testing import assert_close

import symsum

triton = pytest.importorskip("triton")
on_a_gpu = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="no GPU: the kernels were not run on hardware"
)


def test_the_interpreted_kernels_match_the_cpu(python):
    assert int(python("-W", "ignore", gpu_checks.__file__, TRITON_INTERPRET="1")) > 1000


def test_every_kernel_is_registered_for_cuda():
    from symsum._gpu.operators import KERNELS

    assert all(op.default.has_kernel_for_dispatch_key("CUDA") for op in KERNELS)


@pytest.fixture
def launches(monkeypatch):
    """The arguments of each launch, which is recorded instead of run."""
    from symsum._gpu import kernel

    seen = []
    monkeypatch.setattr(kernel.activation, "run", lambda *args, **_: seen.append(args))
    return seen


def ptx(arguments, capability):
    from triton.backends.compiler import GPUTarget

    from symsum._gpu.kernel import activation

    types = {
        torch.float32: "fp32",
        torch.float64: "fp64",
        torch.float16: "fp16",
        torch.bfloat16: "bf16",
        torch.uint8: "u8",
    }
    signature, constants, aligned = {}, {}, {}
    for parameter, value in zip(activation.params, arguments, strict=True):
        if parameter.is_constexpr:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        elif torch.is_tensor(value):
            signature[parameter.name] = "*" + types[value.dtype]
            aligned[parameter.num,] = [["tt.divisibility", 16]]
        else:
            signature[parameter.name] = "i64"
    source = triton.compiler.ASTSource(activation, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["ptx"]


def assert_wide(code):
    """Every access but the mask's, which is in bytes, moves 16 bytes."""
    accesses = set(re.findall(r"\b(ld|st)\.global(?:\.\w+?)*?\.((?:v\d\.)?b\d+)\b", code))
    wide = {(kind, size) for kind, size in accesses if size in ("v4.b32", "v2.b64")}
    assert {kind for kind, _ in wide} == {"ld", "st"}, accesses
    assert {size for _, size in accesses - wide} <= {"b8", "b16"}, accesses


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("call", [0, 1, 2, 3, 6])
def test_the_kernels_compile_to_wide_accesses(launches, capability, call):
    name, kwargs = gpu_checks.CALLS[call]
    last = torch.randn(2, 32, 4, 4).contiguous(memory_format=torch.channels_last)
    inputs = [last.to(FLOATS[(call + capability // 90) % 4])]
    if name == "symsum":
        inputs = [
            *(last.to(dtype) for dtype in FLOATS),
            torch.randn(2, 7, 4, 4),
            torch.randn(3, 64),
        ]
    for x in inputs:
        with gpu_checks.ThroughTriton():
            y = getattr(symsum, name)(x.requires_grad_(), **kwargs)
            torch.autograd.grad(y, x, y)
    assert len(launches) == 2 * len(inputs)
    for arguments in launches:
        assert_wide(ptx(arguments, capability))


def test_the_other_passes_and_64_bit_offsets_compile(launches):
    with gpu_checks.ThroughTriton():
        gpu_checks.every_pass("symsum", {}, *torch.randn(2, 3, 5))
        symsum.symsum(torch.empty(2**26, 64, device="meta"))
    assert "int64" in str(launches[-1][-1])
    for arguments in {arguments[9:]: arguments for arguments in launches}.values():
        assert "st.global" in ptx(arguments, 90)


def test_dense_layouts_are_not_copied_and_the_batch_size_is_not_compiled_in(launches):
    for layout in (torch.contiguous_format, torch.channels_last):
        inputs = [
            torch.randn(batch, 12, 3, 3).contiguous(memory_format=layout) for batch in (1, 7, 16)
        ]
        with gpu_checks.ThroughTriton():
            for x in inputs:
                symsum.symsum(x)
        assert [arguments[0].data_ptr() for arguments in launches] == [x.data_ptr() for x in inputs]
        assert len({arguments[9:] for arguments in launches}) == 1
        launches.clear()


@on_a_gpu
@pytest.mark.parametrize(("name", "kwargs"), gpu_checks.CALLS)
def test_device_matches_the_cpu(name, kwargs):
    # Each case compiles, so only SymSum takes every dtype.
    for dtype in FLOATS if name == "symsum" else [torch.float32]:
        gpu_checks.compare(name, kwargs, dtype, "cuda")


@on_a_gpu
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
def test_device_runs_every_operator(row):
    assert_matches(row, row.ours, row.inputs(grad=True, device="cuda"))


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
def test_device_offsets_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 6 << 30:
        pytest.skip("needs 6 GiB on the GPU")
    block = torch.randn(1024, 64, dtype=torch.float16)
    y = symsum.symsum_(block.cuda().repeat(2**15 + 1, 1))
    assert_close(y[-1024:].cpu(), symsum.symsum(block), rtol=0, atol=0)


def test_in_place_refuses_memory_that_overlaps_itself(launches):
    with gpu_checks.ThroughTriton(), pytest.raises(RuntimeError, match="single memory location"):
        symsum.symsum_(torch.arange(8.0).unfold(0, 4, 2))
    assert not launches
