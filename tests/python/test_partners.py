"""The penalty and the correlation of the weights that meet partner features."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import symsum


@pytest.mark.parametrize(("p", "eps"), [(1, 0.01), (2, 0.0), (3.5, 0.2)])
def test_the_penalty_and_the_correlation_against_their_definitions(p, eps):
    linear, conv, up = nn.Linear(6, 3), nn.Conv2d(4, 2, 3), nn.ConvTranspose1d(8, 3, 2)
    layers = nn.ModuleList(
        [linear, conv, up, nn.Linear(5, 2), nn.Conv1d(4, 4, 1, groups=2)]
    ).double()
    halves = [linear.weight.chunk(2, 1), conv.weight.chunk(2, 1), up.weight.chunk(2, 0)]
    expected = sum((((a - b).abs() + eps) ** p).sum() ** (1 / p) for a, b in halves)
    found, weights = (
        symsum.linearity_penalty(layers, p, eps),
        [linear.weight, conv.weight, up.weight],
    )
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found, weights), torch.autograd.grad(expected, weights))

    a, b = (torch.cat([x.flatten() for x in side]) for side in zip(*halves, strict=True))
    pearson = F.cosine_similarity(a - a.mean(), b - b.mean(), dim=0).item()
    assert symsum.partner_correlation(iter(layers)) == pytest.approx(pearson)


def test_the_penalty_has_a_gradient_at_the_start_and_refuses_nonsense():
    layer = symsum.init.symlinear_(nn.Linear(4, 3))
    for p in (1, 2):
        (grad,) = torch.autograd.grad(symsum.linearity_penalty(layer, p, 0), layer.weight)
        assert grad.eq(0).all()
    for arguments, error in [
        (([],), ValueError),
        (([nn.ReLU()],), TypeError),
        ((layer, 0), ValueError),
        ((layer, 1, -1), ValueError),
    ]:
        with pytest.raises(error, match="linearity_penalty: "):
            symsum.linearity_penalty(*arguments)
