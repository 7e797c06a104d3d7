"""Exports a job's network to ONNX, and runs the exported file in the network's place.

Like `process.py`, which loads it, this file imports nothing of symsum.
"""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

#: The name in the file of an output that is a bare tensor. The fields of a record keep their names.
BARE = "output"
#: The first version of ONNX in which attention is one op, for which onnxruntime has a fused kernel.
OPSET = 23


def export(build: Callable[..., Callable[[], object]], file: str) -> None:
    """Takes one step of a job, and exports its network as that step first called it."""
    calls = []

    def watch(model: nn.Module, *, dynamic: bool = False) -> None:
        def note(_: nn.Module, args: tuple[Tensor], kwargs: dict[str, Tensor], out: Any) -> None:
            calls.append((model, dynamic, args, kwargs, out))
            hook.remove()

        hook = model.register_forward_hook(note, with_kwargs=True)

    build(watch)()
    ((model, dynamic, args, kwargs, output),) = calls
    # Tensors that were made in inference mode cannot be traced, but their copies can.
    inputs = tuple(each.clone() for each in (*args, *kwargs.values()))
    # A size of 1 stays fixed, since the tracer cannot tell it from an axis that is broadcast.
    any_size = tuple([None if size == 1 else Dim.AUTO for size in each.shape] for each in inputs)
    torch.onnx.export(
        _ByPosition(model, list(kwargs)).eval(),
        inputs,
        file,
        output_names=list(output) if isinstance(output, Mapping) else [BARE],
        dynamic_shapes=(any_size,) if dynamic else None,
        opset_version=OPSET,
        verbose=False,
    )


class _ByPosition(nn.Module):
    """A network with its inputs in the order of the job's call, and its outputs in a tuple."""

    def __init__(self, model: nn.Module, keywords: list[str]) -> None:
        super().__init__()
        self.model, self.keywords = model, keywords

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        unnamed = len(inputs) - len(self.keywords)
        named = dict(zip(self.keywords, inputs[unnamed:], strict=True))
        output = self.model(*inputs[:unnamed], **named)
        return tuple(output.values()) if isinstance(output, Mapping) else (output,)


def substitute(file: str, model: nn.Module, *, dynamic: bool = False) -> None:
    """Makes calls of `model` run the exported file, which already knows which sizes vary."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Torch still prepares the inputs. Its idle threads would spin, on the cores of onnxruntime's.
    torch.set_num_threads(1)
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    inputs = [each.name for each in session.get_inputs()]
    outputs = [each.name for each in session.get_outputs()]

    def forward(*args: Tensor, **kwargs: Tensor) -> Tensor | SimpleNamespace:
        arrays = [each.numpy() for each in (*args, *kwargs.values())]
        found = session.run(outputs, dict(zip(inputs, arrays, strict=True)))
        fields = dict(zip(outputs, map(torch.from_numpy, found), strict=True))
        return fields[BARE] if outputs == [BARE] else SimpleNamespace(**fields)

    model.forward = forward
