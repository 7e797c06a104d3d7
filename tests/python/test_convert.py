"""`convert`."""

import copy
import pickle
from functools import partial

import accelerate
import pytest
import torch
import torch.nn.functional as F
from small_models import OURS, Net, assert_linear, dims, mlp, weights
from table import scripted
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torchvision import models

import symsum
from symsum.modules import ByShape


@pytest.mark.parametrize(
    "activation", [*OURS[:4], partial(symsum.MaxMin, pairs="adjacent")], ids=str
)
def test_a_deep_mlp_starts_out_linear_with_its_variance(activation):
    model, x = mlp(31, *[256] * 30, 9), torch.randn(16, 31)
    first = model[0].weight.clone()
    record = symsum.convert(model, x, activation=activation)
    assert record.layers == list(model[2::2])
    assert (dims(record), record.skipped, record.remarks) == ([-1] * 30, [], {})
    assert torch.equal(model[0].weight, first)
    assert_linear(model, x)
    assert_linear(model, torch.randn(3, 5, 31))
    assert 0.3 < model(x).std() / model[0](x).std() < 3
    assert symsum.partner_correlation(record.layers) == pytest.approx(1)


def without_max_pools(model):
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.MaxPool2d):
            model.set_submodule(
                name, nn.AvgPool2d(module.kernel_size, module.stride, module.padding)
            )
    return model


