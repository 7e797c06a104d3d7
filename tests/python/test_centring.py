"""`convert` takes a common offset out of the bias of the layer before an activation."""

import copy
import math

import pytest
import torch
import transformers
from small_models import Net, mlp, weights
from torch import nn
from torch.testing import assert_close
from transformers.activations import GELUActivation

import symsum

WIDTH = 256


class Block(nn.Module):
    """A transformer's MLP, with an offset that comes from its weights and not from its bias."""

    def __init__(self, offset=-2.0, bias=True):
        super().__init__()
        self.norm, self.relu = nn.LayerNorm(32), nn.ReLU()
        self.up, self.down = nn.Linear(32, WIDTH, bias), nn.Linear(WIDTH, 32)
        self.norm.bias.data.fill_(1)
        self.up.weight.data += offset / 32

    def forward(self, x):
        return x + self.down(self.relu(self.up(self.norm(x))))


def mean_of(layer, model, x):
    seen = []
    with layer.register_forward_hook(lambda _, __, y: seen.append(y.mean().item())):
        model(x)
    return sum(seen) / len(seen)


@pytest.mark.parametrize(
    "example",
    [
        torch.linspace(-2, 2, 4 * 5 * 32).sin().view(4, 5, 32),
        torch.linspace(-1, 1, 32)[None],
        torch.zeros(1, 1, 32),
        torch.full((2, 32), 255.0),
        torch.linspace(0, 1e6, 32)[None],
    ],
    ids=["usual", "one token", "zeros", "constant", "huge"],
)
def test_any_example_finds_the_offset_behind_a_norm(example):
    model = nn.Sequential(Block(-2), Block(0), Block(1.5))
    before = copy.deepcopy(model)
    record = symsum.convert(model, example)
    assert record.centred == pytest.approx({"0.up": -2, "2.up": 1.5}, abs=0.15)
    assert f"a mean of {record.centred['0.up']:.3g} was taken out of its bias" in str(record)
    for index, (new, old) in enumerate(zip(model, before, strict=True)):
        assert abs(mean_of(new.up, model, torch.randn(64, 32))) < 0.15
        assert torch.equal(new.up.weight, old.up.weight)
        assert_close(new.up.bias, old.up.bias - record.centred.get(f"{index}.up", 0))


@pytest.mark.parametrize("value", [1, 255, -1e6, math.inf, math.nan])
def test_an_offset_that_the_example_brings_is_left(value):
    model = mlp(32, WIDTH, 2)
    model[0].weight.data.abs_()
    bias = model[0].bias.clone()
    assert symsum.convert(model, torch.full((2, 32), float(value))).centred == {}
    assert torch.equal(model[0].bias, bias)


def test_only_the_models_own_part_of_an_offset_is_taken():
    model = mlp(32, WIDTH, 2)
    model[0].weight.data.abs_()
    model[0].bias.data.fill_(-2)
    assert symsum.convert(model, -torch.ones(1, 32)).centred == pytest.approx({"0": -2}, abs=1e-4)


@pytest.mark.parametrize("width", [16, 128])
def test_a_fresh_network_is_left(width):
    for _ in range(10):
        assert symsum.convert(mlp(64, width, width, 10), torch.randn(1, 64)).centred == {}


def test_the_stale_statistics_of_a_batch_norm_make_no_offset():
    model = nn.Sequential(nn.BatchNorm1d(32), *mlp(32, WIDTH, 2))
    model[0].running_mean.fill_(5)
    model[1].weight.data.abs_()
    for batch in (1, 8):
        assert symsum.convert(copy.deepcopy(model), torch.randn(batch, 32)).centred == {}


def test_a_convolution_is_centred_through_a_transpose_and_dropout():
    def forward(m, x):
        return m.last(m.relu(m.dropout(m.conv(x).mT)))

    layers = {"conv": nn.Conv1d(4, 64, 1), "dropout": nn.Dropout(), "last": nn.Linear(64, 2)}
    model = Net(forward, relu=nn.ReLU(inplace=True), **layers).bfloat16()
    model.conv.bias.data.fill_(-2)
    record = symsum.convert(model, torch.randn(2, 4, 5).bfloat16())
    assert record.centred == pytest.approx({"conv": -2}, abs=0.1)


def test_a_layer_that_is_called_again_is_centred_once():
    block = Block()
    model = nn.Sequential(block, block, block)
    assert symsum.convert(model, torch.randn(4, 32)).centred == pytest.approx({"0.up": -2}, abs=0.1)
    assert abs(mean_of(block.up, model, torch.randn(64, 32))) < 0.1


def changed(change):
    block = Block()
    change(block)
    return block


def with_forward(function):
    return Net(lambda m, x: function(m, m.up(m.norm(x))), **dict(Block().named_children()))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Block(bias=False), "no bias"),
        (lambda: changed(lambda m: m.up.bias.requires_grad_(False)), "frozen"),
        (lambda: changed(lambda m: setattr(m, "other", m.up.bias)), "tied to other"),
        (lambda: with_forward(lambda m, y: m.down(m.relu(y)) + y[:, :32]), "goes elsewhere"),
        (lambda: with_forward(lambda m, y: (m.down(m.relu(y)), y)), "goes elsewhere"),
    ],
)
def test_a_bias_that_cannot_take_the_offset_is_listed(make, reason):
    model = make()
    before = copy.deepcopy(model.up.state_dict())
    record = symsum.convert(model, torch.randn(4, 32))
    assert record.centred == {}
    assert dict(record.skipped)["up"].startswith("not centred")
    assert reason in dict(record.skipped)["up"]
    assert_close(model.up.state_dict(), before, rtol=0, atol=0)


def test_without_initialising_nothing_is_centred():
    model = Block()
    before = copy.deepcopy(model.state_dict())
    assert symsum.convert(model, torch.randn(4, 32), initialise=False).centred == {}
    assert_close(weights(model), before, rtol=0, atol=0)


def test_an_error_while_centring_changes_nothing():
    model = Block()
    before = copy.deepcopy(model.state_dict())

    def refuse_new_weights(layer, _):
        if not torch.equal(layer.weight, before["down.weight"]):
            raise OSError("the weights have changed")

    model.down.register_forward_pre_hook(refuse_new_weights)
    with pytest.raises(OSError, match="have changed"):
        symsum.convert(model, torch.randn(4, 32))
    assert (type(model.relu), len(model.up._forward_hooks)) == (nn.ReLU, 0)
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_transformer_with_offsets_still_tells_its_inputs_apart():
    sizes = {"dim": 32, "hidden_dim": 128, "n_layers": 6, "n_heads": 2}
    model = transformers.DistilBertModel(transformers.DistilBertConfig(vocab_size=50, **sizes))
    for layer in model.transformer.layer:
        layer.ffn.lin1.bias.data.fill_(-2)
    tokens = torch.arange(50).view(10, 5)
    record = symsum.convert(model.eval(), tokens[:1, :1], replace=GELUActivation)
    assert len(record.centred) == 6
    # With the offsets left in, it is under 0.01.
    assert model(tokens).last_hidden_state.std(0).mean() > 0.5
