"""What is particular to the activations: exact values, ties, in-place, the mask, bad input."""

import math
from functools import partial

import pytest
import reference
import torch
from table import FLOATS, layouts, misaligned, negated
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import symsum
from symsum._ops import formula

NAN, INF = math.nan, math.inf
PIECEWISE = ["symsum", "softshrink_hardtanh", "maxmin"]
ALL = [*PIECEWISE, "soft_symsum"]
ops = torch.ops.symsum
assert_equal = partial(assert_close, rtol=0, atol=0, equal_nan=True)


def awkward(shape, dtype):
    tiny = torch.finfo(dtype).smallest_normal / 4
    special = torch.tensor([0.0, -0.0, 1.5, -1.5, NAN, INF, -INF, tiny, -tiny], dtype=dtype)
    picks = special[torch.randint(len(special), shape)]
    return torch.where(torch.rand(shape) < 0.3, picks, torch.randn(shape, dtype=dtype))


def both_ways(function, x, grad):
    x = x.detach().requires_grad_()
    y = function(x)
    return y, *torch.autograd.grad(y, x, grad)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["symsum", "maxmin"])
@pytest.mark.parametrize(
    "shape",
    [(2, 0, 3), (0, 4), (3, 1, 5), (5, 2), (4, 7, 3), (3, 32, 2, 5), (2, 66, 9, 9), (3, 1031)],
)
def test_exactly_the_definition_whatever_the_layouts(name, dtype, shape):
    if name == "maxmin":
        shape = (shape[0], shape[1] * 2, *shape[2:])
    ours, theirs = partial(getattr(symsum, name), dim=1), getattr(reference, name)
    for x in layouts(awkward(shape, dtype)):
        assert ours(x).stride() == torch.empty_like(x).stride()
        # Multiples of 1/4, so that halving is exact in every dtype.
        for grad in layouts(torch.randint(-64, 64, shape).to(dtype) / 4):
            assert_equal(both_ways(ours, x, grad), both_ways(theirs, x, grad))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ALL)
def test_the_composite_agrees_on_awkward_values(name, dtype):
    x, vector = awkward((8, 38), dtype), awkward((8, 38), dtype)
    rule = ["symsum", "soft_symsum", "softshrink_hardtanh", "maxmin"].index(name)
    spec = rule, 1, 0.75, 4.0
    for op, args in [
        (getattr(ops, name), [x]),
        (ops._activation_vjp, [*spec, vector, x]),
        (ops._activation_jvp, [*spec, vector, x]),
    ]:
        composite = op.default._op_dk(torch.DispatchKey.CompositeExplicitAutograd, *args)
        assert_close(composite, op(*args), equal_nan=True)


def test_gradient_at_each_kind_of_input():
    x = torch.tensor([[2.0, -2.0, 0.0, -0.0, NAN, 1, 1, 1, 1, 1]])
    grad = torch.tensor([[2.0] * 5 + [8.0] * 5])
    assert both_ways(symsum.symsum, x, grad)[1][0, :5].tolist() == [2, 8, 5, 5, 10]


def test_a_bad_gradient_on_the_branch_not_taken_does_not_leak():
    x, grad = torch.tensor([[1.0, -1.0], [1.0, -1.0]]), torch.tensor([[3.0, INF], [3.0, NAN]])
    assert both_ways(symsum.symsum, x, grad)[1].tolist() == [[3, 3], [3, 3]]


def test_softshrink_hardtanh_is_flat_at_its_corners():
    x, grad = torch.tensor([[1.0, -1.0, 0.5, 2.0]]), torch.tensor([[1.0, 2.0, 4.0, 8.0]])
    found = both_ways(symsum.softshrink_hardtanh, x, grad)
    assert_equal(found, both_ways(reference.softshrink_hardtanh, x, grad))
    assert found[1].tolist() == [[0, 0, 4, 2]]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [3, 4, 1, 2]),
        ({"descending": False}, [1, 2, 3, 4]),
        ({"pairs": "adjacent", "descending": False}, [1, 4, 2, 3]),
        ({"pairs": "adjacent"}, [4, 1, 3, 2]),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_maxmin_conventions(arguments, expected, dtype):
    assert symsum.maxmin(torch.tensor([[1, 4, 3, 2]], dtype=dtype), **arguments).tolist() == [
        expected
    ]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("threshold", [20.0, 0.5, -1.0])
