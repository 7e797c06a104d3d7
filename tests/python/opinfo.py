"""Torch's own OpInfo samples, for the ops that reach the switch, with it off, on and forced.

`make test-opinfo` runs it. It is kept out of the other tests, since importing the samples is slow
and changes torch's settings.
"""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import symsum
from symsum.switch import control

OVERRIDES = control("_overrides")
#: The samples of these ops reach an override that has another name.
OTHERS = """
__getitem__ __rmatmul__ argsort argwhere cdist contiguous grid_sampler_3d isfinite
matmul multinomial native_batch_norm rand_like randint_like randn randn_like std_mean var_mean
nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d nn.functional.dropout
nn.functional.conv_transpose1d nn.functional.conv_transpose2d
nn.functional.scaled_dot_product_attention
nn.functional.instance_norm nn.functional.linear nn.functional.normalize linalg.vector_norm
"""
OPS = [
    op
    for op in op_db
    if op.name.removeprefix("nn.functional.") in OVERRIDES or op.name in OTHERS.split()
]
#: Torch leaves their order of ties open.
TIES = {"sort", "argsort"}
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool]


def outcome(op, sample, **settings):
    """Its results and its input's gradient, or its error."""
    x, arguments = tree_map_only(torch.Tensor, torch.clone, (sample.input, sample.args))
    is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
    if is_float and op.supports_autograd and op.name not in TIES:
        x.requires_grad_()
    torch.manual_seed(0)
    with symsum.accelerate(**settings):
        try:
            results = tree_leaves(op(x, *arguments, **sample.kwargs))
            if is_float and getattr(results[0], "requires_grad", False):
                grad = torch.rand_like(results[0])
                results += torch.autograd.grad(results[0], x, grad, allow_unused=True)
        except (RuntimeError, IndexError, ValueError) as error:
            return type(error), str(error)
    if op.name == "argsort" and x.dim():
        return [
            x.gather(sample.args[0] if sample.args else sample.kwargs.get("dim", -1), results[0])
        ]
    return results[:1] if op.name in TIES else results


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.full_name)
def test_on_and_forced_are_as_off(op):
    for dtype in (own for own in DTYPES if op.supports_dtype(own, "cpu")):
        close = {torch.float32: 1e-4, torch.float64: 1e-9, torch.bfloat16: 0.1}.get(dtype, 1e-5)
        for sample in op.sample_inputs("cpu", dtype):
            expected = outcome(op, sample, enabled=False)
            for settings in ({}, {"min_elements": 0}, {"min_elements": 0, "exact": True}):
                found, slack = outcome(op, sample, **settings), 0 if "exact" in settings else close
                if isinstance(expected, tuple):
                    assert found == expected
                    continue
                floats = [
                    x
                    for x in expected
                    if isinstance(x, torch.Tensor) and x.is_floating_point() and x.numel()
                ]
                largest = max((x.nan_to_num(0, 0, 0).abs().max().item() for x in floats), default=0)
                torch.testing.assert_close(
                    found,
                    expected,
                    rtol=0,
                    atol=slack * (largest + bool(floats)),
                    equal_nan=True,
                    check_stride=True,
                )
