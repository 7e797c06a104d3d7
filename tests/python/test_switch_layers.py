"""What the switch promises of a network's layers, on the cases that other back ends got wrong."""

import itertools
import math
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from switch_calls_layers import configured, flash, with_odd_strides
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import symsum
from symsum.switch import control

aten = torch.ops.aten
assert_equal = partial(assert_close, rtol=0, atol=0, equal_nan=True)
FLOATS = [torch.float32, torch.float16, torch.bfloat16]
SPOILERS = [math.nan, math.inf]


@pytest.fixture(autouse=True)
def _off():
    with symsum.accelerate(False):
        yield


def taken(name, function, *arguments, **settings):
    """The results of a call that this override takes."""
    before = control("_calls_taken", name)
    with symsum.accelerate(min_elements=0, **settings):
        results = function(*arguments)
    assert control("_calls_taken", name) > before
    return results


def in_float64(function, *arguments):
    widen = lambda x: x.double() if x.is_floating_point() else x  # noqa: E731
    return function(*tree_map_only(torch.Tensor, widen, arguments))


def rms(x):
    return x.double().square().mean().sqrt().item()


def errors_over_torchs(name, function, *arguments):
    """For each result, our RMS error against float64 as a multiple of torch's."""
    results = taken(name, function, *arguments), function(*arguments)
    return [
        rms(ours - truth) / rms(theirs - truth)
        for ours, theirs, truth in zip(
            *map(tree_leaves, (*results, in_float64(function, *arguments))), strict=True
        )
    ]


def with_gradients(function):
    """A function that also returns the gradients of all its arguments."""

    def both_passes(*arguments):
        leaves = [x.detach().requires_grad_() for x in arguments]
        y = function(*leaves)
        # Every dtype holds these exactly.
        grad = torch.randint(-128, 129, y.shape, generator=torch.Generator().manual_seed(1)) / 64
        return y.detach(), *torch.autograd.grad(y, leaves, grad.to(y.dtype))

    return both_passes


def whole(*sizes, dtype=torch.float32):
    """Their products' sums are exact in float32, in any order."""
    return torch.randint(-3, 4, sizes).to(dtype)


# Products


