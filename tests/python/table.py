"""The operators and their sample inputs. A row here gets every test of a PyTorch feature."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import reference
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import symsum


@dataclass
class Row:
    name: str
    #: The shapes of the float inputs. The first dim is the batch, which some tests resize.
    shapes: list
    kwargs: dict = field(default_factory=dict)
    #: Turns the float inputs into the operator's positional arguments.
    arguments: Callable = lambda *tensors: tensors
    differentiable: bool = True
    #: Whether the size of the result depends on the data.
    data_dependent: bool = False

    @property
    def id(self):
        return "-".join(map(str, [self.name, *self.shapes, *self.kwargs.values()])).replace(" ", "")

    @property
    def in_place(self):
        return self.name.endswith("_")

    def inputs(self, dtype=torch.float64, grad=False, batch=None, device="cpu"):
        shapes = [(batch or shape[0], *shape[1:]) for shape in self.shapes]
        tensors = [torch.randn(shape, dtype=dtype, device=device) for shape in shapes]
        return tuple(tensor.requires_grad_(grad and self.differentiable) for tensor in tensors)

    @property
    def ours(self):
        function, arguments, kwargs = getattr(symsum, self.name), self.arguments, self.kwargs

        def call(*tensors):
            return function(*arguments(*tensors), **kwargs)

        def overwrite_a_copy(x):
            # The result is dropped, so a test passes only if the write and its history took.
            # A view is the harder case: its history is rebuilt from its base's.
            x = x.clone().unsqueeze(0).squeeze(0)
            call(x)
            return x

        return overwrite_a_copy if self.in_place else call

    def theirs(self, *tensors):
        return getattr(reference, self.name.rstrip("_"))(*self.arguments(*tensors), **self.kwargs)


ROWS = [
    Row("symsum", [(3, 4, 2, 3)]),
    Row("symsum", [(3, 2, 5)], {"dim": -1}),
    Row("symsum_", [(3, 5, 2)], {"dim": 1}),
    Row("soft_symsum", [(3, 5, 2)], {"dim": 1, "beta": 2.0, "threshold": 3.0}),
    Row("softshrink_hardtanh", [(3, 5, 2)], {"dim": 1, "scale": 0.7}),
    Row("softshrink_hardtanh_", [(3, 6)]),
    Row("maxmin", [(3, 4, 2)], {"dim": 1}),
    Row("maxmin_", [(3, 2, 6)], {"dim": 2, "pairs": "adjacent", "descending": False}),
    Row("sum", [(3, 4, 2, 3)], {"dim": (0, 2)}),
    Row("sum", [(3, 5)]),
    Row("mean", [(3, 4, 2)], {"dim": -2, "keepdim": True}),
    Row("paired_rbf", [(3, 2, 1, 5), (3, 1, 4, 5)], {"gamma": 0.3}),
    Row("paired_rbf", [(3, 4), (3, 4), (3, 2)], arguments=lambda a, b, c: (a, b, c[0, 0].cos())),
    Row("paired_linear", [(3, 2, 4), (3, 1, 4)]),
    Row("paired_kernel", [(3, 5), (3, 5)], {"gamma": 0.2}),
    Row("where", [(3, 4, 2), (3, 1, 2)], arguments=lambda a, b: (a > 0, a, b)),
    Row("where", [(3, 4)], arguments=lambda a: (a > 0, 0.5, a)),
    Row("count_nonzero", [(3, 4, 2)], {"dim": 1}, lambda x: (x.relu(),), differentiable=False),
    Row("count", [(3, 4)], {"op": "<", "value": 0.1}, differentiable=False),
    Row("count", [(3, 4), (3, 2)], {}, lambda x, t: (x, ">=", t[0, :1]), differentiable=False),
    Row("nonzero", [(3, 4, 2)], {}, lambda x: (x.relu(),), False, data_dependent=True),
    Row(
        "find",
        [(3, 4)],
        {"op": ">", "value": 0, "flat": True},
        differentiable=False,
        data_dependent=True,
    ),
    Row("find", [(3, 4), (3, 2)], {"flat": True}, lambda x, t: (x, "<", t[0, 0]), False, True),
]


def each(condition=lambda row: True):
    rows = [row for row in ROWS if condition(row)]
    return pytest.mark.parametrize("row", rows, ids=[row.id for row in rows])


every_row = each()
differentiable_rows = each(lambda row: row.differentiable)
fixed_size_rows = each(lambda row: not row.data_dependent)


def with_gradients(function, inputs):
    """The result, and the gradients of a fixed, uneven weighting of it."""
    result = function(*inputs)
    if not result.requires_grad:
        return (result,)
    weights = torch.arange(result.numel(), device=result.device).cos().view(result.shape)
    return result, *torch.autograd.grad(result, inputs, weights.to(result.dtype))


def assert_matches(row, function, inputs, **tolerance):
    torch.testing.assert_close(
        with_gradients(function, inputs), with_gradients(row.theirs, inputs), **tolerance
    )


def layouts(x):
    """Tensors of `x`'s shape, laid out in each way that torch allows."""
    reverse = list(reversed(range(x.dim())))
    yield x
    yield x.permute(reverse).contiguous().permute(reverse)
    if x.dim() == 0:
        return
    yield x.movedim(min(1, x.dim() - 1), -1).contiguous().movedim(-1, min(1, x.dim() - 1))
    yield torch.stack([x, x], -1)[..., 1]
    yield torch.cat([x, x], -1)[..., x.size(-1) :]
    yield x[:1].expand_as(x)
    yield x[..., :1].expand_as(x)


def negated(x):
    """The values of `x`, in a view whose memory holds their negatives."""
    view = torch.complex(x, -x).conj().imag
    assert view.is_neg()
    return view


def misaligned(x):
    """A copy of `x` at an odd address."""
    raw = bytearray(1) + bytes(x.contiguous().view(-1).view(torch.uint8).tolist())
    return torch.frombuffer(raw, dtype=x.dtype, offset=1).view(x.shape)


FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


class FunctionMode(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


class DispatchMode(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


#: They pass every call on.
MODES = [FunctionMode, DispatchMode]

needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="torch 2.16 has no TorchScript"
)


def scripted(module):
    """After a round trip through TorchScript, if torch has it."""
    if not hasattr(torch.jit, "script"):
        return module
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(module), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))
