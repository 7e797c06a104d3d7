"""Converting, saving and loading small Hugging Face models with random weights."""

import copy
import json
import re
from functools import partial

import pytest
import torch
import transformers
from small_models import assert_linear
from torch import nn
from torch.testing import assert_close
from transformers.activations import GELUActivation, NewGELUActivation, QuickGELUActivation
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


def test_an_example_that_asks_for_hidden_states_does_not_repeat_them():
    model, inputs = bert()
    symsum.convert(model, inputs, {"output_hidden_states": True}, replace=GELUActivation)
    assert len(model(**inputs, output_hidden_states=True).hidden_states) == 3


def resnet():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    model = transformers.ResNetForImageClassification(config)
    return model.eval(), {"pixel_values": torch.randn(2, 3, 16, 16)}


def t5():
    """Its encoder and its decoder each have a copy of its config."""
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=20, **sizes))
    tokens = torch.randint(20, (2, 5))
    return model.eval(), {"input_ids": tokens, "decoder_input_ids": tokens}


def distilbert():
    """The activation of its head is an attribute of the whole model."""
    config = transformers.DistilBertConfig(
        vocab_size=20, dim=8, hidden_dim=16, n_layers=1, n_heads=2
    )
    return transformers.DistilBertForMaskedLM(config).eval(), {
        "input_ids": torch.randint(20, (2, 5))
    }


def clip():
    """Its config holds one for each of its two towers."""
    text, vision = SIZES | {"vocab_size": 20}, SIZES | {"image_size": 8, "patch_size": 4}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision))
    inputs = {"input_ids": torch.randint(20, (2, 5)), "pixel_values": torch.randn(2, 3, 8, 8)}
    return model.eval(), inputs


ACTIVATIONS = (GELUActivation, NewGELUActivation, QuickGELUActivation, nn.ReLU)
CURE = r"converted by symsum.*symsum\.from_pretrained\(model_class, name_or_folder\)"


def trained(model, inputs, **options):
    """Converted, and no longer linear, so that its activations matter."""
    for layer in symsum.convert(model, inputs, replace=ACTIVATIONS, **options).layers:
        nn.init.normal_(layer.weight)
    return model, inputs


def assert_same(loaded, model, inputs):
    assert repr(loaded) == repr(model)
    assert_close(loaded(**inputs)[0], model(**inputs)[0])


def edit_config(folder, *dropped):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({k: config[k] for k in config.keys() - dropped}))


@pytest.mark.parametrize("make", [bert, vit, resnet, gpt2, t5, clip])
@pytest.mark.parametrize("options", [{}, {"max_shard_size": 2000}], ids=["whole", "sharded"])
def test_transformers_refuses_the_folder_and_symsum_loads_it(make, options, tmp_path):
    model, inputs = trained(*make())
    saved = model
    # What was loaded can be saved again.
    for folder in (tmp_path / "first", tmp_path / "second"):
        saved.save_pretrained(folder, **options)
        for cls in (type(model), transformers.AutoModel):
            with pytest.raises(ValueError, match=CURE):
                cls.from_pretrained(folder)
        saved = symsum.from_pretrained(type(model), folder)
        assert_same(saved, model, inputs)


@pytest.mark.parametrize("dropped", ["fusion_config", "quantization_config"])
def test_each_entry_of_the_config_is_enough(dropped, tmp_path):
    """Before 5.6, transformers does not read `fusion_config`."""
    model, inputs = trained(*bert())
    model.save_pretrained(tmp_path)
    edit_config(tmp_path, dropped)
    with pytest.raises(ValueError, match=CURE):
        type(model).from_pretrained(tmp_path)
    assert_same(symsum.from_pretrained(type(model), tmp_path), model, inputs)


def test_a_pipeline_refuses_the_folder_in_a_process_without_symsum(python, tmp_path):
    trained(*bert())[0].save_pretrained(tmp_path / "saved")
    script = """
import sys
sys.modules["symsum"] = None
import transformers
try:
    transformers.pipeline("fill-mask", "saved")
except ValueError as error:
    print(error)
"""
    assert re.search(CURE, python("-c", script))


