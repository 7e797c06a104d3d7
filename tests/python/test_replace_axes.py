"""The axis that `replace_relu` finds, with no example."""

from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
from small_models import Net, mlp
from torch import nn
from torch.testing import assert_close
from torchvision import models

import symsum


def sequence_model(forward):
    layers = {"linear": nn.Linear(8, 8), "conv": nn.Conv1d(8, 8, 1), "norm": nn.BatchNorm1d(8)}
    return Net(forward, relu=nn.ReLU(), gru=nn.GRU(8, 8, batch_first=True), **layers)


def untraceable(x):
    return x if x.size(0) > 0 else -x


@pytest.mark.parametrize(
    "make",
    [
        lambda: mlp(8, 8, 8),
        lambda: sequence_model(lambda m, x: m.relu(m.gru(x)[0])),
        lambda: sequence_model(lambda m, x: m.linear(m.relu(x) * 2)),
        lambda: sequence_model(lambda m, x: m.relu(m.conv(x.mT).transpose(1, 2))),
        lambda: sequence_model(lambda m, x: m.relu(m.norm(m.conv(x.mT))).mT),
        lambda: sequence_model(lambda m, x: m.relu(m.linear(x).permute(0, 2, 1)).mT),
        lambda: sequence_model(lambda m, x: m.conv(m.relu(m.linear(x).mT)).mT),
        lambda: Net(lambda m, x: m.relu(m.a(untraceable(x))), a=nn.Linear(8, 8), relu=nn.ReLU()),
        lambda: Net(
            lambda m, x: m.net(m.conv(untraceable(x).mT).mT),
            conv=nn.Conv1d(8, 8, 1),
            net=mlp(8, 8, 8),
        ),
    ],
)
@pytest.mark.parametrize("activation", [symsum.SymSum, lambda: symsum.SoftSymSum(beta=2)])
def test_later_steps_do_not_reach_earlier_ones(make, activation):
    model, x = symsum.replace_relu(make().eval(), activation), torch.randn(8, 8, 8)
    assert not any(type(each) is nn.ReLU for each in model.modules())
    changed = x.index_fill(1, torch.arange(4, 8), -9)
    assert_close(model(changed)[:, :4], model(x)[:, :4])


def test_a_transformer_layer_takes_the_last_axis():
    layer = symsum.replace_relu(nn.TransformerEncoderLayer(8, 2, 8, 0.0, nn.ReLU()))
    assert layer.activation.dim == -1


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.relu(m.linear(m.relu(m.conv(x.mT)).mT)),
        lambda m, x: m.relu(m.linear(x).flatten(1)).view_as(x),
        lambda m, x: m.relu(m.linear(untraceable(x))),
        lambda m, x: m.relu(x.mT).mT,
    ],
)
def test_an_axis_in_doubt_is_refused_unless_it_is_named(forward):
    model = nn.Sequential(sequence_model(forward), mlp(8, 8, 8))
    modules = list(model.modules())
    with pytest.raises(ValueError, match=r"features at 0\.relu.*dim=-1"):
        symsum.replace_relu(model)
    assert list(model.modules()) == modules
    symsum.replace_relu(model, partial(symsum.SymSum, dim=1))
    assert (model[0].relu.dim, model[1][1].dim) == (1, 1)


def lenet(flatten, conv=nn.Conv2d):
    def forward(m, x):
        return m.out(m.relu(m.hidden(flatten(F.dropout(m.relu(m.conv(x)), 0.0)))))

    layers = {"conv": conv(3, 4, 1), "hidden": nn.Linear(4, 6), "out": nn.Linear(6, 2)}
    return Net(forward, relu=nn.ReLU(), **layers)


@pytest.mark.parametrize(
    "make",
    [
        models.resnet18,
        models.squeezenet1_1,
        partial(models.shufflenet_v2_x0_5, num_classes=2),
        partial(models.DenseNet, 4, (2, 2), 8),
        partial(timm.models.ResNetV2, layers=[1, 1], channels=[128, 128]),
        partial(lenet, lambda x: x.view(x.size(0), -1)),
        partial(lenet, lambda x: x.mean((2, 3))),
        partial(lenet, lambda x: x[..., -1], nn.Conv1d),
    ],
)
def test_a_cnn_takes_its_channels(make):
    model = symsum.replace_relu(make())
    assert {each.dim for each in model.modules() if isinstance(each, symsum.SymSum)} == {1}
    assert not any(type(each).__name__ in ("ReLU", "ByShape") for each in model.modules())


def test_an_untraceable_cnn_takes_images_and_matrices_but_no_sequence():
    x, flatten = torch.randn(2, 3, 1, 1), lambda x: untraceable(x).flatten(1)
    model, expected = symsum.replace_relu(lenet(flatten)), lenet(flatten)
    expected.relu = symsum.SymSum()
    for name in ("conv", "hidden", "out"):
        setattr(expected, name, getattr(model, name))
    assert_close(model(x), expected(x))
    with pytest.raises(RuntimeError, match="does not show which axis"):
        symsum.replace_relu(lenet(lambda x: untraceable(x).flatten(2).mT))(x)


def test_tracing_leaves_nothing_behind():
    def forward(m, x):
        m.seen.append(x)
        return m.net(x * torch.rand(4))

    model, hooked = Net(forward, net=mlp(4, 6, 2), seen=[]).eval(), []
    model.net.register_forward_hook(lambda *_: hooked.append(1))
    names, random = set(vars(model)), torch.get_rng_state()
    symsum.replace_relu(model)
    assert (model.seen, hooked, set(vars(model))) == ([], [], names)
    assert not any(each.training for each in model.modules())
    assert torch.equal(torch.get_rng_state(), random)


def test_a_module_can_be_made_with_its_default_dim_under_compile():
    x = torch.randn(2, 4)
    compiled = torch.compile(lambda x: symsum.SymSum()(x), backend="eager", fullgraph=True)
    assert_close(compiled(x), symsum.symsum(x))


class Transposing(nn.Module):
    """Its ReLU is given (batch, time, features), though its one layer has the features first."""

    def __init__(self):
        super().__init__()
        self.conv, self.relu = nn.Conv1d(8, 8, 1), nn.ReLU()


class Checked(Transposing):
    def forward(self, x):
        assert x.dim() == 3
        return self.relu(self.conv(x.transpose(1, 2)).transpose(1, 2))


class ActivatesFirst(Transposing):
    def forward(self, x):
        return self.conv(self.relu(x).permute(0, 2, 1)).permute(0, 2, 1)


class Shifted(Transposing):
    def forward(self, x):
        return self.relu(self.conv(x.mT).mT.roll(1, 2))


@pytest.mark.parametrize("make", [Checked, ActivatesFirst, Shifted])
def test_a_transpose_that_cannot_be_followed_is_refused(make):
    with pytest.raises(ValueError, match="features at relu"):
        symsum.replace_relu(make())


class TimeFirstConv(nn.Conv1d):
    def forward(self, x):
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


class FeaturesFirstLinear(nn.Linear):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 1)).permute(0, 2, 1)


@pytest.mark.parametrize(
    ("layer", "dim"),
    [(partial(TimeFirstConv, 8, 8, 1), -1), (partial(FeaturesFirstLinear, 8, 8), 1)],
)
def test_a_layers_subclass_may_move_its_features(layer, dim):
    assert symsum.replace_relu(nn.Sequential(layer(), nn.ReLU(), layer()))[1].dim == dim
