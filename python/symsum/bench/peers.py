"""Other libraries' best efforts. A library that is not installed is named and skipped."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch

missing: set[str] = set()


def installed(*packages: str) -> bool:
    absent = {package for package in packages if importlib.util.find_spec(package) is None}
    missing.update(absent)
    return not absent


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compile`, specialised afresh, so no earlier case's shapes or threads slow it."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


def onnx_session(graph: str) -> Any:
    """Onnxruntime's session for a graph in ONNX's text format, on as many threads as torch has."""
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> {graph}')
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Otherwise its pool spins on after a run, and takes a core from the next contender.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
