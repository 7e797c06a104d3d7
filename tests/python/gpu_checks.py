"""The Triton kernels against the CPU's: on a GPU, or with TRITON_INTERPRET=1 on CPU tensors."""

import contextlib
import itertools
from functools import partial

import reference
import torch
from table import FLOATS, MODES, ROWS, assert_matches, layouts
from test_activations import awkward
from torch.testing import assert_close

import symsum
from symsum._gpu import check, planned
from symsum.bench.launch import as_if_on_a_gpu

CALLS = [
    ("symsum", {}),
    ("soft_symsum", {"beta": 0.7, "threshold": 1.5}),
    ("softshrink_hardtanh", {"scale": 0.3}),
    *(
        ("maxmin", {"pairs": p, "descending": d})
        for p in ("halves", "adjacent")
        for d in (True, False)
    ),
]
SHAPES = [(3, 16, 4, 4), (5, 6, 3), (2, 7, 8), (700, 10), (4, 1), (0, 4)]


def every_pass(name, kwargs, x, vector):
    function = partial(getattr(symsum, name), dim=1, **kwargs)
    x = x.detach().requires_grad_()
    y = function(x)
    results = [function(x.detach()), y, *torch.autograd.grad(y, x, vector, retain_graph=True)]
    # A differentiable backward pass unpacks the mask, and its own derivative is the tangent.
    seed = vector.detach().requires_grad_()
    (grad,) = torch.autograd.grad(y, x, seed, create_graph=True)
    results += [grad, *torch.autograd.grad(grad, seed, vector)]
    if name != "soft_symsum":
        overwrite = partial(getattr(symsum, name + "_"), dim=1, **kwargs)
        y = overwrite(x.clone())
        strided = torch.stack([x.detach()] * 2, -1)[..., 0]
        results += [
            y,
            *torch.autograd.grad(y, x, vector),
            overwrite(x.detach().clone()),
            overwrite(strided),
        ]
    return results


def compare(name, kwargs, dtype, device):
    for shape in SHAPES:
        if name == "maxmin" and shape[1] % 2:
            continue
        x, vector = awkward(shape, dtype), awkward(shape, dtype)
        if device == "cpu" and dtype == torch.bfloat16:
            # The interpreter reads a bfloat16 subnormal as zero.
            x = x.where(x.abs() >= torch.finfo(dtype).smallest_normal, x * 0)
        on_cpu = zip(layouts(x), itertools.cycle([vector, *layouts(vector)]), strict=False)
        moved = zip(
            layouts(x.to(device)),
            itertools.cycle([vector.to(device), *layouts(vector.to(device))]),
            strict=False,
        )
        for theirs, ours in itertools.islice(
            zip(on_cpu, moved, strict=True), 0, None, 1 if device == "cuda" else 2
        ):
            expected = every_pass(name, kwargs, *theirs)
            with contextlib.nullcontext() if device == "cuda" else as_if_on_a_gpu():
                found = every_pass(name, kwargs, *ours)
            # The interpreter truncates to bfloat16, where a GPU rounds.
            exact = name in ("symsum", "maxmin") and (device == "cuda" or dtype != torch.bfloat16)
            tolerance = 0 if exact else 4 * torch.finfo(dtype).eps
            assert_close(
                found, expected, rtol=tolerance, atol=tolerance, equal_nan=True, check_device=False
            )
            assert found[0].stride() == expected[0].stride() or 0 in shape


def soft_symsum_keeps_its_bound(device):
    torch.manual_seed(0)
    x = torch.randn(64, 128) * torch.logspace(-4, 2, 64)[:, None]
    for beta in (0.01, 0.67, 3.0, 100.0):
        exact = reference.soft_symsum(x.double(), beta=beta)
        with contextlib.nullcontext() if device == "cuda" else as_if_on_a_gpu():
            found = symsum.soft_symsum(x.to(device), beta=beta).cpu()
        terms = x.abs() + x.abs().roll(64, 1) + 1 / beta
        assert ((found - exact).abs() <= 3 * torch.finfo().eps * terms).all()


def every_operator_acts_once_under_a_mode(device):
    for row, mode in itertools.product(ROWS, MODES):
        inputs = row.inputs(grad=True, device=device)
        with contextlib.nullcontext() if device == "cuda" else as_if_on_a_gpu(), mode():
            assert_matches(row, row.ours, inputs)
            # As from C++ or TorchScript, the call reaches the kernel with the mode still on.
            x = torch.randn(4, 6, device=device)
            expected = reference.symsum(x)
            assert torch.equal(planned(torch.ops.symsum.symsum_)(x), expected)


def no_variant_fell_back():
    """Or the formula would have passed the comparisons in its place."""
    assert check._faults
    assert not {variant: fault for variant, fault in check._faults.items() if fault}


def interpret():
    from symsum._gpu.kernel import activation

    launches = itertools.count()
    activation.add_pre_run_hook(lambda *_, **__: next(launches))
    for (name, kwargs), dtype in itertools.product(CALLS, FLOATS):
        torch.manual_seed(0)
        compare(name, kwargs, dtype, "cpu")
    soft_symsum_keeps_its_bound("cpu")
    every_operator_acts_once_under_a_mode("cpu")
    no_variant_fell_back()
    print(next(launches))


if __name__ == "__main__":
    interpret()
