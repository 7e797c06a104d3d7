"""Where the elements of a tensor came from.

The elements of each layer's output, and of each activation's, are numbered. Every later tensor
has a shadow of the same shape that holds those numbers, or -1. A call that moves elements about is
simply made on the shadows too, so no reshape, transpose or concatenation needs a rule of its own.
A sum of several activations has a shadow for each.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

#: How many arrangements of one source a sum may hold. Repeated `x + shift(x)` has no end of them.
_ARRANGEMENTS = 8


@dataclass(frozen=True)
class Flow:
    #: The shadow of each term, if the tensor is a sum; otherwise its one shadow.
    terms: tuple[Tensor, ...]
    #: Whether they come from an activation, as opposed to a layer.
    activated: bool
    #: The calls on the way that were not linear, or did not treat all features alike.
    bent: frozenset[str] = frozenset()

    @property
    def shape(self) -> torch.Size:
        return self.terms[0].shape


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


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_RESHAPES = names(
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze ravel contiguous clone "
    "detach data to type type_as float double half bfloat16 cpu cuda requires_grad"
)
_MOVES = names(
    "permute transpose t T mT swapaxes swapdims movedim moveaxis getitem narrow select "
    "index_select gather chunk split split_with_sizes tensor_split unbind expand expand_as repeat "
    "repeat_interleave tile flip roll unfold pixel_shuffle pixel_unshuffle channel_shuffle"
)
JOINS = names("cat concat concatenate stack hstack vstack")
_REDUCTIONS = names("mean sum max amax min amin")
_SUMS = names("add iadd radd sub isub rsub")
_ARITHMETIC = _SUMS | names("mul imul rmul div idiv truediv itruediv neg")
#: They keep each element in its place, though torch does not tag them as pointwise.
_IN_PLACE = names(
    "softmax log_softmax normalize cumsum masked_fill where hardtanh hardswish hardsigmoid relu6 "
    "leaky_relu prelu elu selu celu gelu silu mish softplus threshold"
)


@cache
def is_pointwise(name: str) -> bool:
    if name == "copy":
        # Its target is usually a view, whose base this would not reach.
        return False
    packet = getattr(torch.ops.aten, name, None)
    tagged = callable(packet) and any(
        torch.Tag.pointwise in getattr(packet, overload).tags for overload in packet.overloads()
    )
    return tagged or name in _ARITHMETIC | _IN_PLACE or "dropout" in name or name.endswith("_norm")


def keeps_values(name: str) -> bool:
    """Whether a call only rearranges, casts or drops the elements of its first operand."""
    return name in _RESHAPES | _MOVES or "dropout" in name


def _is_linear(name: str, operands: Sequence[Any]) -> bool:
    if name in _ARITHMETIC:
        tensors = sum(isinstance(x, Tensor) and x.numel() > 1 for x in operands)
        return tensors <= 1 or name in _SUMS
    moves = name in _RESHAPES | _MOVES | JOINS | {"mean", "sum", "pad", "interpolate", "setitem"}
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


def _distinct(flow: Flow, starts: Sequence[int]) -> Flow:
    """The flow without terms that repeat, as those of `x + dropout(x)` do."""
    if len(flow.terms) == 1:
        return flow
    by_source: dict[int, list[Tensor]] = defaultdict(list)
    bent = flow.bent
    for term in flow.terms:
        known = by_source[bisect.bisect(starts, int(term.max()))]
        if not any(torch.equal(term, each) for each in known):
            if len(known) < _ARRANGEMENTS:
                known.append(term)
            else:
                bent |= {"a sum too long to trace"}
    return Flow(tuple(term for known in by_source.values() for term in known), flow.activated, bent)


def collapse(numbers: Tensor, axes: Sequence[int], starts: Sequence[int]) -> list[Tensor]:
    """Flat shadows without `axes`: one for each source that lies along them, as after a `stack`.
    `starts` has the first number of each source."""
    rows = numbers.movedim(tuple(axes), tuple(range(len(axes))))
    rows = rows.reshape(-1, math.prod(rows.shape[len(axes) :]))
    edges = torch.tensor(starts, device="cpu")

    def source(numbers: Tensor) -> Tensor:
        return torch.bucketize(numbers.contiguous(), edges, right=True)

    high = rows.amax(0)
    if torch.equal(source(high), source(rows.where(rows >= 0, high).amin(0))):
        return [high]
    kinds, kind = source(rows).unique(dim=0, return_inverse=True)
    return [rows[kind == each].amax(0) for each in reversed(range(len(kinds)))]


def follow(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    outputs: Sequence[Tensor],
    flow_of: Callable[[Any], Flow | None],
    starts: Sequence[int],
) -> list[Flow]:
    """The flows of the first few `outputs` of a call: none, if it cannot be followed."""
    subject: Any = args[0] if args else kwargs.get("input", kwargs.get("tensors"))
    rest = {key: each for key, each in kwargs.items() if key not in ("input", "tensors", "out")}
    operands = subject if name in JOINS else [subject, *args[1:], *rest.values()]
    flows = [flow for flow in map(flow_of, operands) if flow is not None]
    first, shape = flow_of(subject), outputs[0].shape
    binary = name in ("max", "min") and len(args) > 1 and isinstance(args[1], Tensor)
    depth = range(max((len(flow.terms) for flow in flows), default=1))

    def shadow(x: Any, term: int) -> Tensor:
        flow = flow_of(x)
        if flow and term < len(flow.terms):
            return flow.terms[term]
        return torch.full(getattr(x, "shape", ()), -1, device="cpu")

    if name in JOINS:
        terms = [function([shadow(x, term) for x in operands], *args[1:], **rest) for term in depth]
    elif name == "setitem":
        terms = [shadow(subject, term).clone() for term in depth]
        for term in depth:
            terms[term][_on_cpu(args[1])] = shadow(args[2], term)
    elif name in _RESHAPES and first:
        flows, terms = [first], [term.reshape(shape) for term in first.terms]
    elif name in _MOVES and first:
        flows, terms = [first], [function(term, *_on_cpu(args[1:]), **rest) for term in first.terms]
    elif name == "pad" and first:
        widths = args[1] if args[1:] else rest["pad"]
        terms = [function(term, widths, value=-1) for term in first.terms]
    elif name in _REDUCTIONS and first and not binary:
        dims = args[1] if args[1:] else rest.get("dim", rest.get("axis"))
        axes = [dims] if isinstance(dims, int) else dims or range(len(first.shape))
        terms = [x.reshape(shape) for term in first.terms for x in collapse(term, axes, starts)]
        terms = terms if first.activated else terms[:1]
    elif ("pool" in name or name == "interpolate") and first:
        terms = [_resampled(term, shape) for term in first.terms]
    elif flows and (binary or is_pointwise(name)):
        # Of several operands, the first that is whole, and an activation's before a layer's.
        main = max(flows, key=lambda flow: (flow.shape == shape, flow.activated))
        added = [flow for flow in flows if flow.activated and flow is not main and name in _SUMS]
        terms = [term.expand(shape) for flow in [main, *added] for term in flow.terms]
        activated = main.activated or bool(added)
        return [_distinct(Flow(tuple(terms), activated, _bent(name, operands, flows)), starts)]
    else:
        return []

    activated, bent = any(flow.activated for flow in flows), _bent(name, operands, flows)
    pieces = [terms] if isinstance(terms[0], Tensor) else zip(*terms, strict=True)
    # `outputs` leaves out those that are empty.
    return [Flow(tuple(piece), activated, bent) for piece in pieces if piece[0].numel()]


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
    line = high.movedim(axes[0], 0).reshape(high.size(axes[0]), -1).amax(1)
    if (line[line >= 0].diff() < 0).any() and len(line) > source.shape[source.axis]:
        return None, False
    return axes[0], len(axes) == 1
