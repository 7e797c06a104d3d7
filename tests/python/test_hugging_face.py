"""Converting, saving and loading small Hugging Face models with random weights."""

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers.activations import GELUActivation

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
