"""With no dim, an input with three axes is refused: its features may lie along 1 or -1."""

import copy
import pickle
from functools import partial

import pytest
import reference
import timm
import torch
from small_models import mlp
from table import needs_torchscript, scripted
from torch import nn
from torch.testing import assert_close

import symsum

MODULES = {
    symsum.SymSum: reference.symsum,
    symsum.SoftSymSum: reference.soft_symsum,
    symsum.SoftShrinkHardTanh: reference.softshrink_hardtanh,
    symsum.MaxMin: reference.maxmin,
}
FUNCTIONS = [
    *("symsum", "soft_symsum", "softshrink_hardtanh", "maxmin"),
    *("symsum_", "softshrink_hardtanh_", "maxmin_"),
]
BOTH_CHOICES = r"dim=-1 for \[batch, time, features\].*dim=1 for \[batch, channels, time\]"

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def assert_refuses_only_three_axes(function, definition):
    for shape in [(2, 4), (2, 4, 6, 2), (2, 4, 1, 3, 2)]:
        x = torch.randn(shape) * 2
        assert_close(function(x.clone()), definition(x, 1))
    x = torch.randn(2, 4, 6)
    before = x.clone()
    with pytest.raises((RuntimeError, torch.jit.Error), match=BOTH_CHOICES):
        function(x)
    assert torch.equal(x, before)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_needs_a_dim_and_the_operator_does_not(name):
    function, definition = getattr(symsum, name), getattr(reference, name.rstrip("_"))
    assert_refuses_only_three_axes(function, definition)
    x = torch.randn(2, 4, 6) * 2
    for dim in (1, -1):
        assert_close(function(x.clone(), dim), definition(x, dim))
    assert_close(getattr(torch.ops.symsum, name)(x.clone()), definition(x, 1))


@needs_torchscript
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_scripted_function_needs_a_dim(name):
    function = torch.jit.script(getattr(symsum, name))
    assert_refuses_only_three_axes(function, getattr(reference, name.rstrip("_")))


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    "form",
    [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), scripted, torch.fx.symbolic_trace],
    ids=["copied", "pickled", "scripted", "fx"],
)
def test_a_module_needs_a_dim(module, inplace, form):
    assert_refuses_only_three_axes(form(module(inplace=inplace)), MODULES[module])


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_module_needs_a_dim(module, fullgraph):
    torch.compiler.reset()
    compiled = torch.compile(module(), backend="eager", fullgraph=fullgraph)
    assert_refuses_only_three_axes(compiled, MODULES[module])


def test_export_needs_a_dim():
    with pytest.raises(RuntimeError, match=BOTH_CHOICES):
        torch.export.export(symsum.SymSum(), (torch.randn(2, 4, 6),))


def test_with_the_last_dim_later_tokens_do_not_reach_earlier_ones():
    model = nn.Sequential(nn.Linear(4, 8), symsum.SymSum(dim=-1), nn.Linear(8, 4))
    x = torch.randn(2, 6, 4)
    assert_close(model(x.index_fill(1, torch.tensor(5), -9))[:, :5], model(x)[:, :5])


def test_a_timm_transformer_needs_a_dim():
    make = partial(timm.models.VisionTransformer, 8, 4, embed_dim=8, depth=1, num_heads=2)
    x = torch.randn(2, 3, 8, 8)
    with pytest.raises(RuntimeError, match=BOTH_CHOICES):
        make(act_layer=symsum.SymSum)(x)
    assert make(act_layer=partial(symsum.SymSum, dim=-1))(x).isfinite().all()


class OwnDefault(symsum.SymSum):
    def __init__(self, dim=1):
        super().__init__(dim)


@pytest.mark.parametrize("activation", [symsum.SymSum, partial(symsum.SymSum, None), OwnDefault])
def test_replace_relu_fills_the_dim_in(activation):
    assert symsum.replace_relu(mlp(4, 6, 2), activation)[1].dim == -1
    convolutions = nn.Sequential(nn.Conv1d(4, 6, 1), nn.ReLU(), nn.Conv1d(6, 2, 1))
    assert symsum.replace_relu(convolutions, activation)(torch.randn(3, 4, 5)).shape == (3, 2, 5)


def test_a_module_with_no_dim_takes_the_checkpoint_of_one_with_dim_1():
    model, by_hand = mlp(4, 6, 2), mlp(4, 6, 2)
    symsum.convert(model, x := torch.randn(3, 4))
    by_hand[1] = symsum.SymSum()
    by_hand.load_state_dict(model.state_dict())
    assert torch.equal(by_hand(x), model(x))