def test_soft_symsum_at_every_magnitude(dtype, threshold):
    x = (torch.randn(64, 33) * torch.logspace(-4, 4, 64)[:, None]).to(dtype)
    grad = torch.randn_like(x)
    found = both_ways(partial(symsum.soft_symsum, threshold=threshold), x, grad)
    exact = both_ways(
        partial(reference.soft_symsum, threshold=threshold), x.double(), grad.double()
    )
    assert all(tensor.isfinite().all() for tensor in found)
    assert_close(found, [tensor.to(dtype) for tensor in exact])


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize("shape", [(4, 7), (3, 1), (5, 64), (2, 6, 70), (2, 3, 5000), (1, 20001)])
def test_signed_integers(dtype, shape):
    limits = torch.iinfo(dtype)
    calls = [("symsum", {})] + [
        ("maxmin", {}),
        ("maxmin", {"pairs": "adjacent", "descending": False}),
    ] * (shape[1] % 2 == 0)
    for name, arguments in calls:
        for x in layouts(torch.randint(limits.min, limits.max, shape, dtype=dtype)):
            expected = getattr(reference, name)(x, **arguments)
            assert_equal(getattr(symsum, name)(x, 1, **arguments), expected)
            if 0 not in x.stride():
                assert_equal(getattr(symsum, name + "_")(x, 1, **arguments), expected)


@pytest.mark.parametrize("function", [symsum.symsum_, symsum.maxmin_])
def test_integers_in_place_make_no_temporary(function):
    x = torch.randint(-9, 9, (512, 512))
    with torch.profiler.profile(profile_memory=True) as profile:
        function(x)
    assert all(event.cpu_memory_usage == 0 for event in profile.events())


@pytest.mark.parametrize("name", PIECEWISE)
def test_in_place_on_a_negated_view(name):
    def ours(x):
        view = negated(x)
        assert getattr(symsum, name + "_")(view, 1) is view
        return view * 1

    x, grad = torch.randn(2, 4, 6) * 2
    assert_equal(ours(x), getattr(reference, name)(x))
    assert_equal(both_ways(ours, x, grad), both_ways(getattr(reference, name), x, grad))


@pytest.mark.parametrize("function", [symsum.symsum_, symsum.maxmin_])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.long(),
        lambda x: x.to("meta", torch.int32),
        lambda x: torch._neg_view(x),
        lambda x: torch._neg_view(x.requires_grad_() * 1),
        lambda x: forward_ad.make_dual(x, x.cos()),
    ],
    ids=["integers", "meta", "negated", "negated-tracked", "dual"],
)
def test_every_route_in_place_refuses_overlap(function, make):
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="single memory location"):
        function(make(torch.arange(-4.0, 5)).as_strided((3, 4), (2, 1)))


def test_interleaved_strides_are_checked_in_little_memory(python):
    script = """
import resource, psutil, torch, symsum

torch.set_num_threads(1)
x = torch.ones(2**27, dtype=torch.int8)
limit = psutil.Process().memory_info().vms + (64 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
symsum.symsum_(x.as_strided((8000, 8000), (8191, 8192)))
vast = torch.empty_strided((3, 3), (2**40, 2**40 + 1), device="meta")
for view in (x.as_strided((8000, 8000), (7998, 8000)), vast):
    try:
        symsum.symsum_(view)
    except RuntimeError as error:
        print(error)
"""
    overlapping, vast = python("-c", script).splitlines()
    assert "single memory location" in overlapping
    assert "not enough memory" in vast


def test_scalars_high_ranks_and_misaligned_memory():
    assert symsum.symsum(torch.tensor(-2.0), 0).item() == -2
    assert torch.vmap(partial(symsum.symsum, dim=0))(torch.tensor([1.0, -2.0])).tolist() == [1, -2]
    x = torch.randn([2] * 12).permute(torch.randperm(12).tolist())
    assert_equal(symsum.symsum(x, 7), reference.symsum(x, 7))
    x = torch.randn(9, 64)
    assert_equal(symsum.symsum(misaligned(x)), reference.symsum(x))
    assert_equal(symsum.symsum_(misaligned(x)).clone(), reference.symsum(x))


