"""Metrics, gathered batch by batch and then computed."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _evaluation(
    metrics: list[Any], predictions: Tensor, targets: Tensor, batch: int
) -> Callable[[], list[Tensor]]:
    from torchmetrics import MetricCollection

    collection = MetricCollection(metrics)

    def step() -> list[Tensor]:
        collection.reset()
        for pair in zip(predictions.split(batch), targets.split(batch), strict=True):
            collection.update(*pair)
        return list(collection.compute().values())

    return step


def auroc() -> Callable[[], list[Tensor]]:
    from torchmetrics.classification import BinaryAUROC, BinaryAveragePrecision, BinaryF1Score

    clicks = (torch.rand(1_000_000) < 0.2).long()
    chances = (torch.randn(1_000_000) + 1.5 * clicks - 1.5).sigmoid()
    metrics = [BinaryAUROC(), BinaryAveragePrecision(), BinaryF1Score()]
    return _evaluation(metrics, chances, clicks, batch=50_000)


def ssim() -> Callable[[], list[Tensor]]:
    from torchmetrics.image import PeakSignalNoiseRatio, StructuralSimilarityIndexMeasure

    originals = F.interpolate(torch.rand(8, 3, 32, 32), (256, 256), mode="bilinear")
    restored = (originals + 0.05 * torch.randn_like(originals)).clamp(0, 1)
    metrics = [StructuralSimilarityIndexMeasure(data_range=1.0), PeakSignalNoiseRatio(1.0)]
    return _evaluation(metrics, restored, originals, batch=8)
