"""Clusters, neighbours and point clouds, in plain torch."""

from collections.abc import Callable

import torch
from torch import Tensor


def _blobs(count: int, features: int, clusters: int) -> tuple[Tensor, Tensor]:
    """Points scattered round some centres, and the number of each one's centre."""
    labels = torch.randint(clusters, (count,))
    return torch.randn(clusters, features)[labels] + torch.randn(count, features), labels


def _means(points: Tensor, groups: Tensor, sizes: Tensor) -> Tensor:
    sums = torch.zeros(len(sizes), points.shape[1]).index_add_(0, groups, points)
    return sums / sizes.clamp(min=1).unsqueeze(1)


def k_means() -> Callable[[], list[Tensor]]:
    clusters = 100
    points, _ = _blobs(100_000, 32, clusters)

    def step() -> list[Tensor]:
        centres = points[:clusters]
        for _ in range(5):
            nearest = torch.cdist(points, centres).argmin(1)
            centres = _means(points, nearest, nearest.bincount(minlength=clusters))
        return [nearest]

    return step


def nearest_neighbours() -> Callable[[], list[Tensor]]:
    points, labels = _blobs(51_000, 64, 10)
    known, queries = points.split(50_000)

    def step() -> list[Tensor]:
        found = [torch.cdist(each, known).topk(15, largest=False) for each in queries.split(250)]
        distances, neighbours = map(torch.cat, zip(*found, strict=True))
        return [distances, labels[neighbours].mode(1).values]

    return step


def point_cloud() -> Callable[[], list[Tensor]]:
    sweep = torch.randn(120_000, 3) * torch.tensor([20.0, 20.0, 0.5])
    turn = torch.linalg.matrix_exp(torch.tensor([[0, -0.3, 0], [0.3, 0, 0], [0, 0, 0]]))
    position = torch.tensor([2.0, -1.0, 1.7])

    def step() -> list[Tensor]:
        points = sweep[sweep.norm(dim=1) < 50] @ turn.T + position
        cells = (points / 0.4).floor().long()
        _, voxels, sizes = cells.unique(dim=0, return_inverse=True, return_counts=True)
        centroids = _means(points, voxels, sizes)
        # A view from above, of each square metre's highest point.
        x, y = (centroids[:, :2] + 64).long().unbind(1)
        heights = torch.zeros(128 * 128).scatter_reduce_(0, 128 * x + y, centroids[:, 2], "amax")
        return [heights]

    return step
