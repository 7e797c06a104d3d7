"""The switch agrees with itself at every size and in every form, and is exact where torch is."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from table import needs_torchscript
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import symsum
from symsum.bench import operands, samples
from symsum.bench.switched import BACKWARD, BOTH, as_function, operands_of
from symsum.switch import control

assert_equal = partial(assert_close, rtol=0, atol=0, equal_nan=True)
FORWARD = [code for code in samples.CALLS if not code.startswith((BACKWARD, BOTH))]


@needs_torchscript
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("code", FORWARD)
def test_a_trace_is_torchs_and_follows_new_inputs(code):
    first, second = (operands_of(code, operands.of_size(4096)) for _ in range(2))

    def call(*tensors):
        copies = {name: x.clone() for name, x in zip(first, tensors, strict=True)}
        return tuple(tree_leaves(as_function(code, copies)()))

    found = []
    for enabled in (True, False):
        with symsum.accelerate(enabled, min_elements=0), torch.no_grad():
            traced = torch.jit.trace(call, tuple(first.values()), check_trace=False)
        torch.manual_seed(0)
        found.append(([node.kind() for node in traced.graph.nodes()], traced(*second.values())))
    assert found[0][0] == found[1][0]
    assert_equal(found[0][1], found[1][1])


FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("sqrt", "exp", "log", "tanh")},
    "gelu": F.gelu,
    "gelu by tanh": partial(F.gelu, approximate="tanh"),
    "silu": torch._C._nn.silu,
}
#: Unlike the other functions, these convert neither their input nor their result.
ACTIVATIONS_IN_PLACE = {
    "gelu": torch.ops.aten.gelu_,
    "gelu by tanh": partial(torch.ops.aten.gelu_, approximate="tanh"),
    "silu": torch.ops.aten.silu_,
}


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("least", [None, 0])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_functions_bits_depend_on_neither_size_nor_form(name, least):
    function, x = FUNCTIONS[name], torch.rand(300, 200) * 6
    x = 2 * x - 6 if name in ACTIVATIONS_IN_PLACE else x
    in_place = ACTIVATIONS_IN_PLACE.get(name) or getattr(torch, name + "_")
    with symsum.accelerate(min_elements=least):
        expected, columns, same = function(x), torch.stack([x, x], -1), x.clone()
        forms = [
            torch.stack([function(row) for row in x]),
            function(x.T).T,
            function(columns[..., 0]),
            function(x.expand(2, -1, -1))[1],
            in_place(x.clone()),
            torch.stack([in_place(row) for row in x.clone()]),
            in_place(columns.clone()[..., 1]),
            function(same, out=same),
            function(x, out=torch.empty(0)),
            function(x, out=torch.empty(7)),
            function(x, out=torch.empty(200, 300).T),
            function(columns[..., 0], out=columns[..., 1]),
        ]
        assert_equal(forms, [expected] * len(forms))
        assert_equal(torch.stack([function(one) for one in x[0]]), expected[0])
        if name not in ACTIVATIONS_IN_PLACE:
            for dtype in (torch.float64, torch.bfloat16):
                assert_equal(function(x, out=torch.empty(0, dtype=dtype)), expected.to(dtype))
            whole = torch.arange(-5, 5000)
            assert_equal(function(whole), function(whole.float()))


GRADIENTS = {"gelu": torch.ops.aten.gelu_backward, "silu": torch.ops.aten.silu_backward}


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("least", [None, 0])
@pytest.mark.parametrize("name", GRADIENTS)
def test_a_gradients_bits_depend_on_neither_size_nor_form(name, least):
    function, (grad, x) = GRADIENTS[name], torch.randn(2, 300, 200) * 3
    with symsum.accelerate(min_elements=least):
        expected, columns, leaf = function(grad, x), torch.stack([grad, x], -1), x.clone()
        same_grad, same_x = grad.clone(), x.clone()
        forms = {
            "rows": torch.stack([function(*rows) for rows in zip(grad, x, strict=True)]),
            "transposed": function(grad.T, x.T).T,
            "in two orders": function(grad.T.contiguous().T, x),
            "strided": function(*columns.unbind(-1)),
            "broadcast": function(grad, x.expand(2, -1, -1))[1],
            "by autograd": torch.autograd.grad(FUNCTIONS[name](leaf.requires_grad_()), leaf, grad)[
                0
            ],
            "to an empty out": function(grad, x, grad_input=torch.empty(0)),
            "to a resized out": function(grad, x, grad_input=torch.empty(7)),
            "to a transposed out": function(grad, x, grad_input=torch.empty(200, 300).T),
            "to a strided out": function(grad, x, grad_input=torch.empty(300, 200, 2)[..., 0]),
            "over the gradient": function(same_grad, x, grad_input=same_grad),
            "over the input": function(grad, same_x, grad_input=same_x),
        }
        singles = torch.stack([function(*ones) for ones in zip(grad[0], x[0], strict=True)])
    assert_equal(singles, expected[0])
    assert [form for form, found in forms.items() if not torch.equal(found, expected)] == []


@pytest.mark.parametrize(
    "function",
    [
        *FUNCTIONS.values(),
        *(lambda x, own=own: own(x.clamp(-3, 3), x) for own in GRADIENTS.values()),
    ],
    ids=[*FUNCTIONS, *(name + " backward" for name in GRADIENTS)],
)
def test_the_short_path_has_the_long_paths_bits_on_any_float(function):
    x = torch.randint(-(2**31), 2**31, (40_000,), dtype=torch.int32).view(torch.float32)
    x[::3] = torch.randn(13_334) * 10
    x[:7] = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, -3e38])
    with symsum.accelerate(min_elements=0):
        long = function(x)
        short = torch.cat([function(piece) for piece in x.split([*range(1, 150), 28_825])])
    assert_equal(short, long)
    assert_equal(*(y.signbit() & ~y.isnan() for y in (short, long)))


@pytest.mark.parametrize("function", [*FUNCTIONS.values(), torch.isnan])
def test_an_image_with_a_batch_of_one_keeps_torchs_strides(function):
    x = torch.rand(30, 30, 3).permute(2, 0, 1)[None]
    expected = function(x).stride()
    with symsum.accelerate(min_elements=0):
        assert function(x).stride() == expected


PATTERNS = {
    "ascending": lambda n: torch.arange(n).float(),
    "descending": lambda n: -torch.arange(n).double(),
    "constant": torch.ones,
    "nearly constant": lambda n: torch.ones(n).index_fill(0, torch.tensor([5, n - 9]), -1e30),
    "few values": lambda n: torch.randint(-3, 3, (n,)) * 2**60,
    "some ties": lambda n: (torch.randn(n) * 300).round(),
    "awkward": lambda n: torch.tensor([0.0, -0.0, math.nan, -math.nan, math.inf, 1]).repeat(n // 6),
}
SORTED = PATTERNS | {
    "mask": lambda n: torch.rand(n) < 0.5,
}


@pytest.mark.parametrize("pattern", SORTED)
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("shape", [(24,), (30, 3), (600,), (40, 60), (60_000,)])
def test_every_sort_is_stable(pattern, descending, shape):
    x = SORTED[pattern](math.prod(shape)).view(shape)
    expected = x.argsort(stable=True, descending=descending)
    sort = partial(torch.sort, descending=descending)
    with symsum.accelerate():
        same = x.clone()
        forms = [
            sort(x).indices,
            x.argsort(descending=descending),
            sort(x, out=(x.new_empty(0), torch.empty(0, dtype=torch.long))).indices,
            sort(same, out=(same, torch.empty_like(expected))).indices,
            sort(x[..., None].expand(*shape, 2), dim=-2).indices[..., 1],
            sort(x[..., None].expand(*shape, 2).contiguous()[..., 0]).indices,
        ]
    assert_equal(forms, [expected] * len(forms))


def test_so_is_that_of_a_dtype_which_the_kernels_lack():
    x = torch.randint(9, (5000,)).to(torch.uint16)
    with symsum.accelerate():
        assert_equal(x.argsort(), x.argsort(stable=True))


@pytest.mark.parametrize("settings", [{"exact": True}, {"skip": "sort"}])
def test_a_sort_that_is_left_to_torch_has_its_ties(settings):
    x = torch.randn(10_000).round()
    expected = x.argsort()
    with symsum.accelerate(**settings):
        assert_equal(x.argsort(), expected)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("rows", "k"), [(1, 1), (1, 100), (300, 1), (300, 6), (300, 400)])
def test_topk_picks_the_ties_that_torch_picks(pattern, largest, rows, k):
    x = PATTERNS[pattern](120_000).view(rows, -1)
    expected, before = x.topk(k, largest=largest), control("_calls_taken", "topk")
    with symsum.accelerate(min_elements=0, exact=True):
        assert_equal(x.topk(k, largest=largest), expected)
    assert control("_calls_taken", "topk") == before + 1


def test_kthvalue_is_torchs_and_may_still_be_skipped():
    x = torch.randn(50_000).round()
    expected = x.kthvalue(777)
    for skip in ((), "kthvalue"):
        with symsum.accelerate(skip=skip):
            assert_equal(x.kthvalue(777), expected)


FILLS = {
    "255": lambda x: torch.full_like(x, 255),
    "0.1": lambda x: torch.full_like(x, 0.1),
    "whole": lambda x: torch.randint_like(x, 1, 4),
}
# Where a softmax happens to be exact, that is luck.
INEXACT = set(control("_overrides")) - {*control("_overrides", True), "sort", "attention"}
RESIZED = [
    f"F.interpolate(maps, {size}, mode='bilinear', align_corners={align})"
    for size in ((171, 133), (31, 140), (20, 70))
    for align in (False, True)
]


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(
    "code", [code for code in FORWARD if samples.CALLS[code] & INEXACT] + RESIZED
)
def test_where_torch_is_exact_on_whole_numbers_and_constants_so_are_we(code, fill):
    def results(dtype, enabled):
        def make(name):
            x = operands.of_size(64_000)(name)
            if x is None or not x.is_floating_point():
                return x
            x = x if name == "grid" else FILLS[fill](x)
            return x.to(dtype or x.dtype)

        torch.manual_seed(0)
        run = as_function(code, operands_of(code, make))
        # Winograd's method rounds even on whole numbers.
        with symsum.accelerate(enabled, min_elements=0, skip="winograd"):
            return tree_leaves(run())

    for ours, theirs, exact in zip(
        results(None, True), results(None, False), results(torch.float64, False), strict=True
    ):
        # Float64 rounds too, but far less.
        is_exact = torch.isclose(theirs.double(), exact.double(), rtol=1e-15, atol=0)
        assert_equal(ours[is_exact], theirs[is_exact])


def test_a_pooled_mask_meets_its_threshold_as_in_torch():
    mask = (torch.rand(1, 1, 300, 300) < 0.5).float()
    expected, before = F.avg_pool2d(mask, 6, 1) >= 0.5, control("_calls_taken", "avg_pool2d")
    with symsum.accelerate(min_elements=0):
        assert_equal(F.avg_pool2d(mask, 6, 1) >= 0.5, expected)
    assert control("_calls_taken", "avg_pool2d") == before + 1
