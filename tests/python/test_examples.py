"""The example programs, and every Python example in the docs."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import symsum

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
    # An example may leave the switch on.
    with symsum.accelerate(False):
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


def test_peak_detection_finds_what_was_planted_and_scipy_agrees():
    example = runpy.run_path(EXAMPLES / "detect_peaks.py")
    power, planted = example["make_map"](seed=3)
    with symsum.accelerate():
        found = example["detect"](power)

    power = np.nan_to_num(power.double().numpy())
    noise = np.where(power > 10 * power.mean(1, keepdims=True), 0, power)
    least = noise.mean(1, keepdims=True) + example["THRESHOLD"] * noise.std(1, keepdims=True)
    peaks = np.argwhere((power == ndimage.maximum_filter(power, 3)) & (power > least))
    assert found.tolist() == peaks.tolist() == planted.tolist()


def test_peak_detection_times_both_ways_and_draws(python, tmp_path):
    output = python(EXAMPLES / "detect_peaks.py")
    assert re.findall(r"Switch (\w+): found the 40 targets", output) == ["off", "on"]
    assert (tmp_path / "detect_peaks.png").stat().st_size > 0
