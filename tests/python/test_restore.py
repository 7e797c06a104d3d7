"""`restore` from files and folders, from whole training checkpoints, and with a new head."""

import argparse
import copy
import json

import pytest
import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import save_file
from small_models import Net, mlp
from test_checkpoints import X, fresh, trained, two_axes
from torch import nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present
from torch.testing import assert_close

import symsum


def assert_refused(model, checkpoint, error, message, **options):
    before = copy.deepcopy(model)
    with pytest.raises(error, match=message):
        symsum.restore(model, checkpoint, **options)
    assert repr(model) == repr(before)
    assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("model.safetensors", save_file),
        ("best.safetensors", save_file),
        ("pytorch_model.bin", torch.save),
        ("weights.pt", torch.save),
    ],
)
def test_a_file_and_the_folder_that_holds_it(name, save, tmp_path):
    model = trained(fresh())
    save(model.state_dict(), tmp_path / name)
    for path in (tmp_path / name, str(tmp_path / name), tmp_path):
        assert torch.equal(symsum.restore(fresh(), path)(X), model(X))


@pytest.mark.parametrize("safe", [True, False])
def test_a_folder_of_shards(safe, tmp_path):
    model = trained(fresh())
    save_torch_state_dict(model.state_dict(), tmp_path, max_shard_size=200, safe_serialization=safe)
    torch.save({}, tmp_path / "optimizer.pt")
    assert torch.equal(symsum.restore(fresh(), tmp_path)(X), model(X))

    (index,) = tmp_path.glob("*.index.json")
    (tmp_path / json.loads(index.read_text())["weight_map"]["4.bias"]).unlink()
    assert_refused(fresh(), tmp_path, FileNotFoundError, "-of-", strict=False)


def test_a_path_that_holds_no_one_state_dict(tmp_path):
    assert_refused(fresh(), tmp_path / "absent", FileNotFoundError, "no file or folder.*absent")
    assert_refused(fresh(), tmp_path, FileNotFoundError, "holds no .safetensors")
    for name in ("a.pt", "b.pt"):
        torch.save([X], tmp_path / name)
    assert_refused(fresh(), tmp_path, ValueError, "name one: a.pt, b.pt")
    assert_refused(fresh(), tmp_path / "a.pt", TypeError, "must be a mapping.*got list")


def test_a_whole_training_checkpoint_is_told_where_its_marks_are(tmp_path):
    """Lightning saves one like this."""
    holder = nn.ModuleDict({"net": trained(fresh())})
    optimizer = {"state": {0: {"step": 1}}}
    checkpoint = {"epoch": 3, "state_dict": holder.state_dict(), "optimizer": optimizer}
    torch.save(checkpoint, tmp_path / "last.ckpt")
    target = nn.ModuleDict({"net": fresh()})
    assert_refused(target, checkpoint, ValueError, r"in checkpoint\['state_dict'\], so pass that.$")
    message = r"in torch.load\(path\)\['state_dict'\].*prefix, 'net\.'"
    assert_refused(fresh(), tmp_path / "last.ckpt", ValueError, message)
    torch.save(checkpoint | {"hyper_parameters": argparse.Namespace()}, tmp_path / "last.ckpt")
    assert_refused(fresh(), tmp_path / "last.ckpt", ValueError, "weights_only=False.*'state_dict'")
    nested = {"model": holder.state_dict(), "ema": {"weights": holder.state_dict()}}
    assert_refused(
        target, nested, ValueError, r"\['model'\] and in checkpoint\['ema'\]\['weights'\]"
    )

    consume_prefix_in_state_dict_if_present(checkpoint["state_dict"], "net.")
    assert torch.equal(symsum.restore(fresh(), checkpoint["state_dict"])(X), holder["net"](X))


@pytest.mark.filterwarnings("error")
def test_a_head_that_is_added():
    model = trained(fresh())
    target = symsum.restore(fresh().append(nn.Linear(2, 2)), model.state_dict(), strict=False)
    assert torch.equal(target[:5](X), model(X))


def test_a_head_with_other_classes():
    model, target = trained(fresh()), mlp(4, 6, 8, 5)
    head = copy.deepcopy(target[4])
    assert_refused(target, model.state_dict(), ValueError, "4.weight, 4.bias.*strict=False")
    with pytest.warns(UserWarning, match=r"at 4\.weight, 4\.bias, so it keeps"):
        symsum.restore(target, model.state_dict(), strict=False)
    assert torch.equal(target(X), head(model[:4](X)))


def test_a_layer_with_other_inputs_keeps_its_bias_too():
    model, target = trained(fresh()), mlp(3, 6, 8, 2)
    first = copy.deepcopy(target[0])
    with pytest.warns(UserWarning, match=r"at 0\.weight, 0\.bias"):
        symsum.restore(target, model.state_dict(), strict=False)
    assert torch.equal(target(X[:, :3]), model[1:](first(X[:, :3])))


@pytest.mark.parametrize(
    "make",
    [
        nn.Identity,
        lambda: nn.Linear(2, 3),
        lambda: nn.Sequential(nn.Dropout(0.0), nn.Linear(2, 3)),
        lambda: nn.Sequential(nn.Flatten(), nn.Dropout(0.0), nn.Identity(), nn.Linear(2, 3)),
    ],
)
def test_a_head_that_replaces_one_with_activations(make):
    model, head = trained(nn.Sequential(fresh(), mlp(2, 6, 2))), make()
    target = nn.Sequential(fresh(), copy.deepcopy(head))
    with pytest.warns(UserWarning, match=r"at 1\.1\.symsum_mark"):
        symsum.restore(target, model.state_dict(), strict=False)
    assert repr(target[1]) == repr(head)
    assert torch.equal(target(X), head(model[0](X)))


def test_a_model_that_is_cut_short():
    model = trained(nn.Sequential(two_axes(), nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2)))
    with pytest.warns(UserWarning, match=r"at 2\.symsum_mark"):
        target = symsum.restore(nn.Sequential(two_axes()), model.state_dict(), strict=False)
    assert torch.equal(target(X), model[0](X))


def test_without_strict_another_network_is_still_refused():
    def block(**relu):
        return Net(lambda m, x: m.b(getattr(m, "relu", torch.relu)(m.a(x))), **layers(), **relu)

    def layers():
        return {"a": nn.Linear(2, 4), "b": nn.Linear(4, 2)}

    state = trained(nn.Sequential(fresh(), block(relu=nn.ReLU()))).state_dict()
    message = r"activation at '1\.relu', which the model lacks"
    assert_refused(nn.Sequential(fresh(), block()), state, ValueError, message, strict=False)

    state = trained(fresh()).state_dict()
    assert_refused(mlp(3, 4, 6, 5), state, ValueError, "another shape", strict=False)
    wrapped = {f"module.{key}": x for key, x in state.items()}
    assert_refused(fresh(), wrapped, ValueError, r"prefix, 'module\.'", strict=False)
