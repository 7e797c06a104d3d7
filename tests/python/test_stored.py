"""Files that the first release wrote, with torch 2.15."""

import copy
from pathlib import Path

import pytest
import torch
from table import scripted
from torch.testing import assert_close

import symsum

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def stored():
    return torch.load(STORED / "modules.pt", weights_only=False)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_pickled_modules_and_state_dicts_open(stored):
    model = stored["model"]
    model.load_state_dict(stored["state"])
    assert type(model[2]) is symsum.SoftSymSum
    assert "beta=2" in repr(model)
    for each in (model, copy.deepcopy(model), scripted(model)):
        assert_close(each(stored["x"]), stored["y"])


@pytest.mark.skipif(torch.__version__ < "2.15", reason="torch reads no newer version's programs")
def test_exported_programs_open(stored):
    program = torch.export.load(STORED / "program.pt2")
    assert_close(program.module()(stored["x"]), stored["exported"])
