"""What the switch promises of products, draws, orderings, scatters and maths, beyond parity."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import symsum
from symsum.switch import control


def both(name, function, **settings):
    """Our result and torch's."""
    before = control("_calls_taken", name)
    with symsum.accelerate(min_elements=0, **settings):
        ours = function()
    assert control("_calls_taken", name) > before
    with symsum.accelerate(False):
        return ours, function()


def mean_errors(name, function, *arguments):
    truth = function(*(x.double() for x in arguments))
    return [(y - truth).abs().mean() for y in both(name, lambda: function(*arguments))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 4, 16])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_thin_product_is_as_accurate_as_torchs(dtype, rows, transposed):
    x, weights = torch.randn(rows, 2048, dtype=dtype), torch.randn(2048, 2048, dtype=dtype)
    ours, theirs = mean_errors("mm", torch.mm, x, weights.T if transposed else weights)
    # Where MKL has wider vectors, it keeps more partial sums.
    assert ours <= 1.3 * theirs


def test_a_filter_is_as_accurate_as_torchs():
    x, taps = torch.rand(2, 3, 90, 90), torch.rand(3, 1, 11, 11)
    ours, theirs = mean_errors("convolution", lambda *a: F.conv2d(*a, groups=3), x, taps)
    assert ours <= 1.05 * theirs


def filter_gradients(x, taps, biases, grad):
    leaves = [each.detach().requires_grad_() for each in (x, taps, biases)]
    with symsum.accelerate(False):
        y = F.conv2d(*leaves, padding=2, groups=x.size(1))
    return torch.cat([each.flatten() for each in torch.autograd.grad(y, leaves[1:], grad)])


def test_a_filters_gradients_are_as_accurate_as_torchs():
    x, grad = torch.rand(2, 3, 300, 300), torch.rand(2, 6, 300, 300)
    taps, biases = torch.rand(6, 1, 5, 5), torch.rand(6)
    ours, theirs = mean_errors("convolution", filter_gradients, x, taps, biases, grad)
    assert ours <= theirs


@pytest.mark.parametrize("corner", [0, -1])
@pytest.mark.parametrize("spoilt", [0, 1])
def test_an_infinity_reaches_the_same_taps_as_in_torch(corner, spoilt):
    x, grad = images = torch.rand(2, 2, 1, 40, 40)
    images[spoilt, 0, 0, corner, corner] = math.inf
    taps, biases = torch.rand(1, 1, 5, 5), torch.rand(1)
    ours, theirs = both("convolution", lambda: filter_gradients(x, taps, biases, grad))
    torch.testing.assert_close(ours, theirs, equal_nan=True)


def test_a_biass_gradient_overflows_only_where_torchs_does():
    x, grad = torch.rand(4, 1, 64, 64) * 1e-6, torch.full((4, 4, 64, 64), 1e36)
    grad[..., 1::2] *= -1
    taps, biases = torch.rand(4, 1, 5, 5), torch.rand(4)
    ours, theirs = both("convolution", lambda: filter_gradients(x, taps, biases, grad))
    torch.testing.assert_close(ours, theirs, equal_nan=True)


@pytest.mark.parametrize("extra", [[], [0, 0, 0]])
def test_a_filter_refuses_output_padding_of_another_rank(extra):
    x, taps = torch.rand(1, 1, 64, 64), torch.rand(1, 1, 3, 3)
    with symsum.accelerate(min_elements=0), pytest.raises(RuntimeError, match="output_padding"):
        torch.convolution(x, taps, None, [1, 1], [1, 1], [1, 1], False, extra, 1)


def test_autocast_and_a_lower_precision_keep_their_meaning():
    x, weights = torch.randn(4, 512), torch.randn(512, 512)
    with torch.autocast("cpu"):
        ours, theirs = both("mm", lambda: x @ weights)
    torch.testing.assert_close(ours, theirs, rtol=0.02, atol=0.2)
    halves = torch.randn(64, 64).half()
    torch.set_float32_matmul_precision("medium")
    try:
        torch.testing.assert_close(*both("mm", lambda: halves @ halves), rtol=2e-3, atol=1e-2)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("bernoulli", lambda: F.dropout(torch.ones(2_000_003), 0.3)),
        ("uniform", lambda: torch.rand(2_000_003)),
        ("normal", lambda: torch.randn(4_000_003)),
        ("exponential", lambda: torch.empty(4_000_003).exponential_()),
        ("randint", lambda: torch.randint(-7, 2**28 - 8, (2_000_003,))),
    ],
)
def test_a_long_draw_has_torchs_bits_and_leaves_its_state(name, draw):
    def seeded():
        torch.manual_seed(7)
        return draw(), torch.get_rng_state()

    torch.testing.assert_close(*both(name, seeded, exact=True), rtol=0, atol=0)


