"""Where the elements of a tensor came from.

The elements of each layer's output, and of each activation's, are numbered. Every later tensor
has a shadow of the same shape that holds those numbers, or -1. A call that moves elements about is
simply made on the shadows too, so no reshape, transpose or concatenation needs a rule of its own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Flow:
    numbers: Tensor
    #: Whether they come from an activation, as opposed to a layer.
    activated: bool
    #: The calls on the way that were not linear, or did not treat all features alike.
    bent: frozenset[str] = frozenset()


@dataclass(eq=False)
class Source:
    """A tensor whose elements are numbered from `first`, in row-major order."""

    first: int
    shape: torch.Size
    #: The axis of its features, if that is known yet.
    axis: int | None

    def holds(self, numbers: Tensor) -> Tensor:
        return (numbers >= self.first) & (numbers < self.first + self.shape.numel())

    def stride(self, axis: int) -> int:
        return math.prod(self.shape[axis + 1 :])

    def coordinates(self, numbers: Tensor, axis: int) -> Tensor:
        """Each element's index along `axis` of this source, or -1 if it is from another."""
        index = (numbers - self.first) // self.stride(axis) % self.shape[axis]
        return index.where(self.holds(numbers), -1)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_RESHAPES = _names(
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze ravel contiguous clone "
    "detach data to type type_as float double half bfloat16 cpu cuda requires_grad"
)
_MOVES = _names(
    "permute transpose t T mT swapaxes swapdims movedim moveaxis getitem narrow select "
    "index_select gather chunk split split_with_sizes tensor_split unbind expand expand_as repeat "
    "repeat_interleave tile flip roll unfold pixel_shuffle pixel_unshuffle channel_shuffle"
)
_JOINS = _names("cat concat concatenate stack hstack vstack")
_REDUCTIONS = _names("mean sum max amax min amin")
_ARITHMETIC = _names("add iadd radd sub isub rsub mul imul rmul div idiv truediv itruediv neg")
#: They keep each element in its place, though torch does not tag them as pointwise.
_IN_PLACE = _names(
    "softmax log_softmax normalize cumsum masked_fill where hardtanh hardswish hardsigmoid relu6 "
    "leaky_relu prelu elu selu celu gelu silu mish softplus threshold"
)


@cache
def _is_pointwise(name: str) -> bool:
    if name == "copy":
        # Its target is usually a view, whose base this would not reach.
        return False
    packet = getattr(torch.ops.aten, name, None)
    tagged = callable(packet) and any(
        torch.Tag.pointwise in getattr(packet, overload).tags for overload in packet.overloads()
    )
    return tagged or name in _ARITHMETIC | _IN_PLACE or "dropout" in name or name.endswith("_norm")


def _is_linear(name: str, operands: Sequence[Any]) -> bool:
    if name in _ARITHMETIC:
        tensors = sum(isinstance(x, Tensor) and x.numel() > 1 for x in operands)
        return tensors <= 1 or name.endswith(("add", "sub"))
    moves = name in _RESHAPES | _MOVES | _JOINS | {"mean", "sum", "pad", "interpolate", "setitem"}
    return moves or "avg_pool" in name or "dropout" in name


def _bent(name: str, operands: Sequence[Any], flows: Sequence[Flow]) -> frozenset[str]:
    own = frozenset() if _is_linear(name, operands) else frozenset([name])
    return own.union(*(flow.bent for flow in flows if flow.activated))


def _resampled(numbers: Tensor, shape: torch.Size) -> Tensor:
    """An element from the neighbourhood of each one in a pooled or scaled tensor."""
    for axis, (old, new) in enumerate(zip(numbers.shape, shape, strict=True)):
        if old != new:
            numbers = numbers.index_select(axis, torch.arange(new, device="cpu") * old // new)
    return numbers


def _on_cpu(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(map(_on_cpu, value))
    return value.cpu() if isinstance(value, Tensor) else value


def follow(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    outputs: Sequence[Tensor],
    flow_of: Callable[[Any], Flow | None],
) -> list[Flow]:
    """The flows of the first few `outputs` of a call: none, if it cannot be followed."""
    subject: Any = args[0] if args else kwargs.get("input", kwargs.get("tensors"))
    rest = {key: each for key, each in kwargs.items() if key not in ("input", "tensors", "out")}
    operands = subject if name in _JOINS else [subject, *args[1:], *rest.values()]
    flows = [flow for flow in map(flow_of, operands) if flow is not None]
    first, shape = flow_of(subject), outputs[0].shape
    binary = name in ("max", "min") and len(args) > 1 and isinstance(args[1], Tensor)

    def shadow(x: Any) -> Tensor:
        flow = flow_of(x)
        return flow.numbers if flow else torch.full(getattr(x, "shape", ()), -1, device="cpu")

    if name in _JOINS:
        numbers = function([shadow(x) for x in operands], *args[1:], **rest)
    elif name == "setitem":
        numbers = shadow(subject).clone()
        numbers[_on_cpu(args[1])] = shadow(args[2])
    elif name in _RESHAPES and first:
        flows, numbers = [first], first.numbers.reshape(shape)
    elif name in _MOVES and first:
        flows, numbers = [first], function(first.numbers, *_on_cpu(args[1:]), **rest)
    elif name == "pad" and first:
        numbers = function(first.numbers, args[1] if args[1:] else rest["pad"], value=-1)
    elif name in _REDUCTIONS and first and not binary:
        dims = args[1] if args[1:] else rest.get("dim", rest.get("axis"))
        numbers = first.numbers.amax(() if dims is None else dims).reshape(shape)
    elif ("pool" in name or name == "interpolate") and first:
        numbers = _resampled(first.numbers, shape)
    elif flows and (binary or _is_pointwise(name)):
        # Of several operands, the first that is whole, and an activation's before a layer's.
        main = max(flows, key=lambda flow: (flow.numbers.shape == shape, flow.activated))
        return [
            replace(main, numbers=main.numbers.expand(shape), bent=_bent(name, operands, flows))
        ]
    else:
        return []

    activated, bent = any(flow.activated for flow in flows), _bent(name, operands, flows)
    pieces = [numbers] if isinstance(numbers, Tensor) else numbers
    return [Flow(piece, activated, bent) for piece in pieces]


def feature_axis(source: Source, numbers: Tensor) -> tuple[int | None, bool]:
    """The axis of `numbers` that runs along the features of `source`, and whether it is the only
    one. If they have been cut into several axes, it is the outermost."""
    if source.axis is None:
        return None, False
    if source.shape[source.axis] == 1:
        return (source.axis, True) if source.shape == numbers.shape else (None, False)
    high = source.coordinates(numbers, source.axis)
    low = high.where(high >= 0, source.shape[source.axis])
    axes = [axis for axis in range(numbers.dim()) if (high.amax(axis) > low.amin(axis)).any()]
    if not axes:
        return None, False
    # Merged inside another axis, such as time, they would take their partners from along that one.
    line = along(high, axes[0])
    if (line[line >= 0].diff() < 0).any() and len(line) > source.shape[source.axis]:
        return None, False
    return axes[0], len(axes) == 1


def along(numbers: Tensor, axis: int) -> Tensor:
    """One number for each index along `axis`, all from the same place along the other axes."""
    return numbers.movedim(axis, 0).reshape(numbers.size(axis), -1).amax(1)
