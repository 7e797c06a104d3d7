"""Text and speech, on pretrained transformers."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ._inputs import RATE, random_hum, random_sentences

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def text_sampling() -> Callable[[], list[Tensor]]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model, prompts = AutoModelForCausalLM.from_pretrained(name), random_sentences(4, 1)

    def step() -> list[Tensor]:
        tokens = model.generate(
            **tokenizer(prompts, padding=True, return_tensors="pt"),
            do_sample=True,
            temperature=0.8,
            top_p=0.95,
            max_new_tokens=12,
            pad_token_id=tokenizer.eos_token_id,
        )
        return [tokens]

    return step


def text_beams() -> Callable[[], list[Tensor]]:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    name = "google-t5/t5-small"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(name)
    prompts = [f"translate English to German: {text}" for text in random_sentences(2, 1)]

    def step() -> list[Tensor]:
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        return [model.generate(**inputs, num_beams=4, max_new_tokens=32)]

    return step


def semantic_search() -> Callable[[], list[Tensor]]:
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)
    queries = random_sentences(32, 3)
    corpus = F.normalize(torch.randn(50_000, model.config.hidden_size))

    @torch.inference_mode()
    def step() -> list[Tensor]:
        inputs = tokenizer(queries, padding=True, return_tensors="pt")
        mask = inputs["attention_mask"].unsqueeze(-1)
        embeddings = (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
        return list((F.normalize(embeddings) @ corpus.T).topk(10))

    return step


def fine_tuning() -> Callable[[], list[Tensor]]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=4).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
    batch = tokenizer(random_sentences(16, 3), padding=True, return_tensors="pt")
    labels = torch.randint(4, (16,))

    def step() -> list[Tensor]:
        optimizer.zero_grad()
        output = model(**batch, labels=labels)
        output.loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return [output.loss, output.logits]

    return step


def speech_to_text() -> Callable[[], list[Tensor]]:
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    name = "openai/whisper-tiny"
    processor = WhisperProcessor.from_pretrained(name)
    model = WhisperForConditionalGeneration.from_pretrained(name)
    audio = random_hum(8).numpy()

    def step() -> list[Tensor]:
        features = processor(audio, sampling_rate=RATE, return_tensors="pt").input_features
        # The audio has no words, so the length is set to that of a spoken sentence.
        tokens = model.generate(features, language="en", min_new_tokens=16, max_new_tokens=16)
        return [features, tokens]

    return step
