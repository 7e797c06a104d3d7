"""Each operator's definition in torch's own ops."""

import torch
import torch.nn.functional as F


def roll(x, dim):
    return x.roll(x.size(dim) // 2, dim) if x.dim() else x


def symsum(x, dim=1):
    zero = x.new_zeros(())
    return torch.maximum(x, zero) + roll(torch.minimum(x, zero), dim)


def soft_symsum(x, dim=1, beta=3.0, threshold=20.0):
    return F.softplus(x, beta, threshold) - roll(F.softplus(-x, beta, threshold), dim)


def softshrink_hardtanh(x, dim=1, scale=1.0):
    return F.hardtanh(x) + scale * roll(F.softshrink(x, 1.0), dim)


def maxmin(x, dim=1, pairs="halves", descending=True):
    dim %= x.dim()
    half = x.size(dim) // 2
    shape, axis = ((2, half), dim) if pairs == "halves" else ((half, 2), dim + 1)
    grouped = x.unflatten(dim, shape)
    return grouped.sort(dim=axis, descending=descending, stable=True).values.flatten(dim, dim + 1)


sum, mean, where = torch.sum, torch.mean, torch.where
nonzero, count_nonzero = torch.nonzero, torch.count_nonzero
COMPARISONS = {
    "==": torch.eq,
    "!=": torch.ne,
    "<": torch.lt,
    "<=": torch.le,
    ">": torch.gt,
    ">=": torch.ge,
}


def find(x, op, value, *, flat=False):
    matches = COMPARISONS[op](x, value)
    return matches.flatten().nonzero()[:, 0] if flat else torch.where(matches)


def count(x, op, value):
    return COMPARISONS[op](x, value).sum()


def paired_rbf(x1, x2, gamma):
    return torch.exp(-gamma * ((x1 - x2) ** 2).sum(-1))


def paired_linear(x1, x2):
    return (x1 * x2).sum(-1)


def paired_kernel(x1, x2, gamma):
    return paired_rbf(x1, x2, gamma) if gamma > 1e-6 else paired_linear(x1, x2)
