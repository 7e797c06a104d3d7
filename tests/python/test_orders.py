"""Inputs stored in every order of their axes."""

import itertools

import pytest
import torch

import symsum


@pytest.mark.parametrize("shape", [(5, 3, 70, 67), (70, 131, 2, 3)])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_the_order_of_storage_changes_no_result(shape, order):
    dense = torch.randint(-9, 10, shape).float()
    x = torch.empty_permuted(shape, order).copy_(dense)
    for dim in range(4):
        assert torch.equal(symsum.sum(x, dim), dense.sum(dim))
        assert symsum.sum(x, dim).stride() == x.sum(dim).stride()
        assert torch.equal(symsum.count_nonzero(x, dim), dense.count_nonzero(dim))
        torch.testing.assert_close(symsum.mean(x, dim), dense.mean(dim))
    assert torch.equal(symsum.nonzero(x), dense.nonzero())
    assert torch.equal(symsum.where(x > 0, dense, -dense), dense.abs())
    assert torch.equal(symsum.where(dense > 0, x, -dense), dense.abs())

    y = symsum.symsum(x, 1)
    assert torch.equal(y, dense.clamp(min=0) + dense.clamp(max=0).roll(shape[1] // 2, 1))


def test_sums_that_must_be_reordered_need_no_second_result(python):
    script = """
import resource, psutil, torch, symsum

torch.set_num_threads(1)
x = torch.ones(2, 8192, 8192, dtype=torch.bool)
x[0, -1, 0] = False
# Room for the result, of 512 MiB, but not for a second one.
limit = psutil.Process().memory_info().vms + (768 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
sums = symsum.sum(x.transpose(1, 2), 0)
print(sums[0, -1].item(), sums[-1, 0].item())
"""
    assert python("-c", script) == "1 2\n"
