"""Ways to move memory and do nothing else."""

from functools import partial

import torch
from torch import Tensor

import symsum

from .harness import Run


def _words(x: Tensor) -> Tensor:
    """The memory of a dense tensor as float32, less any odd bytes at its end."""
    raw = x.detach().as_strided((x.numel(),), (1,)).view(torch.uint8)
    return raw[: raw.numel() // 4 * 4].view(torch.float32)


def read_and_write(inputs: list[Tensor], output_bytes: int) -> list[Run]:
    """Reads each input once, by torch's fastest means or by symsum's, and fills warm memory."""
    words = [_words(x) for x in inputs]
    output = torch.empty(output_bytes // 4)
    # Filling a tiny output would only time another call.
    fill = output.zero_ if output_bytes > 8192 else tuple

    def run(read: Run) -> object:
        return read(), fill()

    reads: list[Run] = [lambda: [x.sum() for x in words], lambda: [symsum.sum(x) for x in words]]
    if len(words) == 2 and words[0].shape == words[1].shape:
        reads.append(partial(torch.dot, *words))
    return [partial(run, read) for read in reads]
