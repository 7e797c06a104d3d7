"""The ReLUs that `convert` must leave, since swapping them would break the model."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from small_models import Net, mlp
from torch import nn
from torch.distributions import Normal, Poisson
from torch.utils.checkpoint import checkpoint
from torchvision import models

import symsum


def test_a_rate_stays_fit_for_a_poisson_loss():
    model, x = mlp(8, 16, 4).append(nn.ReLU()), torch.randn(32, 8)
    record = symsum.convert(model, x)
    assert list(record.swapped) == ["1"]
    assert record.skipped == [("3", "it keeps an output of the model from going negative")]
    assert F.poisson_nll_loss(model(x), torch.ones(32, 4), log_input=False).isfinite()


def using(use, last=nn.ReLU):
    """A model that hands `use` its last ReLU's result `r`, and a signed `h`."""

    def forward(m, x):
        h = m.net(x)
        return use(m, m.last(m.before(h)), h)

    layers = {"before": nn.Linear(4, 4), "head": nn.Linear(4, 4), "norm": nn.LayerNorm(4)}
    return Net(forward, net=mlp(4, 6, 4), last=last(), **layers)


def written(r, h):
    both = h.new_empty(len(h), 8)
    both[:, :4] = h
    both[:, 4:].copy_(r)
    return both


NEEDED = {
    "log": lambda m, r, h: m.head((r + 1e-3).log()),
    "log in place": lambda m, r, h: m.head((r + 1e-3).log_()),
    "root": lambda m, r, h: m.head(r.mean(0).sqrt()),
    "power": lambda m, r, h: m.head(r**1.5),
    "power mean": lambda m, r, h: m.head(F.lp_pool1d(r, 3, 1)),
    "log of a rescaling": lambda m, r, h: m.head((F.rms_norm(r, (4,)) + 1e-3).log()),
    "divisor": lambda m, r, h: m.head(h / (r.sum(-1, keepdim=True) + 1)),
    "reciprocal": lambda m, r, h: m.head(1 / (r + 1)),
    "linear attention": lambda m, r, h: m.head(h / (r @ r.T @ F.pad(h, (0, 1), value=1))[:, -1:]),
    "decay": lambda m, r, h: m.head(h * torch.exp(-r)),
    "loss": lambda m, r, h: F.poisson_nll_loss(r, h.abs(), log_input=False),
    "variance": lambda m, r, h: F.gaussian_nll_loss(h, h.detach(), r),
    "checked scale": lambda m, r, h: m.head(Normal(h, r + 0.1, validate_args=True).rsample()),
    "scale": lambda m, r, h: m.head(Normal(h, r + 0.1, validate_args=False).log_prob(h)),
    "distribution": lambda m, r, h: Poisson(r, validate_args=False),
    "part of an output": lambda m, r, h: torch.cat([h, r], 1) * 2,
    "written into an output": lambda m, r, h: written(r, h),
    "gated output": lambda m, r, h: {"y": [r * h.sigmoid()]},
    "one of two outputs": lambda m, r, h: SimpleNamespace(decoded=m.head(r), codes=r),
    "only in evaluation": lambda m, r, h: m.head(r) if m.training else r.cumsum(0),
}
FREE = {
    "layer": lambda m, r, h: m.head(r).exp().log(),
    "residual": lambda m, r, h: h + r,
    "difference": lambda m, r, h: r - r.mean(0),
    "norm": lambda m, r, h: m.norm(r),
    "norm by hand": lambda m, r, h: m.head(r * (r.pow(2).mean(-1, keepdim=True) + 1).rsqrt()),
    "rescaling": lambda m, r, h: F.rms_norm(r, (4,)),
    "root mean square": lambda m, r, h: m.head(F.lp_pool1d(r, 2, 1)),
    "numerator": lambda m, r, h: m.head(r / 2),
    "clamped": lambda m, r, h: r.clamp(min=1e-6).log(),
    "softmax": lambda m, r, h: r.softmax(-1).log(),
    "class": lambda m, r, h: (r.argmax(-1), r > 0, torch.zeros_like(r), h.type_as(r)),
    "loss": lambda m, r, h: F.mse_loss(r, h.abs()),
}


