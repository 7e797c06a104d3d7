"""Popular image networks, given one picture at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._deploy import Deploy
from ._inputs import random_pictures
from ._yolo import Detector


def _timm_classifier(deploy: Deploy, name: str, count: int) -> Callable[[], list[Tensor]]:
    import timm
    from torchvision.transforms.functional import to_pil_image

    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    deploy(model)
    photos = [to_pil_image(picture) for picture in random_pictures(count, 375, 500)]

    @torch.inference_mode()
    def step() -> list[Tensor]:
        best = [model(transform(photo)[None]).softmax(1).topk(5) for photo in photos]
        return [torch.cat(each) for each in zip(*best, strict=True)]

    return step


def resnet(deploy: Deploy) -> Callable[[], list[Tensor]]:
    return _timm_classifier(deploy, "resnet50.a1_in1k", count=4)


def mobilenet(deploy: Deploy) -> Callable[[], list[Tensor]]:
    return _timm_classifier(deploy, "mobilenetv3_large_100.ra_in1k", count=12)


def yolo(deploy: Deploy) -> Callable[[], list[Tensor]]:
    from torchvision.ops import batched_nms

    model, pictures = Detector(), random_pictures(3, 480, 640)
    # Without the batch norms' statistics, untrained activations fade to nothing.
    torch.optim.swa_utils.update_bn([pictures[:1]], model)
    model.fold_batch_norms()
    deploy(model)

    @torch.inference_mode()
    def detect(frame: Tensor) -> list[Tensor]:
        cells = model(frame[None] / 255)[0]
        boxes, (scores, labels) = cells[:, :4], cells[:, 4:].max(1)
        # No threshold suits untrained scores, so the best 100 cells are the candidates.
        best = scores.topk(100).indices
        kept = best[batched_nms(boxes[best], scores[best], labels[best], iou_threshold=0.7)]
        return [boxes, scores[kept[:10]]]

    frames = (255 * pictures).byte()
    return lambda: [each for frame in frames for each in detect(frame)]


def vision_transformer(deploy: Deploy) -> Callable[[], list[Tensor]]:
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    name = "google/vit-base-patch16-224"
    processor = AutoImageProcessor.from_pretrained(name)
    model = AutoModelForImageClassification.from_pretrained(name)
    deploy(model)
    photo = (255 * random_pictures(1, 375, 500)[0]).byte()

    @torch.inference_mode()
    def step() -> list[Tensor]:
        logits = model(**processor(images=photo, return_tensors="pt")).logits
        return list(logits.softmax(1).topk(5))

    return step


def diffusion(deploy: Deploy) -> Callable[[], list[Tensor]]:
    from diffusers import DDIMScheduler, UNet2DModel

    name = "google/ddpm-cifar10-32"
    model, scheduler = UNet2DModel.from_pretrained(name), DDIMScheduler.from_pretrained(name)
    deploy(model)
    scheduler.set_timesteps(50)
    noise = torch.randn(1, 3, 32, 32)

    @torch.inference_mode()
    def step() -> list[Tensor]:
        picture = noise
        # All 50 rounds of denoising cost the same, so the first few stand for them.
        for time in scheduler.timesteps[:3]:
            predicted = model(picture, time).sample
            picture = scheduler.step(predicted, time, picture).prev_sample
        return [predicted, picture]

    return step
