"""Networks that classify, detect and segment, with the work before and after them."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ._inputs import random_pictures
from ._unet import UNet


def _calibrate(backbone: nn.Module, batch: Tensor) -> None:
    """Sets the batch norms' statistics. Without them, untrained activations fade to nothing."""
    torch.optim.swa_utils.update_bn([batch], backbone)


def classification() -> Callable[[], list[Tensor]]:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pictures = random_pictures(8, 375, 500)

    @torch.inference_mode()
    def step() -> list[Tensor]:
        batch = torch.stack([transform(picture) for picture in pictures])
        return list(model(batch).softmax(1).topk(5))

    return step


def detection_detr() -> Callable[[], list[Tensor]]:
    from transformers import AutoImageProcessor, DetrForObjectDetection

    name, size = "facebook/detr-resnet-50", {"shortest_edge": 384, "longest_edge": 640}
    processor = AutoImageProcessor.from_pretrained(name, size=size)
    model = DetrForObjectDetection.from_pretrained(name)
    picture = (255 * random_pictures(1, 480, 640)[0]).byte()

    @torch.inference_mode()
    def step() -> list[Tensor]:
        output = model(**processor(images=picture, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(output, 0.5, [(480, 640)])
        return [output.logits, found["scores"], found["labels"], found["boxes"]]

    return step


def detection_ssd() -> Callable[[], list[Tensor]]:
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    model = ssdlite320_mobilenet_v3_large(weights_backbone=None).eval()
    pictures = list(random_pictures(2, 480, 640))
    _calibrate(model.backbone, model.transform(pictures)[0].tensors)

    @torch.inference_mode()
    def step() -> list[Tensor]:
        # Untrained scores nearly tie, so rounding may reorder the boxes, but not the scores.
        return [found["scores"] for found in model(pictures)]

    return step


def segmentation() -> Callable[[], list[Tensor]]:
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large
    from torchvision.transforms.functional import normalize

    model = deeplabv3_mobilenet_v3_large(weights_backbone=None).eval()
    pictures = random_pictures(2, 520, 520)
    imagenet = partial(normalize, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
    _calibrate(model.backbone, imagenet(pictures))

    @torch.inference_mode()
    def step() -> list[Tensor]:
        return list(model(imagenet(pictures))["out"].softmax(1).max(1))

    return step


def unet_training() -> Callable[[], list[Tensor]]:
    model, pictures = UNet(classes=3), random_pictures(4, 128, 128)
    optimizer, masks = torch.optim.Adam(model.parameters(), lr=1e-4), pictures.argmax(1)

    def step() -> list[Tensor]:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(pictures), masks)
        loss.backward()
        optimizer.step()
        return [loss]

    return step