def test_importing_symsum_imports_no_library_of_hugging_face(python):
    loaded = python("-c", "import sys, symsum; print(*sys.modules)").split()
    assert {"transformers", "huggingface_hub", "safetensors", "timm"}.isdisjoint(loaded)


@pytest.mark.parametrize("make", [bert, vit])
@pytest.mark.parametrize("original", [True, False])
def test_a_folder_whose_config_has_no_entries_as_0_2_0_saved_it(make, original, tmp_path):
    model, inputs = trained(*make(), activation=partial(symsum.SoftSymSum, beta=2))
    model.save_pretrained(tmp_path, save_original_format=original)
    edit_config(tmp_path, "fusion_config", "quantization_config")
    assert_same(symsum.from_pretrained(type(model), tmp_path), model, inputs)


def test_restore_takes_the_folder_if_its_keys_are_the_models_own(tmp_path):
    model, inputs = trained(*vit())
    model.save_pretrained(tmp_path, save_original_format=False)
    fresh = type(model)(transformers.AutoConfig.from_pretrained(tmp_path)).eval()
    assert_same(symsum.restore(fresh, tmp_path), model, inputs)
    model.save_pretrained(tmp_path)
    for strict in (True, False):
        with pytest.raises(ValueError, match=r"use symsum\.from_pretrained"):
            symsum.restore(vit()[0], tmp_path, strict=strict)


@pytest.mark.parametrize(
    ("make", "cls"),
    [
        (bert, transformers.AutoModelForSequenceClassification),
        (distilbert, transformers.DistilBertForSequenceClassification),
        (vit, transformers.AutoModelForImageClassification),
        (gpt2, transformers.GPT2ForTokenClassification),
    ],
)
def test_another_head_or_none(make, cls, tmp_path):
    model, inputs = trained(*make())
    expected = model.base_model(**inputs).last_hidden_state
    model.save_pretrained(tmp_path / "head")
    backbone = symsum.from_pretrained(transformers.AutoModel, tmp_path / "head")
    assert_close(backbone(**inputs).last_hidden_state, expected)
    backbone.save_pretrained(tmp_path / "backbone")
    for folder in ("head", "backbone"):
        other = symsum.from_pretrained(
            cls, tmp_path / folder, num_labels=7, ignore_mismatched_sizes=True
        )
        assert_close(other.base_model(**inputs).last_hidden_state, expected)
        assert other(**inputs).logits.size(-1) == 7


def test_one_tower_of_a_model(tmp_path):
    model, inputs = clip()
    model.text_model.requires_grad_(False)
    trained(model, inputs)[0].save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=CURE):
        transformers.CLIPVisionModel.from_pretrained(tmp_path)
    for cls, tower, x in [
        (transformers.CLIPVisionModel, model.vision_model, inputs["pixel_values"]),
        (transformers.CLIPTextModel, model.text_model, inputs["input_ids"]),
    ]:
        assert_close(symsum.from_pretrained(cls, tmp_path)(x)[0], tower(x)[0])


@pytest.mark.parametrize("cls", [transformers.BertForMaskedLM, transformers.AutoModelForMaskedLM])
def test_the_options_reach_transformers(cls, tmp_path):
    model, inputs = trained(*bert())
    model.save_pretrained(tmp_path / "inner", variant="ema", max_shard_size=2000)
    options = {"subfolder": "inner", "variant": "ema", "attn_implementation": "eager"}
    loaded, report = symsum.from_pretrained(
        cls, tmp_path, dtype=torch.float64, output_loading_info=True, use_cache=False, **options
    )
    assert not any(report.values())
    assert (loaded.config._attn_implementation, loaded.config.use_cache) == ("eager", False)
    assert_same(loaded, model.double(), inputs)

    config = copy.deepcopy(model.config)
    for given in (config, tmp_path):
        loaded = symsum.from_pretrained(cls, tmp_path, config=given, dtype="float64", **options)
        assert_same(loaded, model, inputs)
    assert config.to_dict() == model.config.to_dict()


