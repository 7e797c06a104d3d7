"""Synthetic text, pictures and sound. The process that runs a job seeds their randomness."""

import random

import torch
import torch.nn.functional as F
from torch import Tensor

#: Samples a second in all sound.
RATE = 16_000


def random_sentences(count: int, clauses: int) -> list[str]:
    """Plain English of uneven length, with up to `clauses` clauses each."""
    parts = [
        ["the council", "a young engineer", "our neighbour", "the new manager", "the museum"],
        ["repaired", "paid for", "wrote a report about", "refused to sell", "photographed"],
        ["the old bridge", "a fleet of buses", "the harbour wall", "two paintings", "the school"],
        ["last winter", "after a long debate", "on Monday", "despite the cost", "in the rain"],
    ]
    return [
        ", and ".join(
            " ".join(map(random.choice, parts)) for _ in range(random.randint(1, clauses))
        ).capitalize()
        + "."
        for _ in range(count)
    ]


def random_pictures(count: int, height: int, width: int) -> Tensor:
    """Patches of colour with a little grain, between 0 and 1."""
    patches = F.interpolate(torch.rand(count, 3, 12, 16), (height, width), mode="bilinear")
    return 0.9 * patches + 0.1 * torch.rand_like(patches)


def random_hum(seconds: float) -> Tensor:
    """A tone that wavers and pulses, with a little noise."""
    time = torch.arange(int(seconds * RATE)) / RATE
    hum = torch.sin(900 * time + 40 * torch.sin(5 * time)) * torch.sin(12 * time).relu()
    return 0.3 * hum + 0.01 * torch.randn_like(hum)
