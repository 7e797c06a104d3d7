"""Each row of the table in docs/shipping.md."""

import onnxruntime
import pytest
import torch
from table import needs_torchscript
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.testing import assert_close

import symsum

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.linspace(-3, 3, 256).sin().view(32, 8) * 3


@pytest.fixture
def model():
    activations = [
        symsum.SymSum(inplace=True),
        symsum.SoftSymSum(),
        symsum.SoftShrinkHardTanh(),
        symsum.MaxMin(),
    ]
    layers = [layer for each in activations for layer in (each, nn.Linear(8, 8))]
    return nn.Sequential(nn.Linear(8, 8), *layers).eval()


class Total(nn.Module):
    def forward(self, x):
        return symsum.sum(x, 1)


@pytest.fixture
def elsewhere(python, tmp_path):
    """Runs a process that has not imported symsum, and returns whether each loader works there,
    before it does and after."""

    def run(model, *loaders):
        torch.save((X, model(X).detach()), tmp_path / "case.pt")
        script = f"""
import sys, torch
x, y = torch.load("case.pt")

def works(loader):
    try:
        found = eval(loader)(x)
    except Exception:
        return False
    torch.testing.assert_close(found, y)
    return True

before = [works(loader) for loader in {loaders}]
assert "symsum" not in sys.modules
import symsum
print(list(zip(before, map(works, {loaders}))))
"""
        return eval(python("-c", script).splitlines()[-1])

    return run


NEEDS_SYMSUM, NEEDS_NOTHING = (False, True), (True, True)


@needs_torchscript
def test_torchscript_needs_symsum_until_decomposed(model, elsewhere, tmp_path):
    plain = torch.export.export(model, (X,)).run_decompositions(symsum.decompositions())
    torch.jit.script(model).save(tmp_path / "scripted.pt")
    torch.jit.trace(model, X).save(tmp_path / "traced.pt")
    torch.jit.trace(plain.module(), X).save(tmp_path / "plain.pt")
    loads = [f"torch.jit.load('{name}.pt')" for name in ("scripted", "traced", "plain")]
    assert elsewhere(model, *loads) == [NEEDS_SYMSUM, NEEDS_SYMSUM, NEEDS_NOTHING]


def test_export_needs_symsum_until_decomposed(model, elsewhere, tmp_path):
    program = torch.export.export(model, (X,))
    torch.export.save(program, tmp_path / "kept.pt2")
    torch.export.save(program.run_decompositions(symsum.decompositions()), tmp_path / "plain.pt2")
    loads = [f"torch.export.load('{name}.pt2').module()" for name in ("kept", "plain")]
    assert elsewhere(model, *loads) == [NEEDS_SYMSUM, NEEDS_NOTHING]


def test_aotinductor_needs_symsum_only_for_what_it_does_not_fuse(model, elsewhere, tmp_path):
    def build(name, program):
        torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / name))
        return f"torch._inductor.aoti_load_package('{name}')"

    fused = build("fused.pt2", torch.export.export(model, (X,)))
    assert elsewhere(model, fused) == [NEEDS_NOTHING]
    program = torch.export.export(Total(), (X,))
    kept = build("kept.pt2", program)
    plain = build("plain.pt2", program.run_decompositions(symsum.decompositions()))
    assert elsewhere(Total(), kept, plain) == [NEEDS_SYMSUM, NEEDS_NOTHING]


def test_onnx_works_through_dynamo_and_the_old_exporter_says_that_it_does_not(model, tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(RuntimeError, match="symsum::"):
        torch.onnx.export(model, (X,), path, dynamo=False)
    torch.onnx.export(model, (X,), path, dynamo=True)
    session = onnxruntime.InferenceSession(path)
    (found,) = session.run(None, {session.get_inputs()[0].name: X.numpy()})
    assert_close(torch.from_numpy(found), model(X))


def assert_near_in_int8(quantised, model):
    assert not any(type(module) is nn.Linear for module in quantised.modules())
    assert (quantised(X) - model(X)).abs().max() < 0.1 * model(X).abs().max()


def test_dynamic_int8(model):
    assert_near_in_int8(quantization.quantize_dynamic(model, {nn.Linear}, torch.qint8), model)


def test_static_int8_works_in_graph_mode_and_not_eagerly(model):
    prepared = quantize_fx.prepare_fx(model, quantization.get_default_qconfig_mapping(), (X,))
    prepared(X)
    assert_near_in_int8(quantize_fx.convert_fx(prepared), model)

    wrapped = quantization.QuantWrapper(model)
    wrapped.qconfig = quantization.get_default_qconfig()
    prepared = quantization.prepare(wrapped)
    prepared(X)
    with pytest.raises(RuntimeError, match="unsupported dtype QUInt8"):
        quantization.convert(prepared)(X)
