"""Networks that are small enough for people to train them on a CPU."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ._deploy import Deploy
from ._inputs import random_pictures, random_sentences


def _train(optimizer: torch.optim.Optimizer, losses: Iterable[Tensor]) -> list[Tensor]:
    """Updates the weights after each loss. Give several lazily, so each sees the last update."""
    history = []
    for loss in losses:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        history.append(loss.item())
    return [torch.tensor(history)]


def cnn_training(deploy: Deploy) -> Callable[[], list[Tensor]]:
    """Six convolutions in the manner of VGG, on pictures of CIFAR-10's size."""
    model = nn.Sequential()
    for inputs, outputs in [(3, 32), (32, 64), (64, 128)]:
        for width in (inputs, outputs):
            convolution = nn.Conv2d(width, outputs, 3, padding=1)
            model.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU()])
        model.append(nn.MaxPool2d(2))
    model.extend([nn.Flatten(), nn.Linear(128 * 4 * 4, 256), nn.ReLU(), nn.Linear(256, 10)])
    deploy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, weight_decay=5e-4)
    batches = [(random_pictures(64, 32, 32), torch.randint(10, (64,))) for _ in range(2)]
    return lambda: _train(optimizer, (F.cross_entropy(model(x), y) for x, y in batches))


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.before(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.after(attended.transpose(1, 2).flatten(2))
        result: Tensor = x + self.mlp(x)
        return result


class _GPT(nn.Module):
    def __init__(self, vocabulary: int, context: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(_Block(width, heads) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.places(torch.arange(tokens.shape[1]))
        logits: Tensor = self.head(self.blocks(x))
        return logits


def gpt_training(deploy: Deploy) -> Callable[[], list[Tensor]]:
    """A GPT that predicts the next character, at the size that tutorials train on a laptop."""
    context = 128
    model = _GPT(vocabulary=128, context=context, width=128, heads=4, layers=4)
    deploy(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    text = torch.tensor(list(" ".join(random_sentences(200, 3)).encode("ascii")))
    windows = text.unfold(0, context + 1, 1)
    batches = windows[torch.randint(len(windows), (2, 12))]

    def loss(batch: Tensor) -> Tensor:
        return F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())

    return lambda: _train(optimizer, map(loss, batches))


def lora_training(deploy: Deploy) -> Callable[[], list[Tensor]]:
    """Rank-8 adapters on the queries and values of a pretrained DistilBERT."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "distilbert/distilbert-base-uncased"
    adapters = LoraConfig(
        task_type="SEQ_CLS", r=8, lora_alpha=16, lora_dropout=0.1, target_modules=["q_lin", "v_lin"]
    )
    model = get_peft_model(AutoModelForSequenceClassification.from_pretrained(name), adapters)
    # In a real run, each batch is padded to its own longest sentence.
    deploy(model.train(), dynamic=True)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 2e-4)
    tokenizer = AutoTokenizer.from_pretrained(name)
    batch = tokenizer(random_sentences(8, 3), padding=True, return_tensors="pt")
    labels = torch.randint(2, (8,))
    return lambda: _train(optimizer, [model(**batch, labels=labels).loss])


def mlp_training(deploy: Deploy) -> Callable[[], list[Tensor]]:
    """Many updates of a network of the size that reinforcement learning uses for its values."""
    model = nn.Sequential(
        nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)
    )
    deploy(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
    states = torch.randn(256, 64, 16)
    batches = list(zip(states, states.sin().mean(2, keepdim=True), strict=True))
    return lambda: _train(optimizer, (F.mse_loss(model(x), y) for x, y in batches))
