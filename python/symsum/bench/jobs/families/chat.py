"""A small pretrained chat model that reads some notes and starts to answer a question on them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ._deploy import Deploy
from ._inputs import random_sentences

#: The length of every answer, so that contenders do the same work whatever words they choose.
NEW_TOKENS = 6


def _chat(
    deploy: Deploy, dtype: torch.dtype, sentences: int = 14, new_tokens: int = NEW_TOKENS
) -> Callable[[], list[Tensor]]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    deploy(model, dynamic=True)
    notes = " ".join(random_sentences(sentences, 1))
    messages = [{"role": "user", "content": f"{notes}\n\nWhat happened to the old bridge?"}]

    def step() -> list[Tensor]:
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        tokens = model.generate(**prompt, min_new_tokens=new_tokens, max_new_tokens=new_tokens)
        return [tokens[:, -new_tokens:]]

    return step


def chat_float32(deploy: Deploy) -> Callable[[], list[Tensor]]:
    return _chat(deploy, torch.float32)


def chat_bfloat16(deploy: Deploy) -> Callable[[], list[Tensor]]:
    """The weights are published in this type, which transformers keeps unless told otherwise."""
    return _chat(deploy, torch.bfloat16)


def chat_int8_prompt(deploy: Deploy) -> Callable[[], list[Tensor]]:
    """It reads a shorter prompt and stops, since with no VNNI torch is very slow."""
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    def quantise_and_deploy(model: nn.Module, *, dynamic: bool = False) -> None:
        quantize_(model, Int8DynamicActivationInt8WeightConfig())
        deploy(model, dynamic=dynamic)

    return _chat(quantise_and_deploy, torch.float32, sentences=7, new_tokens=1)
