"""The list of jobs, and the libraries that each needs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .families import evaluation, graphs, imaging, language, points, tabular, vision


@dataclass
class Job:
    file: Path
    #: The function in that file which builds the job.
    name: str
    libraries: tuple[str, ...] = ()
    #: Whether `--quick` keeps it.
    quick: bool = False

    @property
    def family(self) -> str:
        return self.file.stem


def _job(build: Callable[[], object], *libraries: str, quick: bool = False) -> Job:
    return Job(Path(build.__code__.co_filename), build.__name__, libraries, quick)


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
