"""Runs a model on an example, and notes each activation's axis and the layers that it feeds."""

import bisect
import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from ..partners import is_layer
from .flow import Flow, Source, collapse, feature_axis, follow
from .frozen import Frozen
from .places import Place, undoing
from .producers import Producers
from .signs import Signs, has_negatives
from .trial import Example, contents, run

#: Their results have the features last.
_FEATURES_LAST = {
    *("linear", "bilinear", "embedding", "embedding_bag", "lstm", "gru", "rnn_tanh", "rnn_relu"),
    *("multi_head_attention_forward", "scaled_dot_product_attention"),
}
_PRODUCTS = {"matmul", "mm", "bmm", "addmm"}
#: Where they expect the features, which counts if nothing earlier has said.
_NORMS = {"batch_norm": 1, "group_norm": 1, "instance_norm": 1}
#: What an activation of any library is made of.
_NONLINEAR = {
    *(
        "relu",
        "relu6",
        "leaky_relu",
        "prelu",
        "rrelu",
        "elu",
        "selu",
        "celu",
        "gelu",
        "silu",
        "mish",
    ),
    *("softplus", "sigmoid", "tanh", "erf", "hardtanh", "hardswish", "hardsigmoid", "threshold"),
}


@dataclass(eq=False)
class Call(Source):
    """An activation's output."""

    place: Place
    #: The axis to take if nothing settles it.
    guess: int | None
    #: The name by which it was given its input, if not by position.
    keyword: str | None
    #: The axes along which the layers that it feeds read it.
    read: set[int] = field(default_factory=set)

    @property
    def is_disputed(self) -> bool:
        """Whether the layers after it take another axis for the features than the one before."""
        return self.axis is not None and bool(self.read) and self.axis not in self.read


@dataclass
class Feed:
    """A call of a layer on what an activation made."""

    layer: nn.Module
    #: An element of each of the layer's input features, for each term of a sum.
    terms: list[Tensor]
    bent: frozenset[str]


def _name(function: Any) -> str:
    """`add` for `add_` and `__add__`, and a property's name for its getter."""
    name = getattr(function, "__name__", "")
    return str(getattr(function.__self__, "__name__", "") if name == "__get__" else name).strip("_")


def _tensors(value: Any) -> list[Tensor]:
    """Those that can have a shadow."""
    leaves = (leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor) and not is_lazy(leaf))
    return [x for x in leaves if x.layout == torch.strided and not x.is_nested and x.numel()]


def _whole(x: Tensor) -> Tensor:
    return x if x._base is None else x._base