def test_a_name_on_the_hub(tmp_path):
    """The model is put in a cache, as a download would leave it."""
    model, inputs = trained(*vit())
    repository, commit = tmp_path / "models--someone--converted", "1" * 40
    model.save_pretrained(repository / "snapshots" / commit, max_shard_size=2000)
    options = {"cache_dir": tmp_path, "revision": commit, "local_files_only": True}
    assert_same(symsum.from_pretrained(type(model), "someone/converted", **options), model, inputs)


@pytest.mark.parametrize(
    "swap",
    [
        lambda model, inputs: symsum.replace_relu(model),
        lambda model, inputs: symsum.convert(model.resnet, inputs),
        lambda model, inputs: symsum.replace_relu(nn.ModuleDict({"net": model})),
        lambda model, _: symsum.restore(model, trained(*resnet())[0].state_dict()),
    ],
    ids=["replace_relu", "backbone", "wrapper", "restore"],
)
def test_every_way_of_swapping_makes_transformers_refuse(swap, tmp_path):
    model, inputs = resnet()
    swap(model, inputs)
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=CURE):
        type(model).from_pretrained(tmp_path)
    assert_same(symsum.from_pretrained(type(model), tmp_path), model, inputs)


@pytest.mark.parametrize("make", [bert, t5])
def test_a_model_built_from_the_same_config_is_not_refused(make, tmp_path):
    model, inputs = make()
    baseline = type(model)(model.config).eval()
    trained(model, inputs)
    assert model.base_model.config is model.config
    baseline.save_pretrained(tmp_path)
    assert_same(type(model).from_pretrained(tmp_path), baseline, inputs)
    with pytest.raises(ValueError, match="have no marks"):
        symsum.from_pretrained(type(model), tmp_path)


def test_converting_one_layer_makes_transformers_refuse_the_whole_model(tmp_path):
    (model, inputs), other = bert(), bert()[0]
    symsum.convert(
        model.bert.encoder.layer[1].intermediate, torch.randn(2, 5, 8), replace=GELUActivation
    )
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="converted by symsum"):
        type(model).from_pretrained(tmp_path)
    loaded = symsum.from_pretrained(type(model), tmp_path)
    assert torch.equal(loaded(**inputs).logits, model(**inputs).logits)
    assert "symsum" not in other.config.to_json_string()


def test_a_configs_own_entries_are_kept(tmp_path):
    model, inputs = bert()
    model.config.fusion_config = {"patch_embeddings": False}
    model.config.quantization_config = {"quant_method": "unknown"}
    trained(model, inputs)[0].save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=CURE):
        type(model).from_pretrained(tmp_path)
    config = symsum.from_pretrained(type(model), tmp_path).config
    assert config.fusion_config["patch_embeddings"] is False
    assert config.quantization_config == {"quant_method": "unknown"}


def test_a_conversion_that_fails_leaves_the_config():
    model, inputs = bert()
    before = model.config.to_dict()
    with pytest.raises(TypeError, match="with a dim"):
        trained(model, inputs, activation=nn.SiLU)
    assert model.config.to_dict() == before


def test_what_from_pretrained_refuses(tmp_path):
    for cls in (transformers.AutoTokenizer, transformers.BertConfig, nn.Linear, "bert"):
        with pytest.raises(TypeError, match="cls must be a model's class"):
            symsum.from_pretrained(cls, tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        symsum.from_pretrained(transformers.AutoModel, tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"none of model\.safetensors"):
        symsum.from_pretrained(transformers.AutoModel, tmp_path)

    model = trained(*bert())[0]
    moved = {key.replace("intermediate_act_fn", "act"): x for key, x in model.state_dict().items()}
    model.save_pretrained(tmp_path, state_dict=moved)
    with pytest.raises(ValueError, match=r"activation at .*intermediate\.act'"):
        symsum.from_pretrained(transformers.AutoModel, tmp_path)
