"""Every operator under tracing, compilation and export."""

import uuid
from functools import partial

import onnxruntime
import pytest
import torch
import torch._inductor.config
from table import (
    FLOATS,
    assert_matches,
    differentiable_rows,
    each,
    every_row,
    fixed_size_rows,
    layouts,
    needs_torchscript,
    with_gradients,
)
from torch._dynamo import compiled_autograd
from torch._dynamo.utils import counters
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import symsum


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # These caches are keyed by the graph, and would hide a change to an operator inside it.
    with (
        torch._functorch.config.patch(enable_autograd_cache=False),
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
    ):
        yield


def as_module(row):
    """A module whose `forward` names each input, as tracers need."""
    call = row.ours
    forwards = [lambda _, a: call(a), lambda _, a, b: call(a, b), lambda _, a, b, c: call(a, b, c)]
    return type("Model", (torch.nn.Module,), {"forward": forwards[len(row.shapes) - 1]})().eval()


def dynamic_batch(row):
    return [{0: torch.export.Dim.DYNAMIC} for _ in row.shapes]


@every_row
def test_opcheck(row):
    op = getattr(torch.ops.symsum, row.name)
    inputs = row.inputs(grad=not row.in_place)
    arguments = [
        x.detach().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x
        for x in row.arguments(*inputs)
    ]
    overload = torch._C._jit_resolve_packet(f"symsum::{row.name}", *arguments, **row.kwargs)
    results = torch.library.opcheck(getattr(op, overload), tuple(arguments), row.kwargs)
    assert set(results.values()) == {"SUCCESS"}


@fixed_size_rows
def test_meta_and_fake_tensors_have_the_real_strides(row):
    def describe(x):
        return x.shape, x.stride(), x.dtype

    def blank(x, device):
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)

    for inputs in zip(*map(layouts, row.inputs(torch.bfloat16)), strict=False):
        real = describe(row.ours(*inputs))
        assert describe(row.ours(*(blank(x, "meta") for x in inputs))) == real
        with FakeTensorMode():
            assert describe(row.ours(*(blank(x, "cpu") for x in inputs))) == real


