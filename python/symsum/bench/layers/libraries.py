"""Other libraries' products of float32, on as many threads as torch has."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch

from ..peers import installed, onnx_session

#: It takes NumPy's arrays: two factors, and perhaps a bias.
Product = Callable[..., Any]


def _openblas(transposed: Sequence[bool]) -> Product:
    import_module("threadpoolctl").threadpool_limits(torch.get_num_threads(), "blas")

    def product(a: Any, b: Any, bias: Any = None) -> Any:
        out = (a.mT if transposed[0] else a) @ (b.mT if transposed[1] else b)
        if bias is not None:
            out += bias
        return out

    return product


def _onnxruntime(ranks: Sequence[int], transposed: Sequence[bool]) -> Product:
    """The weights are an input, so it packs them at every call, as the others do."""
    names = ["a", "b", "bias"][: len(ranks)]
    inputs = (
        f"float[{','.join('?' * rank)}] {name}" for rank, name in zip(ranks, names, strict=True)
    )
    flags = f"transA = {transposed[0]:d}, transB = {transposed[1]:d}"
    if max(ranks) == 2:
        nodes = f"y = Gemm <{flags}> ({', '.join(names)})"
    else:
        # It fuses a transposition with the product that follows.
        nodes = "turned = Transpose <perm = [0, 2, 1]> (b) " * transposed[1]
        nodes += f"y = MatMul (a, {'turned' if transposed[1] else 'b'})"
    session = onnx_session(f"product ({', '.join(inputs)}) => (float[] y) {{ {nodes} }}")

    def product(a: Any, b: Any, bias: Any = None) -> Any:
        return session.run(None, dict(zip(names, (a, b, bias), strict=False)))

    return product


def products(ranks: Sequence[int], transposed: Sequence[bool]) -> dict[str, Product]:
    """For row-major operands of these `ranks`, of which each factor may be `transposed` first."""
    found = {}
    if installed("numpy", "threadpoolctl"):
        found["numpy"] = _openblas(transposed)
    if installed("numpy", "onnx", "onnxruntime"):
        found["onnxruntime"] = _onnxruntime(ranks, transposed)
    return found
