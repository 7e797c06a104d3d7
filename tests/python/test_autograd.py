"""Every operator under autograd and `torch.func`."""

import pytest
import torch
from table import (
    MODES,
    assert_matches,
    differentiable_rows,
    every_row,
    fixed_size_rows,
    layouts,
    negated,
)
from torch import func
from torch.testing import assert_close
from torch.utils import checkpoint


@pytest.fixture
def no_vmap_fallback():
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def loss(function):
    return lambda *inputs: function(*inputs).sin().sum()


@every_row
def test_values_and_gradients_in_every_layout(row):
    for inputs in zip(*map(layouts, row.inputs()), strict=False):
        assert_matches(
            row, row.ours, [x.detach().requires_grad_(row.differentiable) for x in inputs]
        )


@every_row
def test_negated_views(row):
    assert_matches(row, lambda *inputs: row.ours(*map(negated, inputs)), row.inputs(grad=True))


@differentiable_rows
def test_gradcheck(row):
    inputs = row.inputs(grad=True)
    assert torch.autograd.gradcheck(
        row.ours, inputs, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(row.ours, inputs, check_fwd_over_rev=True)


@differentiable_rows
@pytest.mark.usefixtures("no_vmap_fallback")
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: func.grad(loss(f)),
        func.jacrev,
        func.jacfwd,
        lambda f: func.hessian(loss(f)),
        lambda f: func.jacrev(func.jacfwd(loss(f))),
        lambda f: func.jacfwd(func.jacfwd(loss(f))),
        lambda f: func.grad(loss(func.grad(loss(func.grad(loss(f)))))),
        lambda f: lambda *xs: func.jvp(f, xs, tuple(x.cos() for x in xs)),
    ],
    ids=["grad", "jacrev", "jacfwd", "hessian", "rev-fwd", "fwd-fwd", "third", "jvp"],
)
def test_func_transforms(row, transform):
    inputs = row.inputs()
    assert_close(transform(row.ours)(*inputs), transform(row.theirs)(*inputs))


@fixed_size_rows
@pytest.mark.parametrize("batch_dim", [0, 1, -1])
@pytest.mark.parametrize("batched", ["all", "first", "last"])
@pytest.mark.usefixtures("no_vmap_fallback")
def test_vmap_and_per_sample_gradients(row, batch_dim, batched):
    samples = [list(row.inputs()) for _ in range(4)]
    count = len(row.shapes)
    mapped = {"all": range(count), "first": [0], "last": [count - 1]}[batched]
    samples = [[s[i] if i in mapped else samples[0][i] for i in range(count)] for s in samples]
    dims = tuple(batch_dim if i in mapped else None for i in range(count))
    columns = zip(zip(*samples, strict=True), dims, strict=True)
    inputs = [column[0] if dim is None else torch.stack(column, dim) for column, dim in columns]

    transforms = [lambda f: f] + [lambda f: func.grad(loss(f))] * row.differentiable
    for transform in transforms:
        expected = torch.stack([transform(row.theirs)(*sample) for sample in samples])
        assert_close(func.vmap(transform(row.ours), dims)(*inputs), expected)


@differentiable_rows
@pytest.mark.usefixtures("no_vmap_fallback")
def test_batched_gradients_through_an_unbatched_graph(row):
    inputs = row.inputs(grad=True)
    ours, theirs = row.ours(*inputs), row.theirs(*inputs)
    grads = torch.randn(3, *ours.shape, dtype=ours.dtype)
    found = func.vmap(lambda g: torch.autograd.grad(ours, inputs, g, retain_graph=True))(grads)
    expected = [torch.autograd.grad(theirs, inputs, g, retain_graph=True) for g in grads]
    assert_close(found, tuple(map(torch.stack, zip(*expected, strict=True))))


@every_row
def test_functionalize(row):
    inputs = row.inputs()
    assert_close(func.functionalize(row.ours)(*inputs), row.theirs(*inputs))


@every_row
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_changes_nothing(row, dtype):
    inputs = row.inputs(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        found = row.ours(*inputs)
    assert_close(found, row.ours(*inputs), rtol=0, atol=0)


@every_row
@pytest.mark.parametrize("mode", MODES)
def test_under_a_mode(row, mode):
    inputs = row.inputs(grad=True)
    with mode():
        assert_matches(row, row.ours, inputs)


@every_row
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_without_gradients(row, mode):
    inputs = row.inputs(grad=True)
    with mode():
        found = row.ours(*inputs)
        assert_close(found, row.theirs(*inputs))
    assert not found.requires_grad


def recompute_everything():
    return checkpoint.create_selective_checkpoint_contexts(
        lambda *_, **__: checkpoint.CheckpointPolicy.PREFER_RECOMPUTE
    )


@differentiable_rows
@pytest.mark.parametrize(
    "options",
    [
        {"use_reentrant": True},
        {"use_reentrant": False},
        {"use_reentrant": False, "context_fn": recompute_everything},
    ],
    ids=["reentrant", "non-reentrant", "selective"],
)
def test_checkpointing(row, options):
    inputs = row.inputs(grad=True)
    checkpoint.checkpoint(loss(row.ours), *inputs, **options).backward()
    expected = torch.autograd.grad(loss(row.theirs)(*inputs), inputs)
    assert_close([x.grad for x in inputs], expected)


@differentiable_rows
@pytest.mark.parametrize(
    "hooks",
    [
        torch.autograd.graph.save_on_cpu,
        lambda: torch.autograd.graph.saved_tensors_hooks(
            lambda x: torch.stack([x, x], -1), lambda packed: packed[..., 0]
        ),
    ],
    ids=["on-cpu", "strided"],
)
def test_saved_tensor_hooks(row, hooks):
    with hooks():
        assert_matches(row, row.ours, row.inputs(grad=True))
