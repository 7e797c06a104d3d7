"""Converting, saving and loading small Hugging Face models with random weights."""

import copy

import pytest
import torch
import transformers
from safetensors.torch import load_file
from small_models import assert_linear
from torch import nn
from torch.testing import assert_close
from transformers.activations import GELUActivation, NewGELUActivation
from transformers.pytorch_utils import Conv1D

import symsum

SIZES = {
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def bert():
    """Its output layer is tied to its embedding."""
    tokens = {"input_ids": torch.randint(20, (2, 5)), "attention_mask": torch.ones(2, 5).long()}
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=20, **SIZES))
    return model.eval(), transformers.BatchEncoding(tokens)


def vit():
    """By default it is saved under other keys than its own."""
    config = transformers.ViTConfig(image_size=8, patch_size=4, **SIZES)
    model = transformers.ViTForImageClassification(config)
    return model.eval(), {"pixel_values": torch.randn(2, 3, 8, 8)}


def gpt2():
    """Its linear layers are `Conv1D`s."""
    sizes = {"n_embd": 8, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=20, **sizes))
    return model.eval(), {"input_ids": torch.randint(20, (2, 5))}


def test_gpt2_starts_out_linear():
    model, inputs = gpt2()
    record = symsum.convert(model, inputs, replace=NewGELUActivation)
    assert record.layers == [block.mlp.c_proj for block in model.transformer.h]
    assert (record.skipped, record.remarks) == ([], {})
    assert_linear(model.transformer.h[0].mlp, torch.randn(2, 5, 8))
    assert symsum.partner_correlation(record.layers) == pytest.approx(1)
    assert symsum.linearity_penalty(record.layers[0], eps=0) == 0


def test_a_conv1d_is_initialised_as_a_linear_layer_is():
    layer, x = symsum.init.symlinear_(Conv1D(64, 1024)), torch.randn(256, 1024)
    assert_close(layer(symsum.symsum(x)), layer(x))
    assert layer(x).var().item() == pytest.approx(1, abs=0.05)


def test_replace_relu_finds_the_axis_of_a_conv1d():
    model = nn.Sequential(Conv1D(6, 4), nn.ReLU(), Conv1D(2, 6))
    assert symsum.replace_relu(model)[1].dim == -1


def test_a_weight_that_a_conv1d_and_a_linear_layer_share_is_left():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), Conv1D(4, 4), nn.ReLU(), nn.Linear(4, 4))
    model[4].weight = model[2].weight
    before = copy.deepcopy(model)
    assert symsum.convert(model, torch.randn(2, 4)).layers == []
    assert torch.equal(model[2].weight, before[2].weight)


def test_with_nothing_to_swap_the_error_names_their_activation():
    with pytest.raises(ValueError, match="holds GELUActivation, which replace= can name"):
        symsum.convert(*bert())


@pytest.mark.parametrize("make", [bert, vit])
def test_the_round_trip_through_a_folder(make, tmp_path):
    model, inputs = make()
    record = symsum.convert(model, inputs, replace=GELUActivation)
    assert len(record.layers) == 2
    expected = model(**inputs).logits
    model.save_pretrained(tmp_path, save_original_format=False)
    state = load_file(tmp_path / "model.safetensors")

    # `from_pretrained` only reports keys that it does not expect.
    plain, report = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert set(report["unexpected_keys"]) == {f"{name}.symsum_mark" for name in record.swapped}
    assert not torch.allclose(plain(**inputs).logits, expected)
    with pytest.raises(RuntimeError, match="Unexpected key"):
        plain.load_state_dict(model.state_dict())
    for fresh in (plain, make()[0]):
        assert_close(symsum.restore(fresh, state)(**inputs).logits, expected)
