"""Two gloo ranks on loopback. They are started once, and run every check."""

import copy
import datetime
import os

import torch
import torch.distributed as dist
from table import ROWS
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

import symsum

RANKS = 2


def check_dtensor(row, mesh, placement):
    inputs = row.inputs(grad=True)

    def distribute(x):
        if placement.is_partial():
            return DTensor.from_local(x.detach() / RANKS, mesh, [placement])
        fits = not placement.is_shard() or placement.dim < x.dim()
        return distribute_tensor(x.detach(), mesh, [placement if fits else Replicate()])

    shards = [distribute(x).requires_grad_(row.differentiable) for x in inputs]
    expected = row.theirs(*inputs)
    with torch.inference_mode():
        assert_close(row.ours(*map(distribute, inputs)).full_tensor(), expected)
    found = row.ours(*shards).full_tensor()
    assert_close(found, expected)
    if row.differentiable:
        grads = torch.autograd.grad(found.sin().sum(), shards)
        assert_close(
            [g.full_tensor() for g in grads], torch.autograd.grad(expected.sin().sum(), inputs)
        )


def check_training(wrap, rank):
    activations = [
        symsum.SymSum(),
        symsum.SymSum(inplace=True),
        symsum.SoftSymSum(),
        symsum.SoftShrinkHardTanh(),
        symsum.MaxMin(inplace=True),
    ]
    alone = nn.Sequential(*(m for a in activations for m in (nn.Linear(8, 8), a))).double()
    together = wrap(copy.deepcopy(alone))
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (alone, together)]
    for _ in range(4):
        x = torch.randn(RANKS * 3, 8, dtype=torch.float64)
        alone(x).square().mean().backward()
        together(x.chunk(RANKS)[rank]).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    found = [p.full_tensor() if isinstance(p, DTensor) else p for p in together.parameters()]
    assert_close(found, list(alone.parameters()))


def worker(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, RANKS, rank)
    mesh = init_device_mesh("cpu", (RANKS,))
    check_training(nn.parallel.DistributedDataParallel, rank)
    check_training(lambda model: fully_shard(model, mesh=mesh), rank)
    for row in ROWS:
        for placement in [Replicate(), Partial(), *map(Shard, range(len(row.shapes[0])))]:
            try:
                check_dtensor(row, mesh, placement)
            except Exception as error:
                raise AssertionError(f"{row.id} with {placement}") from error
    dist.barrier()
    dist.destroy_process_group()


def test_ddp_fsdp2_and_dtensor_match_one_process(tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path / "store",), RANKS)
