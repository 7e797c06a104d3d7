"""The example that `convert` runs: the forms that it takes, and that the runs leave no trace."""

import collections
import dataclasses
import logging
import threading
from types import SimpleNamespace

import pytest
import torch
from small_models import Net, assert_linear, mlp
from torch import nn

import symsum


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    seen: list


@dataclasses.dataclass(frozen=True, slots=True)
class FrozenBatch:
    x: torch.Tensor
    seen: list


class Bag(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


def with_resources(**fields):
    return SimpleNamespace(**fields, lock=threading.Lock(), log=logging.getLogger("batches"))


@pytest.mark.parametrize(
    "kind", [Batch, FrozenBatch, Bag, with_resources, collections.namedtuple("Pair", "x seen")]
)
def test_an_example_of_any_kind_is_unchanged(kind):
    def forward(m, batch):
        batch.seen.append(1)
        if kind is Batch:
            batch.x = batch.x.mul_(2)[:, :]
        return m.net(batch.x.add_(1))

    x = torch.ones(2, 4, requires_grad=True) * 1
    batch = kind(x=x, seen=[])
    assert len(symsum.convert(Net(forward, net=mlp(4, 6, 2)), (batch,)).swapped) == 1
    assert (batch.x is x, bool(x.eq(1).all()), batch.seen) == (True, True, [])


@pytest.mark.parametrize("fails", [False, True])
def test_what_forward_collects_is_taken_out_again(fails):
    def forward(m, x):
        for each in (m.losses, m.history["x"], m.recent, m.meter.values):
            each.append(x)
        m.shapes.add(x.shape)
        m.counts["calls"] += 1
        m.meter.total += 1
        m.steps.add_(1)
        return m.net(x)

    losses, steps = [0], torch.zeros(())
    model = Net(
        forward,
        net=mlp(4, 6, 2),
        losses=losses,
        history=collections.defaultdict(list),
        recent=collections.deque([1, 2], maxlen=2),
        meter=SimpleNamespace(values=[], total=0),
        shapes=set(),
        counts=collections.Counter(calls=3),
        steps=steps,
    )
    if fails:
        with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
            symsum.convert(model, torch.randn(2, 5))
    else:
        symsum.convert(model, torch.randn(2, 4))
    assert (model.losses is losses, model.steps is steps) == (True, True)
    assert (losses, model.history, list(model.recent), model.shapes) == ([0], {}, [1, 2], set())
    assert (vars(model.meter), model.counts, steps) == ({"values": [], "total": 0}, {"calls": 3}, 0)


@pytest.mark.parametrize("swap", [symsum.convert, lambda model, _: symsum.replace_relu(model)])
def test_a_hook_that_the_first_call_adds_is_there_once(swap):
    def forward(m, x):
        if not m.has_hook:
            m.net.register_forward_hook(lambda _, __, y: y + 1)
            m.has_hook = True
        return m.net(x)

    model, x = Net(forward, net=mlp(4, 6, 2), has_hook=False), torch.randn(2, 4)
    swap(model, x)
    assert torch.equal(model(x), model.net.forward(x) + 1)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp(4, 6, 2)

    def forward(self, x, *, scale):
        return self.net(x * scale)


@pytest.mark.parametrize(
    "example",
    [
        lambda x: ({"x": x, "scale": 2},),
        lambda x: (collections.UserDict(x=x, scale=2),),
        lambda x: (x, {"scale": 2}),
        lambda x: ((), {"x": x, "scale": 2}),
    ],
)
def test_keyword_inputs(example):
    model = Scaled()
    assert symsum.convert(model, *example(torch.randn(2, 4))).layers == [model.net[2]]


def test_a_mapping_that_is_the_argument_goes_in_a_tuple():
    model, batch = Net(lambda m, x: m.net(x["a"]), net=mlp(4, 6, 2)), {"a": torch.randn(2, 4)}
    with pytest.raises(TypeError, match=r"missing a required argument.*put it in a tuple"):
        symsum.convert(model, batch)
    with pytest.raises(TypeError, match="example_kwargs must be a mapping"):
        symsum.convert(model, (), batch["a"])
    assert symsum.convert(model, (batch,)).layers == [model.net[2]]


def test_an_activation_called_by_keyword():
    class Own(nn.Module):
        def forward(self, hidden):
            return hidden.tanh()

    layers = {name: nn.Linear(4, 4) for name in "abc"}
    model = Net(
        lambda m, x: m.c(m.own(hidden=m.b(m.relu(input=m.a(x))))),
        relu=nn.ReLU(),
        own=Own(),
        **layers,
    )
    x = torch.randn(2, 4)
    record = symsum.convert(model, x, replace=(nn.ReLU, Own))
    assert list(record.swapped) == ["relu"]
    assert "called with hidden=" in dict(record.skipped)["own"]
    assert_linear(model, x)


def test_a_forward_that_works_only_without_gradients_is_converted_under_no_grad():
    model = Net(lambda m, x: m.net(x).numpy().argmax(1), net=mlp(4, 6, 2))
    with torch.no_grad():
        record = symsum.convert(model, torch.randn(3, 4))
    assert (list(record.swapped), list(record.initialised)) == (["net.1"], ["net.2"])
