"""The two lists of jobs, and the libraries that each job needs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .families import (
    audio,
    chat,
    encoders,
    evaluation,
    graphs,
    images,
    imaging,
    language,
    points,
    tabular,
    training,
    vision,
)


@dataclass
class Job:
    file: Path
    #: The function in that file which builds the job.
    name: str
    libraries: tuple[str, ...] = ()
    #: Whether `--quick` keeps it.
    quick: bool = False
    #: Whether its network can be exported to ONNX, for onnxruntime to run.
    exports: bool = False
    #: Whether it serves a float32 network that is mostly `Linear` layers, which int8 can replace.
    quantises: bool = False
    #: Whether it counts towards the geometric means.
    in_means: bool = True

    @property
    def family(self) -> str:
        return self.file.stem


def _job(build: Callable[..., object], *libraries: str, **flags: bool) -> Job:
    return Job(Path(build.__code__.co_filename), build.__name__, libraries, **flags)


JOBS = [
    _job(language.text_sampling, "transformers"),
    _job(language.text_beams, "transformers"),
    _job(language.semantic_search, "transformers"),
    _job(language.fine_tuning, "transformers"),
    _job(language.speech_to_text, "transformers"),
    _job(vision.classification, "timm"),
    _job(vision.detection_detr, "transformers", "timm"),
    _job(vision.detection_ssd, "torchvision"),
    _job(vision.segmentation, "torchvision", quick=True),
    _job(vision.unet_training, quick=True),
    _job(imaging.augmentation, "torchvision"),
    _job(imaging.edge_detection, "kornia"),
    _job(imaging.medical_pipeline, "monai"),
    _job(graphs.gcn_training, "torch_geometric", quick=True),
    _job(graphs.gat_training, "torch_geometric"),
    _job(tabular.tabular_training),
    _job(tabular.recommender_training),
    _job(tabular.ranking, quick=True),
    _job(evaluation.auroc, "torchmetrics", quick=True),
    _job(evaluation.ssim, "torchmetrics"),
    _job(points.k_means),
    _job(points.nearest_neighbours),
    _job(points.point_cloud),
]

MODELS = [
    _job(encoders.embedding_single, "transformers", exports=True, quantises=True),
    _job(encoders.embedding_batches, "transformers", exports=True, quantises=True),
    _job(encoders.reranking_single, "transformers", exports=True, quantises=True),
    _job(encoders.reranking_batches, "transformers", exports=True, quantises=True),
    _job(encoders.tagging, "transformers", exports=True, quantises=True),
    # `generate` passes the network a cache that is a Python object, which an ONNX file cannot take.
    _job(chat.chat_float32, "transformers", quantises=True),
    _job(chat.chat_bfloat16, "transformers"),
    # With no VNNI its gain is so large that it would hide the others'.
    _job(chat.chat_int8_prompt, "transformers", "torchao", in_means=False),
    _job(images.resnet, "timm", exports=True),
    _job(images.mobilenet, "timm", exports=True),
    _job(images.yolo, "torchvision", quick=True, exports=True),
    _job(images.vision_transformer, "transformers", "torchvision", exports=True, quantises=True),
    _job(images.diffusion, "diffusers", exports=True),
    _job(audio.speech_recognition, "transformers", exports=True, quantises=True),
    _job(audio.vocoder, "transformers", quick=True, exports=True),
    _job(training.cnn_training, quick=True),
    _job(training.gpt_training, quick=True),
    _job(training.lora_training, "transformers", "peft"),
    _job(training.mlp_training, quick=True),
]
