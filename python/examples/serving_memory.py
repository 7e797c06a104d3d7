"""Follows the memory of a process that embeds passages of varying length on several threads.

Run it as it is for stock torch, and with SYMSUM_ACCELERATE=1 for the switch. It needs transformers
and psutil, and downloads all-MiniLM-L6-v2.
"""

import argparse
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil
import torch

MOST_PASSAGES, FEWEST_TOKENS, MOST_TOKENS = 16, 8, 256

#: Answers one request, whose size it draws from the generator.
Handler = Callable[[random.Random], object]


class Reading(NamedTuple):
    seconds: float
    requests: int
    #: The resident memory, less what it was before the first request.
    grown_mib: float


def embedder() -> Handler:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    # The weights are mapped from their file, and must not count as growth when they are first read.
    for weight in model.parameters():
        weight.data = weight.data.clone()

    @torch.inference_mode()
    def embed(sizes: random.Random) -> object:
        shape = sizes.randint(1, MOST_PASSAGES), sizes.randint(FEWEST_TOKENS, MOST_TOKENS)
        return model(torch.randint(1000, 30_000, shape)).last_hidden_state.mean(1)

    return embed


def serve(handle: Handler, threads: int, interval: float, readings: int) -> Iterator[Reading]:
    """Keeps so many threads busy with requests, and takes a reading every `interval` seconds."""
    process, stopped, answered = psutil.Process(), threading.Event(), [0] * threads
    before = process.memory_info().rss

    def work(thread: int) -> None:
        sizes = random.Random(thread)
        while not stopped.is_set():
            handle(sizes)
            answered[thread] += 1

    with ThreadPoolExecutor(threads) as pool:
        ended = pool.map(work, range(threads))
        try:
            for number in range(1, readings + 1):
                time.sleep(interval)
                grown = (process.memory_info().rss - before) / 2**20
                yield Reading(number * interval, sum(answered), grown)
        finally:
            stopped.set()
        # This raises what any thread has raised.
        list(ended)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--threads", type=int, default=4, help="those that answer requests")
    options = parser.parse_args()
    for seconds, requests, grown in serve(embedder(), options.threads, 30, 2 * options.minutes):
        print(f"{seconds:4.0f} s {requests:6,} requests, grown by {grown:5,.0f} MiB", flush=True)
