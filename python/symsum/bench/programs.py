"""Unchanged calls into public libraries, with the switch on and off.

Each function makes its inputs, and returns the call to time. A program is in the first series if,
with the switch off, `torch.profiler` puts half or more of its time in masks, indexing and
reductions.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import peers
from .harness import Case, Contest, Run
from .switched import set_switch

Program = Callable[[Any], Run]
MASKS, OTHERS = "time in masks and reductions", "time elsewhere"
#: Each has its series, the module that it is handed, and its label.
PROGRAMS: list[tuple[str, str, str, Program]] = []


def _program(module: str, label: str, series: str = MASKS) -> Callable[[Program], None]:
    return lambda program: PROGRAMS.append((series, module, label, program))


def _smooth(*shape: int) -> Tensor:
    """Noise with features some 16 cells wide, like a network's scores for an image or a scan."""
    coarse = torch.randn(*shape[:2], *(side // 16 for side in shape[2:]))
    return F.interpolate(coarse, shape[2:], mode="bilinear" if len(shape) == 4 else "trilinear")


def _scores_and_labels(*shape: int) -> tuple[Tensor, Tensor]:
    scores = _smooth(*shape)
    return scores, (scores + _smooth(*shape) / 2).argmax(1)


def _boxes(count: int) -> Tensor:
    corners = 800 * torch.rand(count, 2)
    return torch.cat([corners, corners + 100 * torch.rand(count, 2)], dim=1)


def _step(model: torch.nn.Module, x: Tensor) -> Run:
    """Forward and backward, with no update, so that every call does the same work."""

    def run() -> Tensor:
        model.zero_grad()
        loss: Tensor = model(x).square().mean()
        loss.backward()
        return loss

    return run


_METRICS = "torchmetrics.functional.classification"


@_program(_METRICS, "multiclass_jaccard_index, 4 × 21 × 256²")
def _(metrics: Any) -> Run:
    scores, labels = _scores_and_labels(4, 21, 256, 256)
    labels[labels == 0] = 255
    return lambda: metrics.multiclass_jaccard_index(scores, labels, 21, ignore_index=255)


@_program(_METRICS, "multiclass_accuracy, 10,000 × 1,000")
def _(metrics: Any) -> Run:
    scores, labels = torch.randn(10_000, 1000), torch.randint(1000, (10_000,))
    return lambda: metrics.multiclass_accuracy(scores, labels, 1000, average="micro")


@_program(_METRICS, "binary_f1_score, 8 × 512²", OTHERS)
def _(metrics: Any) -> Run:
    scores, labels = _scores_and_labels(8, 2, 512, 512)
    return partial(metrics.binary_f1_score, scores.softmax(1)[:, 1].contiguous(), labels)


@_program(_METRICS, "binary_auroc, 200,000 at 20 thresholds", OTHERS)
def _(metrics: Any) -> Run:
    scores, labels = torch.rand(200_000), torch.randint(2, (200_000,))
    return lambda: metrics.binary_auroc(scores, labels, thresholds=20)


@_program("torchmetrics.functional.segmentation", "dice_score, 4 × 8 × 256²")
def _(metrics: Any) -> Run:
    scores, labels = _scores_and_labels(4, 8, 256, 256)
    return lambda: metrics.dice_score(
        scores.argmax(1), labels, 8, average="macro", input_format="index"
    )


@_program("torchmetrics.functional", "pearson_corrcoef, 1,000,000", OTHERS)
def _(metrics: Any) -> Run:
    x = torch.randn(1_000_000)
    return partial(metrics.pearson_corrcoef, x, x + torch.randn_like(x))


@_program("torchmetrics.functional.image", "spectral_angle_mapper, 4 × 16 × 256²")
def _(metrics: Any) -> Run:
    return partial(metrics.spectral_angle_mapper, *torch.rand(2, 4, 16, 256, 256))


@_program("kornia.color", "rgb_to_hsv, 4 × 3 × 512²")
def _(color: Any) -> Run:
    return partial(color.rgb_to_hsv, torch.rand(4, 3, 512, 512))


@_program("kornia.color", "rgb_to_lab, 4 × 3 × 512²", OTHERS)
def _(color: Any) -> Run:
    return partial(color.rgb_to_lab, torch.rand(4, 3, 512, 512))


@_program("kornia.morphology", "dilation, 3 × 512² by 3 × 3", OTHERS)
def _(morphology: Any) -> Run:
    return partial(morphology.dilation, torch.rand(1, 3, 512, 512), torch.ones(3, 3))


@_program("kornia.geometry", "nms2d, 4 × 512² by 7 × 7")
def _(geometry: Any) -> Run:
    return partial(geometry.nms2d, _smooth(4, 1, 512, 512), (7, 7))


@_program("kornia.geometry", "depth_to_normals, 480 × 640", OTHERS)
def _(geometry: Any) -> Run:
    camera = torch.tensor([[[500.0, 0, 320], [0, 500, 240], [0, 0, 1]]])
    return partial(geometry.depth_to_normals, 5 + _smooth(1, 1, 480, 640), camera)


@_program("kornia.filters", "gaussian_blur2d, 4 × 3 × 512²", OTHERS)
def _(filters: Any) -> Run:
    return partial(filters.gaussian_blur2d, torch.rand(4, 3, 512, 512), (5, 5), (1.5, 1.5))


@_program("monai.transforms", "NormalizeIntensity, non-zero, 4 × 96³")
def _(transforms: Any) -> Run:
    scan = _smooth(1, 4, 96, 96, 96)[0].relu()
    normalise = transforms.NormalizeIntensity(nonzero=True, channel_wise=True)
    return lambda: normalise(scan.clone())


@_program("monai.transforms", "AsDiscrete, argmax, 14 × 96³")
def _(transforms: Any) -> Run:
    return partial(transforms.AsDiscrete(argmax=True), _smooth(1, 14, 96, 96, 96)[0])


@_program("monai.transforms", "CropForeground, 160³")
def _(transforms: Any) -> Run:
    return partial(transforms.CropForeground(), F.pad(torch.rand(1, 120, 120, 120), [20] * 6))


@_program("monai.metrics", "compute_dice, 2 × 4 × 96³")
def _(metrics: Any) -> Run:
    scores, labels = _scores_and_labels(2, 4, 96, 96, 96)
    masks = [
        F.one_hot(each).movedim(-1, 1).float().contiguous() for each in (scores.argmax(1), labels)
    ]
    return partial(metrics.compute_dice, *masks)


@_program("torch_geometric.utils", "subgraph, 1,000,000 edges")
def _(utils: Any) -> Run:
    edges, features = torch.randint(100_000, (2, 1_000_000)), torch.randn(1_000_000, 4)
    return partial(utils.subgraph, torch.rand(100_000) < 0.7, edges, features)


@_program("torch_geometric.utils", "remove_self_loops, 1,000,000 edges")
def _(utils: Any) -> Run:
    edges, weights = torch.randint(100_000, (2, 1_000_000)), torch.randn(1_000_000)
    return partial(utils.remove_self_loops, edges, weights)


@_program("torch_geometric.utils", "dense_to_sparse, 2,000²")
def _(utils: Any) -> Run:
    return partial(utils.dense_to_sparse, (torch.rand(2000, 2000) < 0.01).float())


@_program("torch_geometric", "NormalizeScale, 500,000 points", OTHERS)
def _(geometric: Any) -> Run:
    cloud = geometric.data.Data(pos=torch.randn(500_000, 3))
    return lambda: geometric.transforms.NormalizeScale()(cloud).pos


@_program("torch_geometric", "Distance, 1,000,000 edges of a point cloud")
def _(geometric: Any) -> Run:
    edges = torch.randint(100_000, (2, 1_000_000))
    cloud = geometric.data.Data(pos=torch.randn(100_000, 3), edge_index=edges)
    return lambda: geometric.transforms.Distance()(cloud).edge_attr


@_program("torchvision.ops", "masks_to_boxes, 20 × 480 × 640")
def _(ops: Any) -> Run:
    return partial(ops.masks_to_boxes, _smooth(1, 20, 480, 640)[0] > 1)


@_program("torchvision.ops", "remove_small_boxes, 200,000")
def _(ops: Any) -> Run:
    return partial(ops.remove_small_boxes, _boxes(200_000), 10)


@_program("torchvision.ops", "box_iou, 20,000 × 50", OTHERS)
def _(ops: Any) -> Run:
    return partial(ops.box_iou, _boxes(20_000), _boxes(50))


@_program("torchvision.models.detection._utils", "Matcher, 20 × 120,000 anchors")
def _(utils: Any) -> Run:
    overlaps = import_module("torchvision.ops").box_iou(_boxes(20), _boxes(120_000))
    return partial(utils.Matcher(0.5, 0.4, allow_low_quality_matches=True), overlaps)


@_program("torchvision.ops", "nms, 5,000 boxes", OTHERS)
def _(ops: Any) -> Run:
    return partial(ops.nms, _boxes(5000), torch.rand(5000), 0.5)


@_program("torchvision.models", "resnet18, training step, 16 × 128²", OTHERS)
def _(models: Any) -> Run:
    return _step(models.resnet18(), torch.randn(16, 3, 128, 128))


@_program("torchvision.models", "shufflenet_v2_x0_5, training step, 16 × 128²", OTHERS)
def _(models: Any) -> Run:
    return _step(models.shufflenet_v2_x0_5(), torch.randn(16, 3, 128, 128))


@_program("torch.nn", "TransformerEncoderLayer, training step, 16 × 128 × 256", OTHERS)
def _(nn: Any) -> Run:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True)
    return _step(layer, torch.randn(16, 128, 256))


def _prepare(module: str, program: Program) -> Contest:
    run = program(import_module(module))
    return Contest(run, {"torch": run}, tolerance=1e-3, set_up=set_switch)


def cases(quick: bool, device: str) -> Iterator[Case]:
    for series, module, label, program in PROGRAMS:
        library = module.partition(".")[0]
        if peers.installed(library):
            yield Case(series, f"{library} {label}", 1, partial(_prepare, module, program), True)
