"""Modules, `replace_relu` and `symlinear_`."""

import copy
import math
import pickle
from functools import partial

import numpy as np
import pytest
import reference
import timm
import torch
from small_models import weights
from table import scripted, with_gradients
from torch import nn
from torch.testing import assert_close

import symsum
from symsum.init import symlinear_

MODULES = [symsum.SymSum, symsum.SoftSymSum, symsum.SoftShrinkHardTanh, symsum.MaxMin]


@pytest.mark.parametrize(
    ("module", "definition", "arguments"),
    [
        (symsum.SymSum, reference.symsum, {"dim": -1}),
        (symsum.SoftSymSum, reference.soft_symsum, {"dim": 2, "beta": 0.5, "threshold": 1.0}),
        (symsum.SoftShrinkHardTanh, reference.softshrink_hardtanh, {"dim": 0, "scale": 2}),
        (symsum.MaxMin, reference.maxmin, {"dim": 2, "pairs": "adjacent", "descending": False}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_modules_survive_copying_pickling_and_tracing(module, definition, arguments):
    x, original = torch.randn(3, 4, 6), module(**arguments)
    copies = [copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
    assert all(repr(each) == repr(original) for each in copies)
    assert f"dim={arguments['dim']}" in repr(original)
    for each in [original, *copies, torch.fx.symbolic_trace(original), scripted(original)]:
        assert_close(each(x), definition(x, **arguments))
    in_place = module(**arguments, inplace=True)
    expected = with_gradients(partial(definition, **arguments), [x.requires_grad_()])
    for each in (in_place, scripted(in_place)):
        overwritten = x.clone()
        assert each(overwritten) is overwritten
        assert_close(with_gradients(lambda _, y=overwritten: y, [x]), expected)


@pytest.mark.parametrize("module", MODULES)
def test_timm_takes_each_module(module):
    model = timm.create_model("resnet10t", act_layer=module, num_classes=3)
    assert any(type(each) is module for each in model.modules())
    model(torch.randn(2, 3, 32, 32)).sum().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())


@pytest.mark.parametrize("module", MODULES)
def test_a_dim_must_be_an_integer(module):
    for dim in (0.5, 1.0, True, "1"):
        with pytest.raises(TypeError, match="dim must be an integer"):
            module(dim)
    assert type(module(np.int64(-1)).dim) is int


def test_modules_refuse_bad_arguments_when_made():
    with pytest.raises(ValueError, match="beta must be positive"):
        symsum.SoftSymSum(beta=-1)
    with pytest.raises(ValueError, match="pairs must be"):
        symsum.MaxMin(pairs="thirds")


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in range(2))
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.norms[1](self.convs[1](self.relu(self.norms[0](self.convs[0](x)))))
        y += x
        return self.relu(y)


@pytest.mark.parametrize("activation", MODULES)
def test_a_resnet_trains_after_replace_relu(activation):
    stem, head = [nn.Conv2d(3, 8, 3), nn.ReLU()], [nn.Flatten(), nn.Linear(8 * 36, 4)]
    model = nn.Sequential(*stem, Block(8), Block(8), *head)
    keys = list(model.state_dict())
    assert symsum.replace_relu(model, activation) is model
    kinds = [type(module) for module in model.modules()]
    assert (kinds.count(nn.ReLU), kinds.count(activation)) == (0, 3)
    assert list(weights(model)) == keys

    images, labels = torch.randn(16, 3, 8, 8), torch.randint(4, (16,))
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=3e-3), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(model(images), labels))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 4