@pytest.mark.parametrize("use", NEEDED.values(), ids=NEEDED)
def test_a_relu_whose_sign_is_needed_is_left(use):
    model = using(use)
    record = symsum.convert(model, torch.randn(16, 4))
    assert (list(record.swapped), type(model.last)) == (["net.1"], nn.ReLU)
    assert "from going negative" in dict(record.skipped)["last"]


@pytest.mark.parametrize("use", FREE.values(), ids=FREE)
def test_a_relu_whose_sign_is_not_needed_is_swapped(use):
    assert list(symsum.convert(using(use), torch.randn(16, 4)).swapped) == ["last", "net.1"]


class Squared(nn.Module):
    def forward(self, input):
        return input.relu() ** 2


@pytest.mark.parametrize(("last", "is_left"), [(nn.Softplus, 1), (Squared, 1), (nn.GELU, 0)])
def test_only_an_activation_that_is_never_negative_is_left(last, is_left):
    model = using(lambda m, r, h: r, last)
    symsum.convert(model, torch.randn(16, 4), replace=(nn.ReLU, last))
    assert (type(model.last) is last) == is_left


def test_a_frozen_backbone_keeps_its_features():
    backbone, x = models.resnet18().eval().requires_grad_(False), torch.randn(2, 3, 32, 32)
    backbone.fc = nn.Identity()
    model, features = nn.Sequential(backbone, mlp(512, 8, 2)), backbone(x)
    record = symsum.convert(model, x)
    assert (list(record.swapped), record.layers) == (["1.1"], [model[1][2]])
    assert ["frozen" in why for _, why in record.skipped] == [True] * 9
    assert torch.equal(backbone(x), features)


@pytest.mark.parametrize(
    ("frozen", "swapped"), [([0], "35"), ([0, 2], "5"), ([4], "1"), ([6], "13")]
)
def test_frozen_layers_among_others(frozen, swapped):
    model = mlp(4, 4, 4, 4, 4)
    nn.utils.parametrizations.weight_norm(model[2])
    for index in frozen:
        model[index].requires_grad_(False)
    assert list(symsum.convert(model, torch.randn(2, 4)).swapped) == list(swapped)


def test_a_frozen_norm_is_no_frozen_backbone_and_an_adapter_is_swapped():
    def forward(m, x):
        hidden = m.base(x)
        return hidden + m.adapter(hidden)

    norm = nn.Sequential(nn.BatchNorm1d(2).requires_grad_(False), nn.ReLU())
    adapter = nn.Sequential(nn.Linear(4, 2), norm, nn.Linear(2, 4))
    model = Net(forward, base=mlp(4, 4, 4).requires_grad_(False), adapter=adapter)
    assert list(symsum.convert(model, torch.randn(2, 4)).swapped) == ["adapter.1.1"]


@pytest.mark.parametrize("caller", [contextlib.nullcontext, torch.no_grad])
def test_a_backbone_run_without_gradients_is_frozen_but_a_checkpointed_one_is_not(caller):
    def forward(m, x):
        with torch.no_grad():
            x = m.fixed(x)
        return checkpoint(m.head, x.requires_grad_(), use_reentrant=True)

    model = Net(forward, fixed=mlp(4, 4, 4), head=mlp(4, 4, 2))
    with caller():
        record = symsum.convert(model, torch.randn(2, 4))
    assert list(record.swapped) == ["head.1"]
    assert "without gradients" in dict(record.skipped)["fixed.1"]


def test_the_callers_inference_mode_freezes_nothing():
    model = mlp(4, 4, 2)
    with torch.inference_mode():
        assert symsum.convert(model, torch.randn(2, 4)).layers == [model[2]]