class Trace(TorchFunctionMode):
    """Being a function mode, it also keeps torch's transformers off their fused paths."""

    def __init__(
        self, model: nn.Module, places: Sequence[Place], bare: set[str], *, gradients: bool
    ) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.feeds: list[Feed] = []
        #: Modules that call one of the `bare` functions, each with its name.
        self.bare_calls: dict[tuple[nn.Module, str], None] = {}
        #: Modules in which an activation's output enters a call that cannot be followed.
        self.dead_ends: dict[tuple[nn.Module, str], None] = {}
        #: Modules whose own `forward` applies a nonlinearity.
        self.nonlinear: set[nn.Module] = set()
        self.signs, self.frozen, self.producers = Signs(), Frozen(gradients), Producers()
        self._model, self._places, self._bare, self._gradients = model, places, bare, gradients
        self._sources: list[Source] = []
        #: The first number of each.
        self._starts: list[int] = []
        self._flows = WeakTensorKeyDictionary()
        self._running = [model]
        self._paused = False

    def watch(self, example: Example, *, evaluate: bool) -> None:
        with undoing(self._model, always=True), contextlib.ExitStack() as hooks:
            for module in self._model.modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_pre_hook(self._enter))
                    hooks.enter_context(module.register_forward_hook(self._exit, always_call=True))
            # Each place gets a probe of its own, even where several hold one module.
            for place in self._places:
                held = place.held
                probe = copy.copy(held) if isinstance(held, nn.Module) else nn.Module()
                probe.forward = partial(self._activate, place, getattr(held, "forward", held))
                place.put(probe)
            with torch.set_grad_enabled(self._gradients), self:
                result = run(self._model, example, evaluate=evaluate)
        outputs = [x for x in contents(result) if isinstance(x, Tensor)]
        self.signs.returned(outputs)
        self.producers.read(outputs)

    def source_of(self, number: int) -> Source:
        return self._sources[bisect.bisect(self._starts, number) - 1]

    def _enter(self, module: nn.Module, _: object) -> None:
        self._running.append(module)

    def _exit(self, *_: object) -> None:
        self._running.pop()

    @contextlib.contextmanager
    def _pause(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    def _flow(self, x: Any) -> Flow | None:
        flow: Flow | None = self._flows.get(x) if isinstance(x, Tensor) else None
        return flow

    def _number(self, x: Tensor, make: Callable[[int, torch.Size], Source]) -> Source:
        first = self._sources[-1].first + self._sources[-1].shape.numel() if self._sources else 0
        source = make(first, x.shape)
        self._sources.append(source)
        self._starts.append(first)
        numbers = torch.arange(first, first + x.numel(), device="cpu").view(x.shape)
        self._flows[x] = Flow((numbers,), activated=isinstance(source, Call))
        return source

    def _axis(self, x: Tensor) -> tuple[int | None, bool]:
        """Its feature axis by what made it, and whether that is sure."""
        flow = self._flow(x)
        for term in flow.terms if flow else ():
            if (last := int(term.max())) >= 0:
                axis, sure = feature_axis(self.source_of(last), term)
                if axis is not None:
                    return axis, sure
        return None, False

    def _activate(
        self, place: Place, forward: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        with self._pause():
            inputs = _tensors((args, kwargs))[:1]
            had_negatives = any(map(has_negatives, inputs))
            output = forward(*args, **kwargs)
            for x, y in zip(inputs, _tensors(output), strict=False):
                self.signs.activated(place, y, had_negatives)
                self.frozen.activated(place, x, y)
                self.producers.activated(place, x, y, self._running)
                axis, sure = self._axis(x)
                keyword = None if args else next(iter(kwargs))
                make = partial(
                    Call, axis=axis if sure else None, place=place, guess=axis, keyword=keyword
                )
                call = self._number(y, make)
                assert isinstance(call, Call)
                self.calls.append(call)
                if y is x and x._base is not None and x._base.numel() > x.numel():
                    self.dead_ends[place.owner, "a tensor that it changes only in part"] = None
        return output

    def __torch_function__(
        self, function: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = _name(function), kwargs or {}
        if self._paused:
            return function(*args, **kwargs)
        inputs = _tensors((args, kwargs))
        self.signs.check(name, args, kwargs, inputs)
        result = function(*args, **kwargs)
        if outputs := _tensors(args[0] if name == "setitem" else result):
            weights = self._weights(name, inputs)
            self.signs.follow(name, args, kwargs, inputs, outputs, is_layer=bool(weights))
            self.frozen.follow(inputs, outputs, weights)
            layer = self._running[-1] if weights and is_layer(self._running[-1]) else None
            self.producers.follow(name, inputs, outputs, layer)
            self._observe(name, function, args, kwargs, inputs, outputs)
        return result

    def _weights(self, name: str, inputs: list[Tensor]) -> list[Tensor]:
        """The weight matrices and kernels that a call applies."""
        is_plain = name == "linear" or name.startswith("conv")
        if not (
            is_plain or name in _FEATURES_LAST | _PRODUCTS or name.endswith(("cell", "einsum"))
        ):
            return []
        found = [x for x in map(_whole, inputs) if isinstance(x, nn.Parameter) and x.dim() > 1]
        if is_plain and not found:
            # The weight is computed, as by a parametrisation.
            module = self._running[-1]
            found = [x for x in module.parameters(is_layer(module)) if x.dim() > 1]
        return [*found]

    def _observe(
        self,
        name: str,
        function: Any,
        args: Sequence[Any],
        kwargs: Any,
        inputs: list[Tensor],
        outputs: list[Tensor],
    ) -> None:
        y = outputs[0]
        flows = [flow for flow in map(self._flow, inputs) if flow is not None]
        module, activated = self._running[-1], any(flow.activated for flow in flows)
        if name in self._bare:
            self.bare_calls[module, name] = None
        if name in _NONLINEAR:
            self.nonlinear.add(module)

        axis = self._made_axis(name, inputs, y)
        if axis is not None:
            self._number(y, partial(Source, axis=axis % y.dim()))
            if activated and is_layer(module):
                return self._feed(module, flows[0], axis)
        elif flows:
            try:
                followed = follow(name, function, args, kwargs, outputs, self._flow, self._starts)
            except (RuntimeError, TypeError, ValueError, IndexError, KeyError):
                # A rare spelling of a known call, such as a view as another dtype.
                followed = []
            for x in outputs:
                self._flows.pop(x, None)
            self._flows.update(
                (x, flow)
                for x, flow in zip(outputs, followed, strict=False)
                if x.shape == flow.shape
            )
            if followed or name.endswith("_like") or name.startswith("new_"):
                return None
        if activated:
            self.dead_ends[module, name] = None
        return None

    def _made_axis(self, name: str, inputs: list[Tensor], y: Tensor) -> int | None:
        """The axis, from the end, of the features that a call makes, if it is one that does."""
        if y.dim() == 0 or not inputs:
            return None
        if name.startswith("conv") and name.endswith(("1d", "2d", "3d")):
            return -1 - int(name[-2])
        if name in _PRODUCTS:
            # The columns are those of the right operand: a weight's, or a layer's features.
            right = inputs[-1]
            weight = isinstance(_whole(right), nn.Parameter)
            return -1 if weight or self._axis(right) == (right.dim() - 1, True) else None
        if name in _NORMS and self._flow(inputs[0]) is None:
            return _NORMS[name] - y.dim()
        return -1 if name in _FEATURES_LAST else None

    def _feed(self, layer: nn.Module, flow: Flow, axis: int) -> None:
        others = [each for each in range(-len(flow.shape), 0) if each != axis]
        terms = [line for term in flow.terms for line in collapse(term, others, self._starts)]
        self.feeds.append(Feed(layer, terms, flow.bent))
        for numbers in terms:
            self._read(numbers)

    def _read(self, numbers: Tensor) -> None:
        """Notes the axes of the activations along which a layer's input features lie."""
        for call in {self.source_of(number) for number in numbers.tolist() if number >= 0}:
            if isinstance(call, Call):
                own, axes = numbers[call.holds(numbers)], range(len(call.shape))
                varying = [a for a in axes if len(call.coordinates(own, a).unique()) > 1]
                call.read.update(varying)
                # An activation whose input did not show its axis takes the one that is read.
                if call.axis is None and varying:
                    call.axis = varying[0]
