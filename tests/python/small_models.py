"""What the tests of conversion share."""

import copy
import itertools

from torch import nn
from torch.testing import assert_close

import symsum
from symsum.modules import ByShape

OURS = (symsum.SymSum, symsum.SoftSymSum, symsum.SoftShrinkHardTanh, symsum.MaxMin, ByShape)


class Net(nn.Module):
    """Named modules, and a function of them and the input."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            setattr(self, name, module)

    def forward(self, x):
        return self.function(self, x)


def mlp(*sizes):
    layers = [m for pair in itertools.pairwise(sizes) for m in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def assert_linear(model, *inputs):
    """The activations make no difference."""
    model = copy.deepcopy(model).double().eval()
    inputs = [x.double() for x in inputs]
    found = model(*inputs)
    for module in model.modules():
        if isinstance(module, OURS):
            module.forward = lambda input: input
    assert_close(found, model(*inputs))
    assert found.std() > 1e-4


def dims(record):
    return [module.dim for module in record.swapped.values()]


def weights(model):
    """Its state dict without the marks."""
    return {key: x for key, x in model.state_dict().items() if not key.endswith(".symsum_mark")}