def test_replace_relu_keeps_sharing_modes_and_other_modules():
    shared = nn.ReLU(inplace=True)
    model = nn.Sequential(shared, nn.ModuleDict({"a": shared}), nn.ReLU(), nn.ReLU6()).eval()
    symsum.replace_relu(model, partial(symsum.SymSum, dim=-1))
    assert model[0] is model[1]["a"]
    assert (model[0].inplace, model[2].inplace, model[2].dim) == (True, False, -1)
    assert not model[2].training
    assert type(model[3]) is nn.ReLU6
    with pytest.raises(TypeError, match="class or a factory"):
        symsum.replace_relu(model, symsum.SymSum())
    with pytest.raises(ValueError, match="itself a ReLU"):
        symsum.replace_relu(nn.ReLU())


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Linear(8, 5), (3, 8)), (nn.Conv2d(6, 4, 3), (2, 6, 5, 5))]
)
def test_symlinear_starts_out_linear(layer, shape):
    assert symlinear_(layer.weight) is layer.weight
    x = torch.randn(shape)
    assert_close(layer(symsum.symsum(x)), layer(x))


@pytest.mark.parametrize("correlation", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("inputs", [512, 511])
def test_symlinear_has_the_correlation_and_keeps_the_variance(correlation, inputs):
    weight = symlinear_(torch.empty(512, inputs), correlation)
    halves = torch.stack([weight[:, :255].flatten(), weight[:, 256:511].flatten()])
    assert halves.corrcoef()[0, 1] == pytest.approx(0 if inputs % 2 else correlation, abs=0.01)
    output = symsum.symsum(torch.randn(512, inputs)) @ weight.T
    assert output.var() == pytest.approx(1, abs=0.03)


def test_symlinear_gain_mode_and_generator():
    def draw():
        generator = torch.Generator().manual_seed(5)
        return symlinear_(torch.empty(256, 64, 3, 3), 1.0, 1.4, "fan_out", generator)

    assert torch.equal(draw(), draw())
    assert draw().std() == pytest.approx(1.4 / math.sqrt(256 * 9), rel=0.02)


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [((4,), {}), ((4, 4), {"correlation": 1.5}), ((4, 4), {"mode": "in"}), ((4, 4), {"gain": -1})],
)
def test_symlinear_refuses_bad_arguments(shape, arguments):
    weight = torch.ones(shape)
    with pytest.raises(ValueError, match=next(iter(arguments), "dims")):
        symlinear_(weight, **arguments)
    assert weight.eq(1).all()


def test_a_transformer_uses_the_replacement_at_inference_too():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, nn.ReLU(), batch_first=True)
    model = symsum.replace_relu(nn.TransformerEncoder(layer, 2), partial(symsum.SymSum, dim=-1))
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    expected = model(x, src_key_padding_mask=padding)
    with torch.no_grad():
        assert_close(model.eval()(x, src_key_padding_mask=padding), expected)


@pytest.mark.filterwarnings("ignore:.*(nested|torch.jit)")
def test_a_whole_transformer_keeps_the_replacement_when_copied():
    model = nn.Transformer(8, 2, 1, 2, 16, 0.0, nn.ReLU())
    symsum.replace_relu(model, partial(symsum.SymSum, dim=-1))
    x = torch.randn(5, 2, 8)
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        layers = [*each.encoder.layers, *each.decoder.layers]
        assert [type(layer.activation) for layer in layers] == [symsum.SymSum] * 3
        assert all(layer.activation in layer.children() for layer in layers)
    assert_close(scripted(model)(x, x), model(x, x))


def test_replace_relu_warns_when_it_replaces_nothing():
    with pytest.warns(UserWarning, match="nothing was replaced"):
        symsum.replace_relu(nn.TransformerEncoderLayer(8, 2))


def test_symlinear_for_transposed_convolutions():
    layer, x = nn.ConvTranspose2d(64, 33, 4, stride=2, bias=False), torch.randn(4, 64, 16, 16)
    symsum.init.symlinear_(layer.weight, transposed=True)
    assert_close(layer(symsum.symsum(x)), layer(x))
    assert symlinear_(layer) is layer
    assert_close(layer(symsum.symsum(x)), layer(x))
    assert layer(x)[..., 2:-2, 2:-2].var().item() == pytest.approx(1, abs=0.05)