@pytest.mark.parametrize("name", PIECEWISE)
def test_in_place_on_a_view_reaches_the_base_and_its_gradient(name):
    def ours(x):
        base = x.clone()
        view = base[1:, ::2].transpose(0, 2)
        assert getattr(symsum, name + "_")(view, 1) is view
        return base

    def theirs(x):
        base = x.clone()
        base[1:, ::2] = getattr(reference, name)(x[1:, ::2])
        return base

    x, grad = torch.randn(2, 4, 12, 5)
    assert_equal(both_ways(ours, x, grad), both_ways(theirs, x, grad))


@pytest.mark.parametrize("name", PIECEWISE)
@pytest.mark.parametrize("view", [lambda x: x.view(3, 8), lambda x: x[1:, 2:], lambda x: x.T])
def test_in_place_on_a_view_is_differentiated_through_that_view(name, view):
    x = torch.randn(4, 6)
    grad = torch.randn_like(view(x))
    found = both_ways(lambda x: getattr(symsum, name + "_")(view(x.clone()), 1), x, grad)
    assert_equal(found, both_ways(lambda x: getattr(reference, name)(view(x)), x, grad))


@pytest.mark.parametrize("function", [lambda x: symsum.symsum(x), lambda x: symsum.symsum_(x * 1)])
def test_a_graph_traced_from_real_tensors_keeps_the_gradient(function):
    x, grad = torch.randn(2, 3, 6)
    traced = make_fx(function)(x.clone().requires_grad_())
    assert_equal(both_ways(traced, x, grad), both_ways(reference.symsum, x, grad))


def test_soft_symsum_does_not_overflow_under_a_large_threshold():
    x = torch.tensor([[40.0, -40.0, 1.0, 2.0]])
    expected = reference.soft_symsum(x.double(), threshold=1e3).float()
    assert_close(symsum.soft_symsum(x, threshold=1e3), expected)
    assert_close(formula(ops.soft_symsum)(x, threshold=1e3), expected)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_in_place_is_noticed_by_whoever_saved_the_tensor(mode):
    y = torch.randn(2, 4, requires_grad=True).exp()
    with mode():
        symsum.symsum_(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_as_with_relu_the_gradient_has_a_derivative_of_zero():
    x = torch.randn(3, 4, requires_grad=True)
    (grad,) = torch.autograd.grad(symsum.symsum(x).sum(), x, create_graph=True)
    assert_equal(torch.autograd.grad(grad.sum(), x), (torch.zeros(3, 4),))


def test_a_graph_is_freed_after_backward_and_may_be_very_deep():
    y = x = torch.randn(1, 2, requires_grad=True)
    for _ in range(100_000):
        y = symsum.symsum(y)
    y.sum().backward()
    assert x.grad.tolist() == [[1, 1]]
    with pytest.raises(RuntimeError, match="second time"):
        y.sum().backward()


@pytest.mark.parametrize("name", PIECEWISE)
@pytest.mark.parametrize("shape", [(128, 256, 8, 8), (7, 50, 15, 15), (1000, 26)])
def test_backward_keeps_a_sixteenth_and_forward_allocates_nothing_else(name, shape):
    x, saved = torch.randn(shape, requires_grad=True), []
    with (
        torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes), lambda t: t),
        torch.profiler.profile(profile_memory=True) as profile,
    ):
        getattr(symsum, name)(x)
    assert x.nbytes / 16 <= sum(saved) <= x.nbytes / 16 * 1.01
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    assert allocated == x.nbytes + sum(saved)


