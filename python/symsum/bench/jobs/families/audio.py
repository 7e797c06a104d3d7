"""From speech to letters, and from a spectrogram to speech."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._deploy import Deploy
from ._inputs import RATE, random_hum


def speech_recognition(deploy: Deploy) -> Callable[[], list[Tensor]]:
    from transformers import AutoModelForCTC, AutoProcessor

    name = "facebook/wav2vec2-base-960h"
    processor, model = AutoProcessor.from_pretrained(name), AutoModelForCTC.from_pretrained(name)
    # A service gets clips of every length.
    deploy(model, dynamic=True)
    clip = random_hum(3).numpy()

    @torch.inference_mode()
    def step() -> list[Tensor]:
        logits = model(**processor(clip, sampling_rate=RATE, return_tensors="pt")).logits
        return [logits, logits.argmax(2)]

    return step


def vocoder(deploy: Deploy) -> Callable[[], list[Tensor]]:
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    # The default configuration is that of the published HiFi-GAN for SpeechT5.
    model = SpeechT5HifiGan(SpeechT5HifiGanConfig()).eval()
    deploy(model, dynamic=True)
    # About a second of speech: 64 frames of 80 mel bands.
    spectrogram = torch.randn(64, 80)

    @torch.inference_mode()
    def step() -> list[Tensor]:
        return [model(spectrogram)]

    return step
