"""Layers whose weights cannot be overwritten, because they share memory with something else."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..partners import Partners, has_inputs_first


def _span(x: Tensor) -> tuple[int, int]:
    """The bytes of its storage from its first element to the end of its last."""
    first = int(x.storage_offset())
    last = first + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return first * x.element_size(), (last + 1) * x.element_size()


def find(
    model: nn.Module,
    chosen: dict[nn.Module, Partners],
    written: Callable[[nn.Module], list[nn.Parameter]],
) -> dict[nn.Module, str]:
    """Those of the `chosen` layers that are tied, each with the reason. Layers may share a tensor
    if all of them are chosen, and would fill it in the same way."""
    holders: dict[torch.UntypedStorage, list[tuple[str, nn.Module, Tensor]]] = defaultdict(list)
    for path, module in model.named_modules():
        for name, x in [*module.named_parameters(path, False), *module.named_buffers(path, False)]:
            if not is_lazy(x) and x.layout == torch.strided and x.numel():
                holders[x.untyped_storage()].append((name, module, x))

    def filling(layer: nn.Module, x: Tensor) -> object:
        if layer not in chosen or not any(x is each for each in written(layer)):
            return None
        pairs = (chosen[layer], has_inputs_first(layer)) if x.dim() > 1 else None
        return _span(x), x.shape, x.stride(), x.dtype, pairs

    tied = {}
    for layer in chosen:
        for x in written(layer):
            (start, end), own = _span(x), filling(layer, x)
            for name, module, other in holders[x.untyped_storage()]:
                other_start, other_end = _span(other)
                if start < other_end and other_start < end and filling(module, other) != own:
                    tied[layer] = f"it is tied to {name}"
    return tied
