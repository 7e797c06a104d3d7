"""Pretrained text encoders as a service runs them: embedding, reranking and tagging."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ._deploy import Deploy
from ._inputs import random_sentences


def _embedding(deploy: Deploy, batches: list[list[str]]) -> Callable[[], list[Tensor]]:
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    deploy(model, dynamic=True)

    @torch.inference_mode()
    def embed(texts: list[str]) -> Tensor:
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        tokens, mask = model(**inputs).last_hidden_state, inputs["attention_mask"][..., None]
        return F.normalize((tokens * mask).sum(1) / mask.sum(1))

    return lambda: [torch.cat([embed(texts) for texts in batches])]


def embedding_single(deploy: Deploy) -> Callable[[], list[Tensor]]:
    return _embedding(deploy, [[query] for query in random_sentences(32, 2)])


def embedding_batches(deploy: Deploy) -> Callable[[], list[Tensor]]:
    return _embedding(deploy, [random_sentences(16, clauses) for clauses in (4, 7)])


def _reranking(deploy: Deploy, queries: int, candidates: int) -> Callable[[], list[Tensor]]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name)
    deploy(model, dynamic=True)
    requests = [(query, random_sentences(candidates, 7)) for query in random_sentences(queries, 1)]

    @torch.inference_mode()
    def score(query: str, passages: list[str]) -> Tensor:
        inputs = tokenizer([query] * len(passages), passages, padding=True, return_tensors="pt")
        scores: Tensor = model(**inputs).logits[:, 0]
        return scores.sort(descending=True).values

    return lambda: [torch.stack([score(*request) for request in requests])]


def reranking_single(deploy: Deploy) -> Callable[[], list[Tensor]]:
    return _reranking(deploy, queries=16, candidates=1)


def reranking_batches(deploy: Deploy) -> Callable[[], list[Tensor]]:
    return _reranking(deploy, queries=2, candidates=10)


def tagging(deploy: Deploy) -> Callable[[], list[Tensor]]:
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    name = "dslim/bert-base-NER"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForTokenClassification.from_pretrained(name)
    deploy(model, dynamic=True)
    sources = ["Maria Keller", "Reuters", "the Bank of England", "a spokesman in Lisbon"]
    sentences = [
        f"According to {source}, {sentence.lower()}"
        for source, sentence in zip(sources, random_sentences(len(sources), 3), strict=True)
    ]

    @torch.inference_mode()
    def step() -> list[Tensor]:
        logits = [model(**tokenizer(text, return_tensors="pt")).logits[0] for text in sentences]
        return list(torch.cat(logits).softmax(1).max(1))

    return step
