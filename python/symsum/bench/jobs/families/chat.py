"""A small pretrained chat model that reads some notes and starts to answer a question on them."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._deploy import Deploy
from ._inputs import random_sentences

#: The length of every answer, so that contenders do the same work whatever words they choose.
NEW_TOKENS = 6


def _chat(deploy: Deploy, dtype: torch.dtype) -> Callable[[], list[Tensor]]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    deploy(model, dynamic=True)
    notes = " ".join(random_sentences(14, 1))
    messages = [{"role": "user", "content": f"{notes}\n\nWhat happened to the old bridge?"}]

    def step() -> list[Tensor]:
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        tokens = model.generate(**prompt, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS)
        return [tokens[:, -NEW_TOKENS:]]

    return step


def chat_float32(deploy: Deploy) -> Callable[[], list[Tensor]]:
    return _chat(deploy, torch.float32)


def chat_bfloat16(deploy: Deploy) -> Callable[[], list[Tensor]]:
    """The weights are published in this type, which transformers keeps unless told otherwise."""
    return _chat(deploy, torch.bfloat16)
