"""Every operator with threads and forks."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import torch
from table import every_row, with_gradients
from torch.testing import assert_close

from symsum._ops import LAYER

#: A batch that makes every row large enough to be threaded.
LARGE = 30011


@every_row
def test_the_same_bits_for_any_thread_count(row):
    inputs = row.inputs(torch.float32, grad=True, batch=LARGE)
    results = []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        results.append(with_gradients(row.ours, inputs))
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


@every_row
def test_calls_from_several_python_threads(row):
    batches = [row.inputs(grad=True, batch=LARGE + i) for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda inputs: with_gradients(row.ours, inputs), batches))
    assert_close(found, [with_gradients(row.theirs, inputs) for inputs in batches])


@every_row
def test_forked_dataloader_workers(row):
    inputs = row.inputs(batch=LARGE)
    expected = row.ours(*inputs)
    loader = torch.utils.data.DataLoader(
        range(2),
        num_workers=2,
        collate_fn=lambda _: row.ours(*inputs),
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_close(list(loader), [expected] * 2, rtol=0, atol=0)


def test_torchs_threads_do_the_work_and_no_others_start(python):
    script = """
import os, torch, table

def threads():
    return len(os.listdir("/proc/self/task"))

large = [(row, row.inputs(batch=30011)) for row in table.ROWS if row.name == "symsum"]
for count in (1, 7):
    torch.set_num_threads(count)
    before = threads()
    for row, inputs in large:
        row.ours(*inputs)
    print(threads() - before)
before = threads()
for row in table.ROWS:
    row.ours(*row.inputs(batch=30011))
print(threads() - before)
"""
    path = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    # OpenMP starts its team on first use: none for one thread, and six helpers for seven.
    assert python("-c", script, PYTHONPATH=path, OMP_NUM_THREADS="1").split() == ["0", "6", "0"]


def test_the_layer_has_no_openmp_of_its_own():
    """Built with clang, it would start a second runtime beside torch's."""
    binary = LAYER.read_bytes()
    assert b"torch_parallel_for" in binary
    assert not re.search(rb"GOMP_parallel|__kmpc_fork_call|libg?omp\.so", binary)
