"""Files that releases wrote, with torch 2.15."""

import copy
from pathlib import Path

import pytest
import torch
from small_models import mlp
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


def test_a_module_pickled_when_the_default_dim_was_1_takes_three_axes(stored):
    x = torch.randn(2, 4, 6)
    assert_close(stored["model"][3](x), symsum.softshrink_hardtanh(x, 1, scale=0.5))


@pytest.mark.skipif(torch.__version__ < "2.15", reason="torch reads no newer version's programs")
def test_exported_programs_open(stored):
    program = torch.export.load(STORED / "program.pt2")
    assert_close(program.module()(stored["x"]), stored["exported"])


def test_a_converted_model_opens_with_its_record():
    stored = torch.load(STORED / "converted.pt", weights_only=False)
    model, record, x = stored["model"], stored["record"], stored["x"]
    assert_close(model(x), stored["y"])
    assert_close(stored["by_shape"](x), symsum.symsum(x, 1))
    assert list(model.state_dict()) == list(stored["state"])
    assert record.layers == [model[4], model[6]]
    assert "SymSum(dim=-1" in str(record)
    assert symsum.partner_correlation(record.layers) == pytest.approx(stored["correlation"])

    fresh = copy.deepcopy(model)
    fresh[1], fresh[5] = torch.nn.ReLU(), torch.nn.ReLU()
    symsum.convert(fresh, x)
    fresh.load_state_dict(stored["state"])
    assert_close(fresh(x), stored["y"])


def test_a_marked_model_and_its_checkpoint_open():
    stored = torch.load(STORED / "marked.pt", weights_only=False)
    restored = symsum.restore(mlp(4, 6, 2), stored["state"])
    stored["model"].load_state_dict(stored["state"])
    for model in (stored["model"], restored):
        assert_close(model(stored["x"]), stored["y"])
        assert symsum.partner_correlation(model[2]) == pytest.approx(stored["correlation"])
