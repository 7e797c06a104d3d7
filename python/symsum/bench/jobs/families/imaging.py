"""Pipelines that transform pictures and scans, with no network."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def augmentation() -> Callable[[], list[Tensor]]:
    from torchvision.transforms import v2

    pipeline = v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
            v2.RandAugment(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            v2.RandomErasing(0.25),
        ]
    )
    pictures = torch.randint(256, (64, 3, 375, 500), dtype=torch.uint8)
    return lambda: [torch.stack([pipeline(picture) for picture in pictures])]


def edge_detection() -> Callable[[], list[Tensor]]:
    from kornia import color, filters

    frames = F.interpolate(torch.rand(4, 3, 45, 80), (720, 1280), mode="bicubic").clamp(0, 1)

    def step() -> list[Tensor]:
        blurred = filters.gaussian_blur2d(frames, (5, 5), (1.5, 1.5))
        strength = filters.sobel(color.rgb_to_grayscale(blurred))
        return [strength, strength > 0.02]

    return step


def medical_pipeline() -> Callable[[], list[Tensor]]:
    from monai import transforms
    from monai.data import MetaTensor

    tissue = F.interpolate(150 * torch.randn(1, 1, 20, 20, 10), (160, 160, 64), mode="trilinear")
    hounsfield = F.pad(tissue[0], [0, 0, 16, 16, 16, 16], value=-1000)
    scan = MetaTensor(hounsfield, affine=torch.diag(torch.tensor([1.0, 1.0, 2.5, 1.0])))
    pipeline = transforms.Compose(
        [
            transforms.Spacing(pixdim=(1.5, 1.5, 1.5), mode="bilinear"),
            transforms.ScaleIntensityRange(-175, 250, 0.0, 1.0, clip=True),
            transforms.CropForeground(),
            transforms.RandAffine(prob=1, rotate_range=[0.2] * 3, scale_range=[0.1] * 3),
            transforms.GaussianSmooth(sigma=1),
            transforms.NormalizeIntensity(nonzero=True),
        ]
    ).set_random_state(0)
    return lambda: [pipeline(scan).as_tensor()]
