"""What a service needs of the switch: its figures, a way to leave an op out, and its workers."""

import json
import mmap
import runpy
import time
from pathlib import Path

import pytest
import torch

import symsum

MIB = 1 << 20


def test_stats_count_the_calls_that_were_taken():
    x, before = torch.rand(10**6), symsum.stats()["calls_taken"]
    x.nonzero()
    with symsum.accelerate():
        x.nonzero(), x.nonzero(), x[:3].nonzero()
    after = json.loads(json.dumps(symsum.stats()))["calls_taken"]
    assert {name: n - before[name] for name, n in after.items() if n != before[name]} == {
        "nonzero": 2
    }


def test_stats_follow_the_pool_and_start_again_in_a_forked_child(python):
    script = """
import os, torch, symsum
def show():
    stats = symsum.stats()
    sizes = [round(stats[f"bytes_{name}"] / 2**20) for name in ("in_use", "idle", "at_peak")]
    print(*sizes, stats["calls_taken"]["count_nonzero"], flush=True)
show()
symsum.accelerate()
a, b = torch.ones(2**20), torch.ones(2**21)
a.count_nonzero()
show()
del b
show()
symsum.empty_cache()
show()
if os.fork() == 0:
    show()
else:
    os.wait()
"""
    lines = ["0 0 0 0", "12 0 12 1", "4 8 12 1", "4 0 12 1", "4 0 4 0"]
    assert python("-c", script).splitlines() == lines


@pytest.mark.parametrize("call", ["", "symsum.accelerate(skip='isnan', min_elements=0)"])
def test_the_variable_skips_ops_whatever_the_program_asks(python, call):
    script = f"""
import torch, symsum
{call}
x = torch.rand(10**6)
x.nonzero(), x.argmax(), x.isinf()
stats = symsum.stats()
print(stats["bytes_at_peak"], *(stats["calls_taken"][op] for op in ("nonzero", "argmax", "isinf")))
"""
    skip = " nonzero, ArgMax memory,"
    assert python("-c", script, SYMSUM_ACCELERATE="1", SYMSUM_SKIP=skip) == "0 0 0 1\n"


def test_an_unknown_name_in_the_variable_keeps_the_switch_off(python):
    script = """
import os; os.dup2(1, 2)
import pytest, symsum
pytest.raises(ValueError, symsum.accelerate).match("SYMSUM_SKIP: 'summ' is not an op")
print(symsum.is_accelerated())
"""
    output = python("-c", script, SYMSUM_ACCELERATE="1", SYMSUM_SKIP="sum,summ")
    assert output.startswith("symsum: the switch stays off: SYMSUM_SKIP: 'summ'")
    assert output.endswith("\nFalse\n")


WORKERS = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor

def ask(task):
    with ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1])) as pool:
        return pool.submit(task).result()

def settings():
    import torch
    return "symsum" in sys.modules and torch.ops.symsum._acceleration()

def has_torch():
    return "torch" in sys.modules

def of_a_grandchild():
    return ask(settings)

if __name__ == "__main__":
    import symsum
    with symsum.accelerate(exact=True, skip="sum", min_elements=5):
        print(ask(settings), ask(has_torch), ask(of_a_grandchild))
    with symsum.accelerate(False):
        print(ask(settings))
"""


@pytest.mark.parametrize(("method", "variable"), [("spawn", "1"), ("forkserver", "")])
def test_a_worker_gets_the_settings_of_the_moment(python, tmp_path, method, variable):
    (tmp_path / "main.py").write_text(WORKERS)
    settings = (True, ["sum"], 5, True)
    output = python("main.py", method, SYMSUM_ACCELERATE=variable)
    assert output == f"{settings} False {settings}\nFalse\n"


LOADER = """
import os, torch, symsum

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 1
    def __getitem__(self, index):
        x = torch.rand(30_000, 4, 20, 2, generator=torch.Generator().manual_seed(index))
        return x.sum((0, 2))

def load(method):
    [batch] = torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context=method)
    return batch[0]

if __name__ == "__main__":
    with symsum.accelerate(False):
        plain = Data()[0]
    os.environ["SYMSUM_ACCELERATE"] = "1"
    from_variable = load("spawn")
    del os.environ["SYMSUM_ACCELERATE"]
    symsum.accelerate()
    ours = Data()[0]
    others = plain, from_variable, load("spawn"), load("forkserver")
    print(*(torch.equal(ours, x) for x in others))
"""


def test_a_data_loaders_workers_give_the_bits_of_their_parent(python, tmp_path):
    (tmp_path / "main.py").write_text(LOADER)
    assert python("main.py") == "False True True True\n"


def test_the_switch_can_first_be_turned_on_while_threads_run(python):
    script = """
import time, torch, symsum
from concurrent.futures import ThreadPoolExecutor
x, weight = torch.randint(-3, 3, (2, 8, 64, 64)).float(), torch.ones(8, 8, 5, 5)
work = lambda _: torch.nn.functional.conv2d(x * 2, weight).nonzero()
expected = work(0)
with ThreadPoolExecutor(4) as pool:
    results = pool.map(lambda i: torch.equal(work(i), expected), range(400))
    next(results)
    symsum.accelerate()
    print(all(results), symsum.stats()["calls_taken"]["nonzero"] > 0)
"""
    assert python("-c", script) == "True True\n"


def test_the_example_follows_a_servers_memory():
    example = runpy.run_path(Path(__file__).parents[2] / "python/examples/serving_memory.py")
    kept = []

    def leak(_):
        kept.append(mmap.mmap(-1, 4 * MIB, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
        time.sleep(0.02)

    rows = list(example["serve"](leak, threads=2, interval=0.2, readings=2))
    assert 0 < rows[0].requests <= rows[1].requests <= len(kept)
    assert rows[1].grown_mib >= 2 * rows[1].requests