@pytest.mark.parametrize("inplace", [False, True])
def test_training_matches_the_composed_formula_at_every_step(inplace):
    def losses(activation):
        torch.manual_seed(1)
        convs = nn.ModuleList(nn.Conv2d(a, b, 3) for a, b in [(3, 16), (16, 7), (7, 10)])
        optimizer = torch.optim.Adam(convs.parameters(), lr=1e-2)
        images, labels = torch.randn(16, 3, 8, 8), torch.randint(10, (16,))
        for _ in range(30):
            x = images
            for conv in convs:
                x = activation(conv(x))
            loss = nn.functional.cross_entropy(x.mean((2, 3)), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    ours = list(losses(symsum.SymSum(inplace=inplace)))
    assert ours == list(losses(reference.symsum))
    assert ours[-1] < ours[0] / 2


def inference_tensor():
    with torch.inference_mode():
        return torch.randn(2, 4)


@pytest.mark.parametrize(
    ("name", "make", "arguments", "error", "message"),
    [
        (
            "symsum",
            lambda: torch.randn(2, 4),
            {"dim": 2},
            IndexError,
            r"symsum: .*\[-2, 1\].*got 2",
        ),
        ("symsum_", lambda: torch.randn(4), {}, IndexError, "got 1"),
        (
            "maxmin",
            lambda: torch.randn(2, 4, requires_grad=True),
            {"dim": -3},
            IndexError,
            "got -3",
        ),
        ("symsum", lambda: torch.ones(2, 4).bool(), {}, RuntimeError, "unsupported dtype Bool"),
        ("symsum_", lambda: torch.ones(2, 4).byte(), {}, RuntimeError, "unsupported dtype Byte"),
        ("symsum", lambda: torch.ones(2, 4).cfloat(), {}, RuntimeError, "dtype ComplexFloat"),
        ("symsum", lambda: torch.eye(2).to_sparse(), {}, RuntimeError, "dense tensor"),
        ("soft_symsum", lambda: torch.ones(2, 4).long(), {}, RuntimeError, "dtype Long"),
        (
            "symsum_",
            lambda: torch.randn(4).expand(2, 4),
            {},
            RuntimeError,
            "single memory location",
        ),
        ("symsum_", lambda: torch.randn(9).unfold(0, 4, 1), {}, RuntimeError, "single memory"),
        ("symsum_", lambda: torch.randn(2, 4, requires_grad=True), {}, RuntimeError, "leaf"),
        ("symsum_", lambda: torch.randn(2, 4, requires_grad=True)[:1], {}, RuntimeError, "leaf"),
        ("symsum_", inference_tensor, {}, RuntimeError, "inference tensor"),
        ("maxmin_", lambda: torch.randn(2, 3), {}, RuntimeError, "odd number of channels, 3"),
        ("maxmin", lambda: torch.randn(2, 4), {"pairs": "odd"}, RuntimeError, "got 'odd'"),
        ("soft_symsum", lambda: torch.randn(2, 4), {"beta": 0}, RuntimeError, "beta .* got 0"),
        ("soft_symsum", lambda: torch.randn(2, 4), {"beta": 1e39}, RuntimeError, "beta"),
        ("soft_symsum", lambda: torch.randn(2, 4), {"beta": NAN}, RuntimeError, "beta"),
        ("softshrink_hardtanh_", lambda: torch.randn(2, 4), {"scale": INF}, RuntimeError, "scale"),
    ],
)
def test_bad_input_is_refused_and_unchanged(name, make, arguments, error, message):
    x = make()
    before = x.detach().clone()
    with pytest.raises(error, match=message):
        getattr(symsum, name)(x, **arguments)
    assert_equal(x, before)


def test_the_backward_ops_refuse_what_does_not_fit():
    spec, x = (0, 1, 0.0, 0.0), torch.randn(6, 10)
    _, mask = ops._activation_record(*spec, x)
    for grad, bits, order, message in [
        (x, mask[:-1], [0, 1], "mask has 23 bytes"),
        (torch.randn(60, 10), mask, [0, 1], r"shape \[60, 10\]"),
        (torch.randn(10, 6), mask, [0, 1], "recorded for another"),
        (x, mask.float(), [0, 1], "uint8 mask"),
        (x, mask, [0], "dimensions"),
        (x.long(), mask, [0, 1], "dtype I64"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            ops._activation_backward(*spec, grad, bits, order)
    with pytest.raises(RuntimeError, match="does not match the input"):
        ops._activation_vjp(*spec, x[:1], x)
    with pytest.raises(RuntimeError, match="unknown activation rule 9"):
        ops._activation_vjp(9, *spec[1:], x, x)


@pytest.mark.usefixtures("huge")
@pytest.mark.parametrize("channels", [2, 3])
def test_past_two_to_the_31_elements(channels):
    block = torch.randn(4099, channels, 64, dtype=torch.bfloat16)
    copies = 2**31 // block.numel() + 2
    leaf = block.expand(copies, *block.shape).requires_grad_()
    y = symsum.symsum_(leaf.contiguous(), 2)
    expected, expected_grad = both_ways(reference.symsum, block, block)
    assert all(torch.equal(y[i], expected) for i in (0, copies // 2, -1))
    (grad,) = torch.autograd.grad(y, leaf, leaf.detach())
    assert all(torch.equal(grad[i], expected_grad) for i in (0, copies // 2, -1))
