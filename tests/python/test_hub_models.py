"""Converted models that are shared through timm, or through `PyTorchModelHubMixin`."""

import json
from dataclasses import dataclass
from functools import partial

import pytest
import timm
import torch
from huggingface_hub import PyTorchModelHubMixin
from small_models import mlp
from test_checkpoints import X, trained
from torch import nn
from torch.testing import assert_close

import symsum


class Bare(nn.Module, PyTorchModelHubMixin):
    def __init__(self):
        super().__init__()
        self.net = mlp(4, 6, 2)

    def forward(self, x):
        return self.net(x)


class WithArgument(Bare):
    def __init__(self, width=6):
        super().__init__()
        self.net = mlp(4, width, 2)


class WithKeywords(WithArgument):
    def __init__(self, **options):
        super().__init__(**options)


@dataclass
class Sizes:
    width: int


class WithDataclass(WithArgument):
    def __init__(self, config: Sizes):
        super().__init__(config.width)


@pytest.mark.parametrize(
    "make",
    [Bare, lambda: WithArgument(8), lambda: WithKeywords(width=8), lambda: WithDataclass(Sizes(8))],
)
def test_the_mixin_refuses_the_folder_and_symsum_loads_it(make, tmp_path):
    saved = model = trained(make())
    # What was loaded can be saved again.
    for folder in (tmp_path / "first", tmp_path / "second"):
        saved.save_pretrained(folder)
        with pytest.raises(TypeError, match="multiple values for argument 'self'"):
            type(model).from_pretrained(folder)
        assert "symsum.from_pretrained" in json.loads((folder / "config.json").read_text())["self"]
        saved = symsum.from_pretrained(type(model), folder)
        assert torch.equal(saved(X), model(X))


def test_the_mixins_strict_option_checks_the_weights_and_takes_the_marks(tmp_path):
    model = trained(Bare())
    model.save_pretrained(tmp_path)
    assert torch.equal(symsum.from_pretrained(Bare, tmp_path, strict=True)(X), model(X))
    model.extra = nn.Linear(2, 2)
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="the model lacks: extra"):
        symsum.from_pretrained(Bare, tmp_path, strict=True)


def test_a_model_with_the_mixin_on_the_hub(tmp_path):
    """The model is put in a cache, as a download would leave it."""
    model, commit = trained(WithArgument(8)), "1" * 40
    model.save_pretrained(tmp_path / "models--someone--converted" / "snapshots" / commit)
    options = {"cache_dir": tmp_path, "revision": commit, "local_files_only": True}
    loaded = symsum.from_pretrained(WithArgument, "someone/converted", **options)
    assert torch.equal(loaded(X), model(X))


def test_timm_refuses_the_folder_and_restore_takes_it(tmp_path):
    model, x = timm.create_model("test_resnet", num_classes=3).eval(), torch.randn(2, 3, 32, 32)
    trained(model, x)
    assert timm.data.resolve_data_config(model=model)["input_size"][0] == 3
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    for options in ({}, {"num_classes": 5}, {"features_only": True}):
        with pytest.raises(TypeError, match=r"converted by symsum.*symsum\.restore"):
            timm.create_model(f"local-dir:{tmp_path}", pretrained=True, **options)
    with pytest.warns(UserWarning, match=r"fc\.weight"):
        other = symsum.restore(
            timm.create_model("test_resnet", num_classes=5), tmp_path, strict=False
        )
    assert_close(other.eval().forward_features(x), model.forward_features(x))


def test_a_part_of_a_model_makes_the_whole_refuse(tmp_path):
    with_mixin, of_timm = Bare(), timm.create_model("test_resnet")
    symsum.replace_relu(with_mixin.net)
    symsum.replace_relu(of_timm.layer2)
    with_mixin.save_pretrained(tmp_path / "mixin")
    timm.models._hub.save_for_hf(of_timm, tmp_path / "timm", safe_serialization=True)
    with pytest.raises(TypeError, match="'self'"):
        Bare.from_pretrained(tmp_path / "mixin")
    with pytest.raises(TypeError, match="converted by symsum"):
        timm.create_model(f"local-dir:{tmp_path}/timm", pretrained=True)


def test_diffusers_refuses_the_folder_and_restore_takes_it(tmp_path):
    from diffusers import AutoencoderTiny as Tiny

    blocks = {"num_encoder_blocks": (1,), "num_decoder_blocks": (1,)}
    model = Tiny(encoder_block_out_channels=(8,), decoder_block_out_channels=(8,), **blocks)
    x = torch.randn(1, 3, 8, 8)
    saved = symsum.replace_relu(model, partial(symsum.SymSum, dim=1))
    for folder in (tmp_path / "first", tmp_path / "second"):
        saved.save_pretrained(folder)
        with pytest.raises(ValueError, match=r"converted by symsum.*symsum\.restore"):
            Tiny.from_pretrained(folder)
        saved = symsum.restore(Tiny.from_config(Tiny.load_config(folder)), folder)
        assert torch.equal(saved(x).sample, model(x).sample)