@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "sides", [(24, 384, 384), (64, 4096, 256), (200, 768, 300), (3000, 20, 20), (20, 10_000, 20)]
)
def test_a_product_is_as_accurate_as_torchs(sides, transposed, draw):
    rows, depth, columns = sides
    a, b = draw(rows, depth), draw(columns, depth).T if transposed else draw(depth, columns)
    assert max(errors_over_torchs("mm", torch.mm, a, b)) <= 1.2


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("mm", [(40, 700), (700, 50)]),
        ("addmm", [(50,), (40, 700), (700, 50)]),
        ("mv", [(2000, 700), (700,)]),
        ("bmm", [(4, 70, 64), (4, 64, 70)]),
        ("baddbmm", [(4, 1, 70), (4, 70, 64), (4, 64, 70)]),
    ],
)
def test_so_is_every_kind_of_product(name, shapes, dtype):
    operands = [torch.randn(shape).to(dtype) for shape in shapes]
    assert max(errors_over_torchs(name, getattr(torch, name), *operands)) <= 1.2


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_halves_are_summed_in_float32(dtype):
    a, b = whole(20, 5000).abs(), whole(5000, 20).abs()
    assert_equal(taken("mm", torch.mm, a.to(dtype), b.to(dtype)), (a @ b).to(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.parametrize("sides", [(3, 37, 50), (25, 37, 50), (35, 601, 19)])
def test_a_nan_or_an_infinity_stays_in_its_row_or_column(sides, spoiler, dtype):
    rows, depth, columns = sides
    for which, corner, transposed in itertools.product([0, 1], [0, -1], [False, True]):
        # Some elements are 0, and those make a NaN of either spoiler.
        factors = [whole(rows, depth, dtype=dtype), whole(depth, columns, dtype=dtype)]
        factors[which][corner, corner] = spoiler
        factors = [x.T.contiguous().T if transposed else x for x in factors]
        assert_equal(taken("mm", torch.mm, *factors), in_float64(torch.mm, *factors).to(dtype))


@pytest.mark.parametrize("name", ["addmm", "baddbmm"])
def test_a_scale_of_zero_hides_a_nan(name):
    batch = [2] if name == "baddbmm" else []
    function, (a, b, addend) = getattr(torch, name), whole(3, *batch, 40, 40)
    spoilt = torch.full_like(a, math.nan)
    assert_equal(taken(name, partial(function, beta=0), spoilt, a, b), a @ b)
    expected = function(addend, spoilt, b, alpha=0)
    with symsum.accelerate(min_elements=0):
        assert_equal(function(addend, spoilt, b, alpha=0), expected)


@pytest.mark.parametrize("sides", [(1, 33, 17), (17, 2, 33), (40, 1031, 50), (17, 70_000, 17)])
@pytest.mark.parametrize("transposed", [False, True])
def test_int8_never_saturates(sides, transposed):
    rows, depth, columns = sides
    extremes = torch.tensor([-128, 127], dtype=torch.int8)
    a, b = (extremes[torch.randint(2, (n, depth))] for n in (rows, columns))
    a[0], b[0], b[1] = -128, -128, 127
    a[1:2] = 127
    b = b.T if transposed else b.T.contiguous()
    found = taken("int_mm", torch._int_mm, a, b, exact=True)
    assert_equal(found, (a.double() @ b.double()).int())


# Convolutions

same_size = partial(F.conv2d, padding=1)


def test_a_large_bias_is_rounded_once():
    x, weight, bias = torch.randn(32, 384), torch.randn(384, 384) / 100, 10 * torch.randn(384)
    assert max(errors_over_torchs("addmm", F.linear, x, weight, bias)) <= 1.2


IMAGES = {
    "normal": lambda x, w: (x, w),
    "rectified": lambda x, w: (x.relu(), w),
    "a large offset": lambda x, w: (x + 100, w),
    "weights of mixed sizes": lambda x, w: (x, w * 10 ** (4 * torch.rand_like(w) - 2)),
    "channels of mixed sizes": lambda x, w: (
        x,
        w * torch.logspace(-3, 3, w.size(1))[:, None, None],
    ),
}


@pytest.mark.parametrize("kind", IMAGES)
@pytest.mark.parametrize(
    ("batch", "channels", "side"),
    [(2, 16, 40), (2, 64, 28), (1, 128, 48), (1, 256, 14), (1, 512, 14)],
)
def test_winograds_error_is_at_most_three_times_torchs(batch, channels, side, kind):
    x, weight = torch.randn(batch, channels, side, side), torch.randn(channels, channels, 3, 3)
    ratios = errors_over_torchs("convolution", with_gradients(same_size), *IMAGES[kind](x, weight))
    assert max(ratios) <= 3, ratios


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_winograd_on_halves_rounds_only_its_results(dtype):
    x, weight = torch.randn(2, 32, 16, 16).to(dtype), torch.randn(32, 32, 3, 3).to(dtype)
    found = taken("convolution", with_gradients(same_size), x, weight)
    for ours, truth in zip(found, in_float64(with_gradients(same_size), x, weight), strict=True):
        assert rms(ours - truth) <= 1.05 * rms(truth.to(dtype) - truth)


@pytest.mark.parametrize("padding", [0, 1, 2])
def test_winograd_takes_every_remainder_of_tiles(padding):
    convolve = with_gradients(partial(F.conv2d, padding=padding))
    for height, width in itertools.product(range(24, 28), repeat=2):
        operands = whole(2, 17, height, width), whole(19, 17, 3, 3), whole(19)
        found = taken("convolution", convolve, *operands)
        assert_close(found, convolve(*operands), rtol=0, atol=5e-3)


def test_winograd_can_be_skipped_alone():
    operands, convolve = (whole(2, 32, 28, 28), whole(32, 32, 3, 3)), with_gradients(same_size)
    exact = convolve(*operands)
    # Only Winograd's method rounds whole numbers.
    assert not any(map(torch.equal, taken("convolution", convolve, *operands), exact))
    assert_equal(taken("convolution", convolve, *operands, skip="winograd"), exact)


#: The function, and the shapes of its input and its weight.
CONVOLUTIONS = {
    "winograd": (same_size, (2, 32, 26, 27), (32, 32, 3, 3)),
    "pointwise": (F.conv2d, (2, 40, 21, 23), (50, 40, 1, 1)),
    "strided": (partial(F.conv2d, stride=2, padding=2), (2, 7, 40, 41), (18, 7, 5, 5)),
    "stride past the taps": (partial(F.conv2d, stride=3), (2, 7, 21, 21), (18, 7, 2, 2)),
    "grouped": (partial(same_size, groups=3), (2, 15, 20, 21), (21, 5, 3, 3)),
    "depthwise": (partial(same_size, groups=35), (2, 35, 40, 41), (35, 1, 3, 3)),
    "narrow": (partial(same_size, groups=21, stride=2), (2, 21, 30, 2), (21, 1, 3, 3)),
    "transposed": (partial(F.conv_transpose2d, stride=2, padding=1), (2, 9, 20, 21), (9, 18, 4, 4)),
    "signal": (partial(F.conv1d, dilation=3, padding=3), (2, 32, 900), (32, 32, 3)),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_without_winograd_whole_numbers_are_exact(kind, dtype):
    function, *shapes = CONVOLUTIONS[kind]
    operands, function = [whole(*shape) for shape in shapes], with_gradients(function)
    found = taken("convolution", function, *(x.to(dtype) for x in operands), skip="winograd")
    assert_equal(found, [x.to(dtype) for x in function(*operands)])


@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_a_nan_or_an_infinity_reaches_only_what_it_does_in_torch(kind, spoiler):
    function, *shapes = CONVOLUTIONS[kind]

    def both_passes(x, weight, grad):
        leaves = [each.detach().requires_grad_() for each in (x, weight)]
        y = function(*leaves)
        return y, *torch.autograd.grad(y, leaves, grad)

    clean = [whole(*shape) for shape in shapes]
    clean.append(whole(*function(*clean).shape))
    for which, place in itertools.product(range(3), [0, 101, -1]):
        operands = [x.clone() for x in clean]
        operands[which].view(-1)[place] = spoiler
        found = taken("convolution", both_passes, *operands)
        assert_close(found, both_passes(*operands), rtol=0, atol=5e-3, equal_nan=True)


@pytest.mark.parametrize("huge", [-9999, 1e9, 1e30])
@pytest.mark.parametrize("share", [0.001, 0.08, 0.3])
@pytest.mark.parametrize("function", [F.conv2d, F.conv_transpose2d])
def test_a_huge_pixel_spoils_no_result_that_does_not_read_it(function, share, huge):
    x, weight = torch.randn(2, 32, 56, 56), torch.randn(32, 32, 3, 3) / 17
    scattered, coast = torch.rand(2, 1, 56, 56) < share, torch.arange(56) < 53 - 100 * share
    for missing in (scattered, coast.expand(2, 1, 56, 56)):
        is_clean = function(missing.float(), torch.ones(1, 1, 3, 3)) == 0
        found = taken("convolution", function, x.masked_fill(missing, huge), weight)
        assert is_clean.any()
        assert_close(found * is_clean, function(x, weight) * is_clean, rtol=0, atol=1e-4)


def test_winograd_overflows_only_where_torch_does():
    x, weight = torch.randn(2, 32, 28, 28).sign() * 1e38, torch.randn(32, 32, 3, 3) * 1e-36
    found = taken("convolution", same_size, x, weight)
    assert_close(found, same_size(x, weight), rtol=0, atol=0.1)


def ones_in_any_layout(rng, sizes):
    axes = list(range(len(sizes)))
    order = rng.choice([axes, [0, *axes[2:], 1]] * 2 + [rng.sample(axes, len(axes))])
    steps = [2 if rng.random() < 0.05 else 1 for _ in axes]
    x = torch.empty_permuted([n * step for n, step in zip(sizes, steps, strict=True)], order)
    x = x.fill_(1)[tuple(slice(None, None, step) for step in steps)]
    return with_odd_strides(rng, x) if rng.random() < 0.15 else x


def convolutions_in_any_layout(rng, rank):
    """A call of each pass. Many axes have length 1, so that many layouts are two at once."""
    groups, transposed, (inputs, outputs) = (
        rng.choice([1, 1, 2, 5]),
        rng.random() < 0.3,
        rng.choices([1, 3], k=2),
    )
    size, (stride, dilation) = rng.choices([1, 3], k=rank), rng.choices([1, 1, 2], k=2)
    settings = [[stride], [dilation * (n // 2) for n in size], [dilation], transposed, [0], groups]
    channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
    sizes = [rng.choice([1, 2, 16]), groups * inputs, *rng.choices([1, 4, 4], k=rank)]
    x, weight = ones_in_any_layout(rng, sizes), ones_in_any_layout(rng, [*channels, *size])
    yield torch.convolution, [x, weight, None, *settings]
    sizes = torch.convolution(x, weight, None, *settings).shape
    for wanted in rng.sample(list(itertools.product([False, True], repeat=3)), 3):
        grad = ones_in_any_layout(rng, sizes)
        yield aten.convolution_backward, [grad, x, weight, [sizes[1]], *settings, wanted]


@pytest.mark.parametrize("mkldnn", [True, False])
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("rank", [1, 2])
def test_a_convolutions_results_have_torchs_strides(rank, threads, mkldnn):
    def layout(x):
        return (tuple(x.shape), x.stride()) if torch.is_tensor(x) else x

    def order(layouts):
        return [x and [stride for n, stride in zip(*x, strict=True) if n > 1] for x in layouts]

    rng, in_another_order, on_axes_of_length_1 = random.Random(threads), [], []
    for _ in range(200):
        for function, arguments in convolutions_in_any_layout(rng, rank):
            call = partial(configured, function, threads, mkldnn, *arguments)
            try:
                expected = list(map(layout, tree_leaves(call())))
            except RuntimeError as error:
                # Torch's slow kernels trip over some weights that are in two layouts at once.
                if "grad_weight" not in str(error):
                    raise
                continue
            with symsum.accelerate(min_elements=0):
                found = list(map(layout, tree_leaves(call())))
            if found != expected:
                wrong = on_axes_of_length_1 if order(found) == order(expected) else in_another_order
                wrong.append(f"{list(map(layout, arguments))} gives {found}, not {expected}")
    assert not in_another_order, in_another_order[0]
    assert not on_axes_of_length_1, on_axes_of_length_1[0]


# Attention


def by_definition(q, k, v, **keywords):
    """Both passes of the math back end, in float64."""
    mask = keywords.get("attn_mask")
    if mask is not None and mask.is_floating_point():
        keywords["attn_mask"] = mask.double()
    with sdpa_kernel(SDPBackend.MATH):
        return in_float64(
            with_gradients(partial(F.scaled_dot_product_attention, **keywords)), q, k, v
        )


def assert_attends(q, k, v, **keywords):
    found = taken("attention", with_gradients(partial(flash, **keywords)), q, k, v)
    for ours, truth in zip(found, by_definition(q, k, v, **keywords), strict=True):
        roundings = 40 if q.dtype == torch.float32 else 2
        slack = roundings * torch.finfo(q.dtype).eps * max(truth.abs().max().item(), 1)
        assert_close(ours.double(), truth, rtol=0, atol=slack)
    return found


def sequences(length, key_length, dtype=torch.float32, key_heads=2):
    sizes = [(2, length), (key_heads, key_length), (key_heads, key_length)]
    return [torch.randn(2, *own, 24).to(dtype) for own in sizes]


LENGTHS = [(1, 700), (5, 3), (70, 70), (150, 600)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("length", "key_length"), LENGTHS)
def test_a_fully_masked_row_is_zeros(length, key_length, dtype):
    mask = torch.rand(2, 1, length, key_length) < 0.7
    mask[0, :, ::3] = False
    out, of_queries, *_ = assert_attends(*sequences(length, key_length, dtype), attn_mask=mask)
    assert not out[0, :, ::3].any()
    assert not of_queries[0, :, ::3].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("length", "key_length"), LENGTHS)
def test_a_row_of_the_least_float_is_uniform_in_both_passes(length, key_length, dtype):
    hidden = torch.rand(2, 1, length, key_length) < 0.3
    hidden[0, :, ::3] = True
    mask = (hidden * torch.finfo(dtype).min).to(dtype)
    assert_attends(*sequences(length, key_length, dtype), attn_mask=mask)


@pytest.mark.parametrize("hidden", [-math.inf, torch.finfo(torch.float32).min, -1e4])
@pytest.mark.parametrize("seen", [slice(-3, None), slice(3), slice(600, 601)])
def test_whole_blocks_of_keys_may_be_masked(seen, hidden):
    mask = torch.full((1, 1100), hidden)
    mask[:, seen] = 0
    assert_attends(*sequences(20, 1100), attn_mask=mask)


@pytest.mark.parametrize(("length", "key_length"), [*LENGTHS, (600, 150), (333, 333)])
def test_causal_attention_starts_at_the_top_left(length, key_length):
    assert_attends(*sequences(length, key_length), is_causal=True)


def test_grouped_heads_interleave():
    q, k, v = torch.randn(2, 6, 40, 16), *torch.randn(2, 2, 2, 50, 16)
    assert_attends(q, k, v, enable_gqa=True)


@pytest.mark.parametrize("key_length", [1, 15, 17, 130])
def test_padding_does_not_join_the_softmax(key_length):
    # Beside scores this far below 0, that of a key of zeros would take all the weight.
    q, k, v = sequences(19, key_length)
    assert_attends(q / 8 + 2, k / 8 - 2, v)


@pytest.mark.parametrize("key_length", [3, 70, 600])
def test_a_nan_query_spoils_only_its_own_row(key_length):
    q, k, v = sequences(40, key_length)
    q[1, 0, 17, 5] = math.nan
    found = taken("attention", with_gradients(flash), q, k, v)
    assert_close(found, with_gradients(flash)(q, k, v), equal_nan=True)
    # With few keys torch gives that row zeros, and the switch has torch redo the call.
    compared = ~q.isnan().any(-1) | (key_length > 16)
    truth = by_definition(q, k, v)[0].float()
    assert_close(found[0][compared], truth[compared], equal_nan=True)


@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.parametrize("which", [1, 2])
@pytest.mark.parametrize("length", [20, 150])
def test_a_later_nan_reaches_no_more_than_in_torch(length, which, spoiler):
    operands, attend = sequences(length, 150), with_gradients(partial(flash, is_causal=True))
    operands[which][0, 0, 100, 0] = spoiler
    for ours, theirs in zip(taken("attention", attend, *operands), attend(*operands), strict=True):
        assert_close(ours[theirs.isfinite()], theirs[theirs.isfinite()], rtol=0, atol=1e-4)


# All of them

#: The override, the function, and the shapes of its arguments. Each is cut into several tasks.
LAYERS = {
    "linear": ("addmm", F.linear, (150, 600), (333, 600), (333,)),
    "deep product": ("mm", torch.mm, (20, 30_000), (30_000, 20)),
    "tall product": ("mm", torch.mm, (30_000, 20), (20, 20)),
    "bmm": ("bmm", torch.bmm, (7, 100, 64), (7, 64, 100)),
    "baddbmm": ("baddbmm", torch.baddbmm, (100,), (7, 100, 64), (7, 64, 100)),
    **{kind: ("convolution", *rest) for kind, rest in CONVOLUTIONS.items()},
    "attention": ("attention", flash, *[(1, 3, 201, 40)] * 3),
    "causal attention": ("attention", partial(flash, is_causal=True), *[(1, 1, 501, 40)] * 3),
    "gelu": ("gelu", F.gelu, (200_003,)),
    "silu": ("silu", F.silu, (200_003,)),
}


def layer(kind):
    name, function, *shapes = LAYERS[kind]
    return name, with_gradients(function), [torch.randn(shape) for shape in shapes]


@pytest.mark.parametrize("kind", LAYERS)
def test_the_bits_do_not_depend_on_the_threads(kind):
    (name, function, operands), found = layer(kind), []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        found.append(taken(name, function, *operands))
    assert_equal(found[1:], found[:1] * 2)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_call_leaves_no_nan_for_the_next(kind):
    torch.set_num_threads(1)
    name, function, operands = layer(kind)
    expected = taken(name, function, *operands)
    for other in (kind, "deep product", "winograd", "attention"):
        own, spoil, shaped = layer(other)
        taken(own, spoil, *(x.fill_(math.nan) for x in shaped))
        assert_equal(taken(name, function, *operands), expected)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_write_that_no_version_counts_is_seen(kind):
    name, function, operands = layer(kind)
    taken(name, function, *operands)
    for x in operands:
        x.numpy()[...] += 1
    found = taken(name, function, *operands)
    assert_equal(found, taken(name, function, *(x.clone() for x in operands)))


@pytest.mark.parametrize("kind", LAYERS)
def test_exact_and_skip_give_torchs_bits(kind):
    name, function, operands = layer(kind)
    expected, before = function(*operands), control("_calls_taken", name)
    for settings in ({"exact": True}, {"skip": [name, "mm", "bmm", "sum"]}):
        with symsum.accelerate(min_elements=0, **settings):
            assert_equal(function(*operands), expected)
    assert control("_calls_taken", name) == before