@pytest.mark.parametrize("name", ["resnet18", "vgg11", "squeezenet1_1"])
def test_torchvision(name):
    model, x = models.get_model(name, num_classes=10), torch.randn(2, 3, 32, 32)
    keys, relus = list(model.state_dict()), sum(type(m) is nn.ReLU for m in model.modules())
    record = symsum.convert(model, x)
    weighted = [m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    assert set(record.layers) == set(weighted[1:])
    # SqueezeNet's last ReLU is all that lies between its last layer and its output.
    left = ["classifier.2"] if name == "squeezenet1_1" else []
    assert (len(record.swapped), list(dict(record.skipped))) == (relus - len(left), left)
    assert all(module.inplace for module in record.swapped.values())
    assert all("max_pool2d" in remark for remark in record.remarks.values())
    assert list(weights(model)) == keys
    assert symsum.partner_correlation(record.layers) == pytest.approx(1)
    if name == "vgg11":
        assert dims(record) == [1] * 8 + [-1] * 2
        assert_linear(without_max_pools(model), x)
    else:
        assert set(dims(record)) == {1}
        model(x).sum().backward()
        assert all(each.grad.isfinite().all() for each in model.parameters())


def test_mobilenet_names_its_relu6_and_its_depthwise_layers():
    model, x = models.mobilenet_v2(), torch.randn(1, 3, 32, 32)
    with pytest.raises(ValueError, match=r"(?s)nothing to swap.*ReLU6"):
        symsum.convert(model, x)
    record = symsum.convert(model, x, replace=(nn.ReLU6,))
    depthwise = [name for name, m in model.named_modules() if getattr(m, "groups", 1) > 1]
    assert [name for name, reason in record.skipped if "grouped" in reason] == depthwise
    assert (dims(record), len(record.layers)) == ([1] * 35, 18)


def test_with_nothing_to_swap_the_error_names_the_activations():
    class Swish(nn.Module):
        def forward(self, x):
            return x * x.sigmoid()

    layer = nn.TransformerEncoderLayer(4, 2, 4, activation="gelu")
    model = nn.Sequential(layer, Swish(), nn.Dropout(), nn.LayerNorm(4), nn.Linear(4, 2))
    with pytest.raises(ValueError, match="holds GELU, Swish, which replace= can name"):
        symsum.convert(model, torch.randn(3, 2, 4))


def unet():
    def forward(m, x):
        top = m.relu(m.down(x))
        bottom = m.relu(m.middle(F.avg_pool2d(top, 2)))
        ups = [m.relu(m.up(bottom)), F.interpolate(bottom, scale_factor=2, mode="bilinear")]
        return m.head(m.relu(m.join(torch.cat([top, x, *ups], dim=1))))

    return Net(
        forward,
        relu=nn.ReLU(inplace=True),
        down=nn.Conv2d(3, 8, 3, padding=1),
        middle=nn.Conv2d(8, 12, 3, padding=1, padding_mode="reflect"),
        up=nn.ConvTranspose2d(12, 6, 2, stride=2),
        join=nn.Conv2d(8 + 3 + 6 + 12, 4, 3),
        head=nn.Conv2d(4, 2, 1),
    )


def test_a_unet_pairs_each_part_of_a_concatenation_on_its_own():
    model, x = unet(), torch.randn(2, 3, 8, 8)
    record = symsum.convert(model, x)
    assert record.layers == [model.middle, model.up, model.join, model.head]
    assert (record.skipped, record.remarks) == ([], {})
    assert_linear(model, x)
    join = pickle.loads(pickle.dumps(model.join))
    assert symsum.partner_correlation([join, model.up]) == pytest.approx(1)
    assert symsum.linearity_penalty([join, model.up], eps=0) == 0
    symsum.init.symlinear_(model.join, gain=2)
    assert_linear(model, x)


def pad_by_writing(x):
    wide = x.new_zeros(len(x), 9, x.size(2))
    wide[:, 1:7] = x
    return wide


@pytest.mark.parametrize(
    ("between", "layer"),
    [
        (lambda x: x.transpose(1, 2), nn.Linear(6, 3)),
        (lambda x: x.mT.flatten(1), nn.Linear(36, 3)),
        (lambda x: x.view(len(x), -1), nn.Linear(36, 3)),
        (lambda x: x.mean(dim=-1), nn.Linear(6, 3)),
        (lambda x: x[..., -1] * 2, nn.Linear(6, 3)),
        (lambda x: x[:, torch.tensor([4, 0, 2, 5, 1, 3])], nn.Conv1d(6, 3, 1)),
        (lambda x: F.pad(x, (1, 1, 2, 1)), nn.Conv1d(9, 3, 1)),
        (lambda x: torch.cat(x.chunk(3, 1)[::-1], 1), nn.ConvTranspose1d(6, 3, 2)),
        (pad_by_writing, nn.Conv1d(9, 3, 1)),
    ],
)
def test_partners_are_followed_to_the_layer(between, layer):
    model = Net(
        lambda m, x: m.b(between(m.relu(m.a(x)))), a=nn.Conv1d(6, 6, 1), relu=nn.ReLU(), b=layer
    )
    x = torch.randn(6, 6, 6)
    record = symsum.convert(model, x)
    assert (dims(record), record.layers, record.remarks) == ([1], [layer], {})
    assert_linear(model, x)


@pytest.mark.parametrize(
    ("join", "sharing"),
    [
        (lambda a, b: a + b, 2),
        (lambda a, b: a - b[..., [0, 2, 1, 3, 4, 6, 5, 7]], 2),
        (lambda a, b: a + b[..., [0, 4, 1, 5, 2, 6, 3, 7]], 4),
        (lambda a, b: a + a[..., [0, 4, 1, 5, 2, 6, 3, 7]], 4),
        (lambda a, b: torch.stack([a, b[..., [0, 4, 1, 5, 2, 6, 3, 7]]]).mean(0), 4),
        (lambda a, b: torch.cat([a, b[..., [0, 4, 1, 5, 2, 6, 3, 7]]], 1), 4),
        (lambda a, b: torch.cat((a + b[:, :1, [0, 4, 1, 5, 2, 6, 3, 7]]).chunk(2, -1), -1), 4),
    ],
)
def test_every_term_of_a_sum_is_followed(join, sharing):
    model = Net(
        lambda m, x: m.head(join(m.first(m.a(x)), m.second(m.b(x)))),
        **{name: nn.ReLU() for name in ("first", "second")},
        **{name: nn.Linear(8, 8) for name in ("a", "b", "head")},
    )
    x = torch.randn(2, 3, 8)
    record = symsum.convert(model, x)
    assert record.layers == [model.head]
    assert_linear(model, x)
    assert model.head.weight.unique(dim=1).size(1) == 8 // sharing
    assert ("up to 4 share a column" in str(record)) == (sharing == 4)
    assert symsum.linearity_penalty(record.layers, eps=0) == 0


def test_the_layer_after_a_sum_shows_the_axis_of_each_term():
    def forward(m, x):
        y = m.first(x) + m.second(x.sin())
        for _ in range(40):
            y = y + F.dropout(y, 0.0).mT.mT
        return m.head(y / 2**40)

    model = Net(forward, first=nn.ReLU(), second=nn.ReLU(), head=nn.Linear(8, 2))
    record = symsum.convert(model, x := torch.randn(8, 8, 8))
    assert (dims(record), record.remarks) == ([-1, -1], {})
    assert_linear(model, x)


@pytest.mark.parametrize(
    ("forward", "dim"),
    [
        (lambda m, x: m.relu(m.linear(x)), -1),
        (lambda m, x: m.relu(m.linear(x).transpose(1, 2)), 1),
        (lambda m, x: m.relu(m.norm(m.conv(x.mT).mT) + 1), -1),
        (lambda m, x: m.relu(x @ m.linear.weight.T), -1),
        (lambda m, x: m.relu(m.gru(x)[0]), -1),
        (lambda m, x: m.linear(m.relu(x)), -1),
        (lambda m, x: m.conv(m.relu(x).mT), -1),
        (lambda m, x: m.linear(m.relu(m.linear(x).flatten(0, 1))).view_as(x), -1),
    ],
)
def test_time_is_never_taken_for_features_though_all_sizes_agree(forward, dim):
    layers = {"linear": nn.Linear(8, 8), "conv": nn.Conv1d(8, 8, 1), "norm": nn.LayerNorm(8)}
    # The sine keeps the ReLU's result from being the model's.
    model = Net(
        lambda m, x: forward(m, x).sin(),
        relu=nn.ReLU(),
        gru=nn.GRU(8, 8, batch_first=True),
        **layers,
    )
    assert dims(symsum.convert(model, torch.randn(8, 8, 8))) == [dim]


@pytest.mark.parametrize("held", ["relu", nn.ReLU(), "gelu"], ids=str)
@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.filterwarnings("ignore:.*nested")
def test_a_transformer_stays_causal_and_converted(held, batch_first):
    model = nn.Transformer(8, 2, 2, 2, 8, 0.0, held, batch_first=batch_first)
    source, target = torch.randn(2, 8, 8, 8)
    mask = nn.Transformer.generate_square_subsequent_mask(8)
    record = symsum.convert(model, (source, target), replace=(nn.ReLU, nn.GELU))
    layers = [*model.encoder.layers, *model.decoder.layers]
    assert (dims(record), record.skipped) == ([-1] * 4, [])
    assert record.layers == [layer.linear2 for layer in layers]
    assert_linear(model, source, target)

    # Away from the start, a layer that bypassed the activation would show.
    for layer in record.layers:
        nn.init.normal_(layer.weight)
    padding = torch.arange(8) >= torch.arange(1, 9)[:, None]
    options = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    expected = model(source, target, tgt_mask=mask, **options)
    model.eval()
    with torch.no_grad():
        for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert_close(each(source, target, tgt_mask=mask, **options), expected)
        time = int(batch_first)
        changed = model(
            source, target.index_fill(time, torch.tensor(7), 9), tgt_mask=mask, **options
        )
        assert_close(changed.narrow(time, 0, 7), expected.narrow(time, 0, 7))


class Shared(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.relu, self.conv = nn.ReLU(), nn.Conv1d(4, 6, 1)
        self.middle, self.last = nn.Linear(6, width), nn.Linear(width, 2)

    def forward(self, x):
        return self.last(self.relu(self.middle(self.relu(self.conv(x)).mT)))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_one_attribute_called_on_two_axes():
    model, x = Shared(10), torch.randn(2, 4, 7)
    record = symsum.convert(model, x)
    assert "dim=1" in str(record)
    assert "dim=-1" in str(record)
    assert_linear(model, x)
    assert_linear(model, torch.randn(3, 4, 9))
    assert_close(scripted(model)(x), model(x))
    with pytest.raises(RuntimeError, match="does not show which axis"):
        model(torch.randn(2, 4, 6))
    with pytest.raises(ValueError, match="a module of its own"):
        symsum.convert(Shared(6), torch.randn(2, 4, 6))


def test_one_attribute_called_on_two_ranks():
    model = Net(
        lambda m, x: m.last(m.relu(m.linear(m.relu(m.conv(x)).flatten(2).mT))),
        relu=nn.ReLU(),
        conv=nn.Conv2d(4, 4, 1),
        linear=nn.Linear(4, 4),
        last=nn.Linear(4, 4),
    )
    symsum.convert(model, torch.randn(4, 4, 2, 2))
    assert_linear(model, torch.randn(3, 4, 4, 4))


def test_one_module_in_several_places_stays_shared_where_it_can():
    relu, turn = nn.ReLU(), Net(lambda _, x: x.mT)
    convs, linears = [nn.Conv1d(6, 6, 1) for _ in range(2)], [nn.Linear(6, 6) for _ in range(2)]
    model = nn.Sequential(convs[0], relu, convs[1], relu, turn, linears[0], relu, linears[1])
    x = torch.randn(6, 6, 6)
    assert dims(symsum.convert(model, x)) == [1, 1, -1]
    assert model[1] is model[3]
    assert_linear(model, x)


def test_the_record_says_what_was_left_and_why():
    class Capped(nn.ReLU):
        def forward(self, x):
            return super().forward(x).clamp(max=1)

    def forward(m, x):
        y = m.relu(m.first(x))
        rest = m.normed(y) + m.tied(y) + m.gru(y)[0]
        return m.after_odd(m.odd_relu(m.odd(m.capped(F.relu(rest))))), m.blind(x.sin()).sin()

    model = Net(
        forward,
        **{name: nn.ReLU() for name in ("relu", "odd_relu", "blind", "unused")},
        **{name: nn.Linear(4, 4) for name in ("first", "normed", "tied")},
        odd=nn.Linear(4, 5),
        after_odd=nn.Linear(5, 2),
        gru=nn.GRU(4, 4),
        capped=Capped(),
    )
    nn.utils.parametrizations.spectral_norm(model.normed)
    model.tied.weight = model.first.weight
    before, x = copy.deepcopy(model), torch.randn(2, 3, 4)
    record = symsum.convert(model, x)
    assert (list(record.swapped), record.layers) == (["relu", "odd_relu"], [])
    assert_close(weights(model), before.state_dict(), rtol=0, atol=0)
    rows = [line.split(maxsplit=2) for line in str(record).splitlines()]
    assert ["relu", "swapped", "SymSum(dim=-1, inplace=False)"] in rows
    expected = [
        *[("blind", "which axis"), ("unused", "never calls"), ("capped", "own forward")],
        *[("", "F.relu"), ("normed", "computed"), ("tied", "tied")],
        *[("after_odd", "odd"), ("gru", "feeds gru")],
    ]
    for (name, reason), (expected_name, words) in zip(record.skipped, expected, strict=True):
        assert (name, words in reason, reason in str(record)) == (expected_name, True, True)
    assert dims(symsum.convert(before, x, dim=2)) == [-1, -1, -1, 2]


def test_the_record_says_what_share_was_drawn_afresh():
    model, x = mlp(4, 6, 8, 2), torch.randn(2, 4)
    before = copy.deepcopy(model)
    record = symsum.convert(model, x)
    pairs = zip(model.parameters(), before.parameters(), strict=True)
    assert record.redrawn == sum(int((new != old).sum()) for new, old in pairs)
    assert "drawn afresh: 74 of the model's 104 parameters (71.2%)" in str(record)
    assert "No weights were changed" in str(symsum.convert(before, x, initialise=False))


@pytest.mark.parametrize(
    ("tie", "initialised"),
    [
        (lambda m: setattr(m[2], "weight", nn.Parameter(m[0].weight.t())), [4]),
        (lambda m: setattr(m[2].weight, "data", m[0].weight.data), [4]),
        (lambda m: setattr(m[4], "weight", nn.Parameter(m[2].weight.t())), []),
        (lambda m: setattr(m[2], "bias", m[0].bias), [4]),
        (lambda m: m.register_buffer("row", m[2].weight.detach()[1]), [4]),
        (lambda m: setattr(m[4], "weight", m[2].weight), [2, 4]),
        (lambda m: (setattr(m[4], "weight", m[2].weight), setattr(m[2], "bias", m[0].bias)), []),
        (lambda m: nn.utils.vector_to_parameters(torch.randn(60), m.parameters()), [2, 4]),
    ],
)
def test_weights_that_share_memory_are_left(tie, initialised):
    model = mlp(4, 4, 4, 4)
    tie(model)
    before = copy.deepcopy(model)
    record = symsum.convert(model, torch.randn(2, 4))
    assert record.layers == [model[index] for index in initialised]
    assert ["tied to" in why for _, why in record.skipped] == [True] * (2 - len(initialised))
    for index in {0, 2, 4} - set(initialised):
        assert_close(model[index].state_dict(), before[index].state_dict(), rtol=0, atol=0)


def test_a_head_that_runs_only_in_training_is_found():
    model = Net(
        lambda m, x: m.aux(x) if m.training else m.main(x), main=mlp(4, 6, 2), aux=mlp(4, 8, 2)
    )
    assert symsum.convert(model, torch.randn(2, 4)).layers == [model.main[2], model.aux[2]]


def test_calls_made_only_in_training_count():
    def forward(m, x):
        hidden = m.relu(m.conv(x.mT)).mT
        return m.last(m.relu(m.aux(hidden))) if m.training else hidden.sin()

    layers = {"conv": nn.Conv1d(8, 8, 1), "aux": nn.Linear(8, 4), "last": nn.Linear(4, 2)}
    model = Net(forward, relu=nn.ReLU(), **layers).eval()
    assert symsum.convert(model, torch.randn(2, 6, 8)).layers == [model.aux, model.last]
    assert isinstance(model.relu, ByShape)


@pytest.mark.parametrize(
    ("forward", "shape", "reason"),
    [
        (lambda m, x: m.relu(m.one(x).flatten()), (8, 8), "which axis"),
        (lambda m, x: m.relu(m.one(x).squeeze(-1)), (8, 8, 8), "which axis"),
        (lambda m, x: m.relu(m.a(x) @ m.b(x).T).tril() @ x, (8, 8), "which axis"),
        (lambda m, x: m.relu(m.one(x)), (8, 8), "one feature"),
        (lambda m, x: m.b(m.relu(m.a(x.mT).mT)), (8, 8, 8), "different axes"),
    ],
)
def test_an_axis_in_doubt_is_not_guessed(forward, shape, reason):
    layers = {"one": nn.Linear(8, 1), "a": nn.Linear(8, 8), "b": nn.Linear(8, 8)}
    model = Net(lambda m, x: forward(m, x).sin(), relu=nn.ReLU(), **layers)
    with pytest.raises(ValueError, match=reason):
        symsum.convert(model, torch.randn(shape))
    if reason == "different axes":
        record = symsum.convert(model, torch.randn(shape), dim=-1)
        assert (dims(record), record.layers) == ([-1], [model.b])


@pytest.mark.parametrize(
    ("between", "activation", "words"),
    [
        (lambda y: y * torch.arange(8), symsum.SymSum, "follows mul"),
        (lambda y: y + F.max_pool1d(y.mT, 3, 1, 1).mT, symsum.SymSum, "follows max_pool1d"),
        (lambda y: y, partial(symsum.SoftShrinkHardTanh, scale=0.5), "scale"),
    ],
)
def test_a_layer_that_does_not_start_linear_has_a_remark(between, activation, words):
    model = Net(
        lambda m, x: m.b(between(m.relu(m.a(x)))),
        relu=nn.ReLU(),
        a=nn.Linear(8, 8),
        b=nn.Linear(8, 8),
    )
    assert words in symsum.convert(model, torch.randn(2, 6, 8), activation=activation).remarks["b"]


def test_a_slice_changed_in_place_and_a_recurrent_relu_are_listed():
    def forward(m, x):
        hidden = m.a(x)
        m.relu(hidden[:, :4])
        return m.rnn(hidden)

    rnn = nn.RNN(8, 8, nonlinearity="relu")
    model = Net(forward, relu=nn.ReLU(inplace=True), a=nn.Linear(8, 8), rnn=rnn)
    reasons = dict(symsum.convert(model, torch.randn(2, 8)).skipped)
    assert "built in" in reasons["rnn"]
    assert "only in part" in reasons[""]


@pytest.mark.parametrize("swap", [symsum.convert, lambda model, _: symsum.replace_relu(model)])
def test_hooks_keep_firing_and_can_be_removed(swap):
    model, x, fired = mlp(4, 6, 2), torch.randn(2, 4), []
    relu = model[1]

    def note(name):
        return lambda module, *rest: fired.append((name, type(module), len(rest)))

    handles = [
        relu.register_forward_pre_hook(note("before"), with_kwargs=True),
        relu.register_forward_hook(note("after"), with_kwargs=True),
        relu.register_full_backward_pre_hook(note("before backward")),
        relu.register_full_backward_hook(note("backward")),
        relu.register_state_dict_post_hook(note("save")),
    ]
    relu.register_load_state_dict_pre_hook(note("load"))
    swap(model, x)
    fired.clear()
    model(x).sum().backward()
    model.load_state_dict(model.state_dict())
    counts = {"before": 2, "after": 3, "before backward": 1, "backward": 2, "save": 3, "load": 7}
    assert fired == [(name, symsum.SymSum, count) for name, count in counts.items()]
    for handle in handles:
        handle.remove()
    model(x).sum().backward()
    assert len(fired) == len(counts)


def test_under_autocast_the_new_weights_are_used():
    model, x = mlp(8, 8, 8), torch.randn(2, 8)
    with torch.autocast("cpu"):
        symsum.convert(model, x)
        found = model(x)
    with torch.autocast("cpu"):
        assert torch.equal(found, model(x))


def test_a_model_that_differentiates_itself():
    def forward(m, x):
        return torch.autograd.grad(m.net(x.requires_grad_()).sum(), x, create_graph=True)[0]

    model = Net(forward, net=mlp(2, 8, 1))
    assert symsum.convert(model, torch.randn(4, 2)).layers == [model.net[2]]
    assert all(each.grad is None for each in model.parameters())


def test_a_model_that_maps_itself_over_the_batch():
    model = Net(lambda m, x: torch.vmap(m.net)(x), net=mlp(2, 8, 1))
    assert symsum.convert(model, torch.randn(4, 2)).layers == [model.net[2]]


def test_symlinear_needs_no_data():
    with FakeTensorMode():
        assert symsum.init.symlinear_(torch.empty(4, 6)).shape == (4, 6)


def busy():
    """A model with something in every kind of state."""
    model = nn.Sequential(
        nn.ReLU(True), nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout()
    )
    model.extend([nn.Linear(6, 5), nn.ReLU().eval(), nn.Linear(5, 2)])
    model(torch.randn(8, 4)).sum().backward()
    return model


def state(model):
    tensors = [*weights(model).values(), *(each.grad for each in model.parameters())]
    modes = [(module.training, len(module._forward_hooks)) for module in model.modules()]
    return [x.tolist() for x in tensors], modes, torch.get_rng_state().tolist()


def test_without_initialising_only_the_activations_change():
    model, x = busy(), torch.randn(8, 4)
    before, example, mean = state(model), x.clone(), model[2].running_mean
    record = symsum.convert(model, x, initialise=False)
    assert (len(record.swapped), record.layers) == (3, [])
    assert state(model) == before
    assert torch.equal(x, example)
    assert model[2].running_mean is mean


@pytest.mark.parametrize(
    ("options", "shape", "error", "message"),
    [
        ({}, (8, 3), RuntimeError, "shapes cannot be multiplied"),
        ({"activation": symsum.MaxMin}, (8, 4), RuntimeError, "odd number of channels"),
        ({"activation": nn.GELU}, (8, 4), TypeError, "with a dim"),
        ({"activation": symsum.SymSum()}, (8, 4), TypeError, "class or a factory"),
        ({"replace": (nn.SiLU,)}, (8, 4), ValueError, "nothing to swap"),
        ({"replace": (F.relu,)}, (8, 4), TypeError, "classes of modules"),
        ({"gain": -1}, (8, 4), ValueError, "gain"),
        ({"dim": 0.5}, (8, 4), TypeError, "dim must be an integer"),
    ],
)
def test_an_error_changes_nothing(options, shape, error, message):
    model, x = busy(), torch.randn(shape)
    before, modules = state(model), list(model.modules())
    with pytest.raises(error, match=message):
        symsum.convert(model, x, **options)
    assert state(model) == before
    assert list(model.modules()) == modules


def test_lazy_half_precision_and_compiled_models():
    lazy = nn.Sequential(nn.LazyLinear(6), nn.LazyBatchNorm1d(), nn.ReLU(), nn.LazyLinear(2))
    for model, x in [
        (lazy, torch.randn(3, 4)),
        (mlp(4, 6, 2).bfloat16(), torch.randn(3, 4).bfloat16()),
        (torch.compile(mlp(4, 6, 2), backend="eager"), torch.randn(4)),
    ]:
        record = symsum.convert(model, x)
        assert (dims(record), len(record.layers)) == ([-1], 1)
        assert all(module.training for module in model.modules())
        assert model(x).shape == (*x.shape[:-1], 2)


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_meta_and_offloaded_weights_are_not_reported_as_initialised(device):
    model, x = mlp(4, 6, 2).to(device), torch.randn(3, 4, device=device)
    if device == "cpu":
        accelerate.cpu_offload(model, torch.device("cpu"))
    record = symsum.convert(model, x, activation=partial(symsum.MaxMin, pairs="adjacent"))
    assert (dims(record), record.layers, record.redrawn) == ([-1], [], 0)
    assert "offloaded, or on the meta device" in dict(record.skipped)["2"]
    assert model(x).shape == (3, 2)
    if device == "cpu":
        accelerate.hooks.remove_hook_from_module(model, recurse=True)
        symsum.init.symlinear_(model[2])
        assert_linear(model, x)
