"""The marks in a converted model's checkpoint, and `restore`."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load, save
from small_models import Net, mlp, weights
from table import scripted
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

import symsum

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(1))


def fresh():
    return mlp(4, 6, 8, 2)


def trained(model, x=X, **options):
    """Converted, and no longer linear, so that its activations matter."""
    for layer in symsum.convert(model, x, **options).layers:
        layer.weight.data += torch.randn_like(layer.weight) / 4
    return model


def by_hand(activation):
    model = fresh()
    model[1], model[3] = activation(), activation()
    return model


@pytest.mark.parametrize("swap", [trained, symsum.replace_relu])
def test_the_relu_model_refuses_the_checkpoint_and_restore_takes_it(swap):
    model = swap(fresh())
    state = load(save(model.state_dict()))
    with pytest.raises(RuntimeError, match=r'Unexpected key.*"1\.symsum_mark"'):
        fresh().load_state_dict(state)
    target = fresh()
    assert symsum.restore(target, state) is target
    assert torch.equal(target(X), model(X))
    assert_close(target.state_dict(), state, rtol=0, atol=0)


def test_a_checkpoint_without_marks_loads():
    model, other = trained(fresh()), trained(fresh())
    assert other.load_state_dict(weights(model)) == ([], [])
    assert other[2:].load_state_dict(weights(model[2:])) == ([], [])
    assert torch.equal(other(X), model(X))
    assert list(other.state_dict()) == list(model.state_dict())


@pytest.mark.parametrize("dim", [1, -1])
def test_a_model_built_by_hand_takes_the_checkpoint_and_saves_no_marks(dim):
    model, other = trained(fresh()), by_hand(partial(symsum.SymSum, dim, inplace=True))
    other.load_state_dict(model.state_dict())
    assert torch.equal(other(X), model(X))
    assert list(other.state_dict()) == list(fresh().state_dict())


@pytest.mark.parametrize(
    ("saved", "built"),
    [
        (symsum.SymSum, symsum.SymSum),
        (symsum.SymSum, partial(symsum.MaxMin, -1)),
        (partial(symsum.SoftSymSum, beta=2.5), partial(symsum.SoftSymSum, -1)),
        (partial(symsum.SoftShrinkHardTanh, scale=0.1), partial(symsum.SoftShrinkHardTanh, -1)),
        (partial(symsum.MaxMin, pairs="adjacent"), partial(symsum.MaxMin, -1)),
        (partial(symsum.MaxMin, descending=False), partial(symsum.MaxMin, -1)),
    ],
)
def test_another_activation_refuses_the_checkpoint(saved, built):
    model = trained(fresh(), X[None], activation=saved)
    with pytest.raises(RuntimeError, match=r"activation mismatch for 1: .* saved with \w+\(dim=-1"):
        by_hand(built).load_state_dict(model.state_dict(), strict=False)
    for target in (fresh(), by_hand(built)):
        assert repr(symsum.restore(target, model.state_dict())) == repr(model)


def test_a_model_with_more_swapped_refuses_the_checkpoint():
    model = fresh()
    model[0].requires_grad_(False)
    state = trained(model).state_dict()
    other = trained(fresh())
    for each in (other, copy.deepcopy(other), pickle.loads(pickle.dumps(other))):
        with pytest.raises(RuntimeError, match=r'Missing key.*"1\.symsum_mark"'):
            each.load_state_dict(state)
    assert torch.equal(symsum.restore(fresh(), state)(X), model(X))


def test_a_mark_follows_a_setting_that_changes():
    model = trained(fresh(), activation=symsum.SoftSymSum)
    shape = model.state_dict()["1.symsum_mark"].shape
    model[1].beta = 10 / 3
    assert model.state_dict()["1.symsum_mark"].shape == shape
    assert symsum.restore(fresh(), model.state_dict())[1].beta == 10 / 3


def averaged(x):
    average = torch.zeros_like(x, dtype=torch.bfloat16)
    for _ in range(20):
        average.mul_(0.999).add_(x, alpha=0.001)
    return average


@pytest.mark.parametrize("change", [torch.Tensor.half, averaged, lambda x: (x + x + x) / 3])
def test_marks_survive_casting_and_averaging(change):
    model = trained(fresh(), activation=partial(symsum.SoftSymSum, beta=0.1))
    state = {key: change(x) for key, x in model.state_dict().items()}
    assert repr(symsum.restore(fresh(), state)) == repr(model)
    assert model.load_state_dict(state) == ([], [])


def test_a_mark_takes_the_models_dtype_and_survives_the_meta_device():
    model = trained(fresh().bfloat16(), X.bfloat16())
    assert {x.dtype for x in model.state_dict().values()} == {torch.bfloat16}
    empty = copy.deepcopy(model).to("meta")
    empty.load_state_dict(model.state_dict(), assign=True)
    assert not any(x.is_meta for x in empty.buffers())
    empty.to_empty(device="cpu")
    assert torch.equal(empty.state_dict()["1.symsum_mark"], model[1].symsum_mark)


def two_axes():
    def forward(m, x):
        return m.last(m.relu(m.linear(m.relu(m.conv(x[:, None])).mT)))

    layers = {"conv": nn.Conv1d(1, 6, 1), "linear": nn.Linear(6, 8), "last": nn.Linear(8, 2)}
    return Net(forward, relu=nn.ReLU(inplace=True), **layers)


def shared():
    model = fresh()
    model[3] = model[1]
    return model


def held_function():
    return nn.TransformerEncoderLayer(4, 2, 8, 0.0).eval()


@pytest.mark.parametrize("make", [two_axes, shared, held_function])
def test_restore_rebuilds_whatever_convert_makes(make):
    model = trained(make())
    again = symsum.restore(make(), load(save(model.state_dict())))
    assert repr(again) == repr(model)
    assert [each.training for each in again.modules()] == [m.training for m in model.modules()]
    with torch.no_grad():
        assert_close(again(X), model(X))


def test_a_submodule_is_restored_with_its_partners():
    def block():
        def forward(m, x):
            return m.last(torch.cat([x, m.relu(m.first(x))], 1))

        return Net(forward, first=nn.Linear(4, 6), relu=nn.ReLU(), last=nn.Linear(10, 4))

    model = trained(nn.Sequential(block(), block()))
    expected = symsum.linearity_penalty(model[1].last)
    whole = symsum.restore(nn.Sequential(block(), block()), model.state_dict())
    for part in (whole[1], symsum.restore(block(), model[1].state_dict())):
        assert torch.equal(part(X), model[1](X))
        assert symsum.linearity_penalty(part.last) == expected


class Own(symsum.SymSum):
    pass


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: fresh().state_dict(), "has no marks"),
        (lambda state: {f"module.{key}": x for key, x in state.items()}, "wrapper's prefix"),
        (lambda state: state | {"0.symsum_mark": state["1.symsum_mark"]}, "has a Linear"),
        (lambda state: state | {"1.symsum_mark": torch.zeros(16)}, "damaged"),
        (lambda state: state | {"4.bias": torch.zeros(3)}, "another shape for 4.bias"),
        (lambda state: state | {"extra": X}, "the model lacks: extra"),
        (lambda state: {key: x for key, x in state.items() if key != "4.bias"}, "lacks 4.bias"),
        (lambda state: trained(fresh(), activation=Own).state_dict(), "was a Own"),
    ],
)
def test_restore_changes_nothing_if_the_checkpoint_does_not_fit(change, message):
    model = fresh()
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=message):
        symsum.restore(model, change(trained(fresh()).state_dict()))
    assert repr(model) == repr(before)
    assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripted_traced_and_exported_models_keep_the_marks():
    model, file = trained(fresh()), io.BytesIO()
    torch.export.save(torch.export.export(model, (X,)), file)
    made = [torch.export.load(file).module(), scripted(model)]
    if torch.__version__ < "2.16":
        made.append(torch.jit.trace(model, X))
    for each in made:
        assert_close(each(X), model(X))
        assert_close(symsum.restore(fresh(), each.state_dict())(X), model(X))
        each.load_state_dict(model.state_dict())


@pytest.mark.parametrize("wrap", [nn.parallel.DistributedDataParallel, fully_shard])
def test_distributed_state_dicts_keep_the_marks(wrap):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model = trained(fresh())
        expected, wrapped = model(X), wrap(model)
        wrapped(X).sum().backward()
        state, other = get_model_state_dict(wrapped), wrap(trained(fresh()))
        whole = {key: getattr(x, "full_tensor", x.clone)() for key, x in state.items()}
        assert_close(symsum.restore(fresh(), whole)(X), expected)
        set_model_state_dict(other, state)
        assert_close(other(X), expected)
    finally:
        dist.destroy_process_group()


def test_the_changelogs_steps_rebuild_a_model_whose_last_relu_was_swapped():
    old = nn.Sequential(nn.Linear(4, 6), symsum.SymSum(), nn.Linear(6, 4), symsum.SymSum())
    model = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 4), nn.ReLU())
    assert list(symsum.convert(model, X).swapped) == ["1"]
    symsum.replace_relu(model).load_state_dict(old.state_dict())
    assert_close(model(X), old(X))