class CompositeOnly(TorchDispatchMode):
    """Runs the kernels that a device with none of its own would get."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        key = torch.DispatchKey.CompositeExplicitAutograd
        if op.namespace == "symsum" and op.has_kernel_for_dispatch_key(key):
            return op._op_dk(key, *args, **kwargs or {})
        return op(*args, **kwargs or {})


@every_row
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_composite_for_other_devices_matches_the_kernel(row, dtype):
    for inputs in zip(*map(layouts, row.inputs(dtype, grad=True)), strict=False):
        with CompositeOnly():
            found = with_gradients(row.ours, inputs)
        assert_close(found, with_gradients(row.ours, inputs))
        assert found[0].stride() == row.ours(*inputs).stride()


@every_row
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_inductor(row, dynamic):
    compiled = torch.compile(row.ours, fullgraph=True, dynamic=dynamic)
    assert_matches(row, compiled, row.inputs(torch.float32, grad=True, batch=7))
    if dynamic:
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_matches(row, compiled, row.inputs(torch.float32, grad=True, batch=11))


WITH_A_FLOAT = {
    "paired_rbf": lambda x, g: symsum.paired_rbf(x, -x, g),
    "paired_kernel": lambda x, g: symsum.paired_kernel(x, -x, g - 0.5),
    "beta": lambda x, g: symsum.soft_symsum(x, beta=g),
    "threshold": lambda x, g: symsum.soft_symsum(x, threshold=g),
    "scale": lambda x, g: symsum.softshrink_hardtanh(x, scale=g),
    "scale in place": lambda x, g: symsum.softshrink_hardtanh_(x.clone(), scale=g),
    "count": lambda x, g: symsum.count(x, ">", g),
    "find": lambda x, g: symsum.find(x, ">", g, flat=True).sum(),
    "where": lambda x, g: symsum.where(x > 0, x, g),
}
ops = torch.ops.symsum
SHRINK = ops._activations()["softshrink_hardtanh"]
BARE_WITH_A_FLOAT = {
    "paired_rbf": lambda x, g: ops.paired_rbf(x, -x, g),
    "paired_kernel": lambda x, g: ops.paired_kernel.default(x, -x, gamma=g - 0.5),
    "beta": lambda x, g: ops.soft_symsum(x, 1, g),
    "threshold": lambda x, g: ops.soft_symsum.default(x, threshold=g),
    "scale": lambda x, g: ops.softshrink_hardtanh(x, scale=g),
    "scale in place": lambda x, g: ops.softshrink_hardtanh_(x.clone(), 1, g),
    "count": lambda x, g: ops.count(x, ">", g),
    "find": lambda x, g: ops.find.default(x, ">", value=g, flat=True).sum(),
    "where a": lambda x, g: ops.where(x > 0, g, x),
    "where b": lambda x, g: ops.where.ScalarB(x > 0, x, g),
    "where both": lambda x, g: ops.where(x > 0, g, -g),
    "vjp": lambda x, g: ops._activation_vjp(SHRINK, 1, g, 0.0, x, x),
    "a bool from it": lambda x, g: ops.maxmin(x, 1, "halves", g > 0.5),
    "a dim from it": lambda x, g: ops.sum(x, [int(g * 2)]),
    "under vmap": lambda x, g: torch.vmap(lambda row: ops.soft_symsum(row, 0, g))(x),
    "checkpointed": lambda x, g: checkpoint(
        lambda x: ops.soft_symsum(x, 1, g), x, use_reentrant=False
    ),
}


@pytest.fixture
def caches(monkeypatch):
    """Stale values come from these. The tag hides what earlier runs left in them."""
    # The variable that `conftest.py` sets would overrule `config.patch`.
    monkeypatch.setattr(torch._inductor.config._config["fx_graph_cache"], "env_value_force", True)
    counters["aot_autograd"].clear()
    with (
        torch._functorch.config.patch(enable_autograd_cache=True),
        torch.compiler.config.patch(cache_key_tag=uuid.uuid4().hex),
    ):
        yield
    assert counters["aot_autograd"]["autograd_cache_saved"]


@pytest.mark.usefixtures("caches")
@pytest.mark.parametrize(
    ("name", "call"),
    [
        pytest.param(name, call, id=f"{kind}-{name}")
        for kind, calls in [("function", WITH_A_FLOAT), ("bare", BARE_WITH_A_FLOAT)]
        for name, call in calls.items()
    ],
)
def test_a_float_that_varies_does_not_go_stale(name, call):
    x = torch.linspace(-1.5, 1.5, 64).view(8, 8)

    def function(x, g):
        return call(x, g * 2) * g

    compiled = torch.compile(function, fullgraph=True)
    # A tensor can stand for gamma and thresholds, so these never hit the limit on recompiling.
    for step in range(1, 12 if name.startswith(("paired", "count", "find")) else 5):
        assert_close(compiled(x, step / 10), function(x, step / 10))


@pytest.mark.usefixtures("caches")
def test_a_float_that_varies_reaches_the_gradient():
    def function(x, g):
        return ops.soft_symsum(x, 1, g * 2) * g + ops.paired_rbf(x, -x, g * 3)[:, None]

    compiled, x = torch.compile(function, fullgraph=True), torch.randn(4, 6, requires_grad=True)
    for g in (0.1, 0.2, 0.3, 0.2):
        found, expected = (with_gradients(partial(f, g=g), [x]) for f in (compiled, function))
        assert_close(found, expected)


def test_a_float_from_a_size_or_from_data_compiles_once():
    def function(x):
        return ops.where(x > 0, x, 1 / x.size(0)) + ops.count(x, ">", x[0, 0].item())

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    compiled(torch.randn(5, 4))
    x = torch.randn(7, 4)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(x), function(x))


@each(lambda row: row.in_place)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inductor_writes_to_the_callers_tensor(row, mode):
    op = getattr(torch.ops.symsum, row.name)
    with mode():
        (x,) = row.inputs(torch.float32)
        expected = row.theirs(x)
        torch.compile(lambda x: op(x, **row.kwargs), fullgraph=True)(x)
    assert_close(x, expected)


@differentiable_rows
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_autograd(row, backend):
    for batch in (3, 7):
        inputs = row.inputs(torch.float32, grad=True, batch=batch)
        loss = row.ours(*inputs).square().sum()
        with compiled_autograd._enable(torch.compile(backend=backend, fullgraph=True)):
            loss.backward()
        expected = torch.autograd.grad(row.theirs(*inputs).square().sum(), inputs)
        assert_close([x.grad for x in inputs], expected)


@every_row
def test_fx(row):
    traced = torch.fx.symbolic_trace(as_module(row))
    assert "symsum" in traced.code
    assert_matches(row, traced, row.inputs(grad=True))


@pytest.mark.parametrize("function", [symsum.symsum, symsum.symsum_])
def test_fx_traces_a_computed_dim(function):
    traced, x = (
        torch.fx.symbolic_trace(lambda x: function(x * 1, x.dim() - 1)),
        torch.randn(2, 4, 6),
    )
    assert torch.equal(traced(x), symsum.symsum(x, 2))


@every_row
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@needs_torchscript
def test_jit_trace_freezes_no_input(row):
    traced = torch.jit.trace(as_module(row), row.inputs())
    for _ in range(3):
        assert_matches(row, traced, row.inputs(grad=True))


@every_row
@pytest.mark.parametrize("strict", [False, True])
def test_export_save_and_load(row, strict, tmp_path):
    program = torch.export.export(
        as_module(row), row.inputs(), dynamic_shapes=dynamic_batch(row), strict=strict
    )
    assert f"symsum.{row.name}" in str(program.graph)
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2")
    assert_matches(row, loaded.module(), row.inputs(grad=True, batch=9))


@every_row
def test_onnx(row, tmp_path):
    path = tmp_path / "model.onnx"
    program = torch.onnx.export(as_module(row), row.inputs(torch.float32), path)
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    session, inputs = onnxruntime.InferenceSession(path), row.inputs(torch.float32)
    feed = {slot.name: x.numpy() for slot, x in zip(session.get_inputs(), inputs, strict=True)}
    assert_close(torch.from_numpy(session.run(None, feed)[0]), row.theirs(*inputs))
