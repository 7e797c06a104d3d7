"""The example programs, and every Python example in the docs."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "python/examples"
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, str(page), "exec"), names)
    assert "symsum" in names


def test_the_demo_trains_where_relu_does_not(python, tmp_path):
    output = python(EXAMPLES / "deep_digits.py", "--epochs", 3)
    relu, ours = (
        float(re.search(rf"{name} +\S (0\.\d+)", output)[1]) for name in ("ReLU", "SymSum")
    )
    assert ours > 0.7 > relu
    assert (tmp_path / "deep_digits.png").stat().st_size > 0


def test_the_convolutional_example_learns(python, tmp_path):
    output = python(EXAMPLES / "deep_cnn.py", "--epochs", 2, "--seeds", 2)
    assert "Swapped 49 ReLUs; initialised 49 layers." in output
    assert float(re.search(r"SymSum +\S (0\.\d+)", output)[1]) > 0.5
    assert (tmp_path / "deep_cnn.png").stat().st_size > 0


def test_peak_detection_matches_scipy():
    example = runpy.run_path(EXAMPLES / "detect_peaks.py")
    *maps, planted = example["make_maps"](seed=3)
    found, peaks, _ = example["detect"](*maps)

    signal, guard, valid = (each.double().numpy() for each in maps)
    ring = np.pad(np.zeros((3, 3)), 3, constant_values=1)
    total, cells = (
        ndimage.convolve(each, ring, mode="constant") for each in (signal * valid, valid)
    )
    ratio = np.divide(signal * cells, total, out=np.zeros_like(signal), where=valid > 0)
    is_peak = (ratio >= 1) & (ratio == ndimage.maximum_filter(ratio, 3))
    assert found.tolist() == np.argwhere(is_peak & (signal / guard - 0.2 > 1)).tolist()
    # Float32 and float64 may settle a near tie differently.
    assert peaks == pytest.approx(is_peak.sum(), abs=2)
    assert all(peak in found.tolist() for peak in planted.tolist())


def test_peak_detection_prints_its_stages_and_draws(python, tmp_path):
    output = python(EXAMPLES / "detect_peaks.py")
    assert "find the detections" in output
    assert (tmp_path / "detect_peaks.png").stat().st_size > 0