def test_threads_that_share_a_generator_get_its_whole_stream_between_them():
    def drawn():
        generator = torch.Generator().manual_seed(1)
        with ThreadPoolExecutor(4) as pool:
            parts = pool.map(lambda _: torch.rand(20_000, generator=generator), range(64))
        return sorted(part[0].item() for part in parts)

    ours, theirs = both("uniform", drawn)
    assert ours == theirs


def test_comparing_draws_once_and_lets_ties_pass():
    def step():
        torch.manual_seed(0)
        seen.append([torch.randn(50_000).round().topk(100).values, torch.rand(5000)])

    seen = []
    step()
    report = symsum.compare(step)
    torch.testing.assert_close(seen[1:], seen[:1] * (len(seen) - 1), rtol=0, atol=0)
    assert "topk" in report.calls.covered
    assert "topk" not in report.calls.uncovered
    assert report.agree


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("width", [1, 8, 40])
def test_a_skewed_scatter_has_torchs_bits_on_any_threads(threads, width):
    torch.set_num_threads(threads)
    numbers, rows = (torch.rand(30_000) ** 8 * 1000).long(), torch.randn(30_000, width)
    index, x = numbers[:, None].expand_as(rows), torch.randn(1000, width)
    assert torch.equal(*both("scatter_add", lambda: x.scatter_add(0, index, rows)))
    assert torch.equal(*both("index_add", lambda: x.index_add(0, numbers, rows)))


@contextlib.contextmanager
def meddling(x, values):
    """Under the switch, while another thread keeps changing the last element of `x`."""
    running = True

    def meddle():
        while running:
            for value in values:
                x.numpy()[-1] = value

    with ThreadPoolExecutor(1) as pool, symsum.accelerate():
        pool.submit(meddle)
        try:
            yield
        finally:
            running = False


def test_an_index_that_changes_during_a_scatter_causes_no_stray_write():
    numbers, rows = torch.zeros(50_000, dtype=torch.long), torch.ones(50_000, 8)
    memory, errors = torch.zeros(30, 8), []
    with meddling(numbers, [15, -15, 2**40, 3, 3, 3, 3, 3, 3]):
        for _ in range(30):
            try:
                memory[10:20].scatter_add_(0, numbers[:, None].expand_as(rows), rows)
            except RuntimeError as error:
                errors.append(str(error))
    assert all("out of bounds" in error for error in errors)
    assert not memory[:10].any()
    assert not memory[20:].any()


def test_an_input_that_changes_during_a_sort_still_gives_a_permutation():
    x = torch.rand(50_000)
    with meddling(x, [0.5, 1e30, -3]):
        orders = [x.argsort() for _ in range(30)]
    assert all(order.bincount().eq(1).all() for order in orders)


def test_a_factor_of_halves_may_be_broadcast():
    weights, batch = (torch.randint(-3, 4, sizes).half() for sizes in [(128, 128), (8, 128, 20)])
    assert torch.equal(*both("bmm", lambda: weights @ batch))


@pytest.mark.parametrize("sizes", [(1, 800, 1600, 790), (700, 20, 30, 40)])
def test_a_product_of_halves_is_whole_across_its_blocks(sizes):
    batch, rows, depth, columns = sizes
    a, b = (torch.randint(-1, 2, (batch, n, depth)).half() for n in (rows, columns))
    bias, exact = torch.randint(9, (columns,)).half(), a.float() @ b.float().mT
    with symsum.accelerate(min_elements=0):
        assert torch.equal(a.bmm(b.mT), exact.half())
        found = bias.addmm(a[0], b[0].T, beta=2, alpha=3)
    assert torch.equal(found, (2 * bias + 3 * exact[0]).half())


def test_a_point_at_infinity_is_torchs_to_read():
    x, grid = torch.randn(1, 2, 5, 5, 5), torch.rand(1, 9, 9, 9, 3)
    grid[0, 0, 0, :3, 0] = torch.tensor([math.inf, math.nan, 1e30])
    found = both("grid_sample", lambda: F.grid_sample(x, grid, align_corners=True))
    torch.testing.assert_close(*found, rtol=0, atol=0, equal_nan=True)
