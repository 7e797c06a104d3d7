"""Graph networks that learn to classify nodes, on the whole graph at once."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FEATURES, CLASSES = 128, 40


def _training(model: nn.Module, nodes: int) -> Callable[[], list[Tensor]]:
    from torch_geometric.utils import to_undirected

    # As among citations, a few nodes have many of the edges.
    citing, cited = torch.randint(nodes, (5 * nodes,)), (nodes * torch.rand(5 * nodes) ** 2).long()
    edges = to_undirected(torch.stack([citing, cited]))
    features, labels = torch.randn(nodes, FEATURES), torch.randint(CLASSES, (nodes,))
    known = torch.rand(nodes) < 0.5
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

    def step() -> list[Tensor]:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(features, edges)[known], labels[known])
        loss.backward()
        optimizer.step()
        return [loss]

    return step


def gcn_training() -> Callable[[], list[Tensor]]:
    from torch_geometric.nn import GCN

    return _training(GCN(FEATURES, 64, 2, CLASSES, dropout=0.5), nodes=20_000)


def gat_training() -> Callable[[], list[Tensor]]:
    from torch_geometric.nn import GAT

    return _training(GAT(FEATURES, 64, 2, CLASSES, heads=8, dropout=0.6), nodes=5_000)
