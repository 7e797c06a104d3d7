"""Models of rows and ratings: a tabular network, and a recommender."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

USERS, ITEMS, FACTORS = 100_000, 50_000, 64


def tabular_training() -> Callable[[], list[Tensor]]:
    embeddings = nn.ModuleList(nn.Embedding(100, 8) for _ in range(8))
    network = nn.Sequential()
    for inputs, outputs in [(96, 256), (256, 128), (128, 64)]:
        network.extend(
            [nn.Linear(inputs, outputs), nn.ReLU(), nn.BatchNorm1d(outputs), nn.Dropout(0.2)]
        )
    network.append(nn.Linear(64, 1))
    optimizer = torch.optim.AdamW([*embeddings.parameters(), *network.parameters()])
    numbers, categories = torch.randn(32_768, 32), torch.randint(100, (32_768, 8))
    targets = (numbers[:, 0] * numbers[:, 1] + numbers[:, 2] > 0).float()

    def epoch() -> list[Tensor]:
        losses = []
        for rows in torch.randperm(len(targets)).split(2048):
            columns = [embed(categories[rows, i]) for i, embed in enumerate(embeddings)]
            scores = network(torch.cat([numbers[rows], *columns], dim=1)).squeeze(1)
            loss = F.binary_cross_entropy_with_logits(scores, targets[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return [torch.stack(losses).mean()]

    return epoch


def recommender_training() -> Callable[[], list[Tensor]]:
    users, items = nn.Embedding(USERS, FACTORS), nn.Embedding(ITEMS, FACTORS)
    weights = [nn.init.normal_(table.weight, std=0.1) for table in (users, items)]
    optimizer = torch.optim.Adam(weights)
    buyers, bought = torch.randint(USERS, (4, 2048)), (ITEMS * torch.rand(4, 2048) ** 3).long()

    def step() -> list[Tensor]:
        for user, item in zip(buyers, bought, strict=True):
            # Bayesian personalised ranking: what was bought should outscore a random item.
            preference = items(item) - items(torch.randint_like(item, ITEMS))
            loss = -F.logsigmoid((users(user) * preference).sum(1)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return [loss]

    return step


def ranking() -> Callable[[], list[Tensor]]:
    users, items = torch.randn(1024, FACTORS), torch.randn(ITEMS, FACTORS)
    history = torch.randint(ITEMS, (1024, 50))

    def step() -> list[Tensor]:
        best = []
        for user, seen in zip(users.split(256), history.split(256), strict=True):
            scores = user @ items.T
            scores.scatter_(1, seen, -torch.inf)
            best.append(scores.topk(20).indices)
        return [torch.cat(best)]

    return step
