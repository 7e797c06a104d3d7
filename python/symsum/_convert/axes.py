"""Finding the feature axis of each ReLU with no example, from the model's `torch.fx` graph."""

import contextlib
import inspect
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.nn.modules.batchnorm import _NormBase

from ..partners import is_layer, is_transposed_linear
from .flow import JOINS, is_pointwise, names
from .places import Place, surroundings
from .trial import preserving

#: They work on sequences, with the features last.
_SEQUENTIAL = (
    *(nn.Embedding, nn.RNNBase, nn.MultiheadAttention, nn.Transformer),
    *(nn.TransformerEncoder, nn.TransformerEncoderLayer),
    *(nn.TransformerDecoder, nn.TransformerDecoderLayer),
)
_DENSE = (nn.Linear, nn.Bilinear, nn.RNNCellBase, nn.EmbeddingBag)
_KEEPING = (JOINS - {"stack"}) | names(
    "pad interpolate chunk split contiguous clone detach to float double half bfloat16 type_as"
)
_REDUCING = names("mean sum amax amin squeeze")
_TRANSPOSING = names("permute transpose swapaxes swapdims movedim moveaxis mT einsum rearrange")
_MOVING = _TRANSPOSING | names(
    "view view_as reshape reshape_as flatten unflatten fold unfold unsqueeze stack getitem t T "
    "matmul bmm"
)


class Layout(NamedTuple):
    """What is known of a tensor."""

    #: Where its features are.
    axis: int | None = None
    rank: int | None = None
    #: Whether its axes were moved in a way that lost the features.
    is_lost: bool = False

    def fits(self, dim: int) -> bool:
        if self.axis is None or not self.rank:
            return dim == self.axis
        return dim % self.rank == self.axis % self.rank


def _transposes(module: nn.Module) -> bool:
    """Whether its `forward` names a transpose, which shows even if it cannot be traced."""
    code = getattr(inspect.unwrap(module.forward), "__code__", None)
    return code is not None and not _TRANSPOSING.isdisjoint(code.co_names)


class _Tracer(fx.Tracer):
    """Goes on past a module that it cannot trace, and runs no hooks."""

    def __init__(self) -> None:
        super().__init__()
        #: The modules whose `forward` it could not follow to the end.
        self.broken: set[nn.Module] = set()

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        path = self.path_of_module(m)
        is_plain_layer = is_layer(m) and not _transposes(m)
        if not (is_plain_layer or self.is_leaf_module(m, path)):
            # A `forward` may raise anything on meeting a symbolic tensor.
            with contextlib.suppress(Exception):
                return m.forward(*args, **kwargs)
            self.broken.add(m)
            return self.create_proxy("call_function", _untraced, (), {})
        result = self.create_proxy("call_module", path, args, kwargs)
        result.node.meta["module"] = m
        return result

    def nodes_of(self, module: nn.Module, *, training: bool) -> list[fx.Node]:
        self.graph = fx.Graph()
        with preserving(module), torch.random.fork_rng([]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for each in module.modules():
                vars(each)["training"] = training
            try:
                self.trace(module)
            except Exception:
                self.broken.add(module)
        return list(self.graph.nodes)


def _untraced() -> None:
    """Stands in a graph for a module that could not be traced."""


def _name(node: fx.Node) -> str:
    if node.op == "call_module":
        return type(node.meta["module"]).__name__.lower()
    if node.target is getattr:
        return str(node.args[1])
    is_call = node.op in ("call_function", "call_method")
    return str(getattr(node.target, "__name__", node.target)).strip("_") if is_call else ""


def _layer(module: Any, name: str = "", rank: int | None = None) -> Layout | None:
    """The layout of a layer's input and output, if it is one. `rank` is that of its input."""
    if isinstance(module, _DENSE) or is_transposed_linear(module) or name in ("linear", "bilinear"):
        return Layout(-1, rank)
    if isinstance(module, _SEQUENTIAL) or name == "embedding":
        return Layout(-1)
    if is_layer(module):
        return Layout(1, len(module.kernel_size) + 2)
    if name.startswith("conv") and name.endswith(("1d", "2d", "3d")):
        return Layout(1, int(name[-2]) + 2)
    return None


def _keeps_axes(node: fx.Node) -> bool:
    name = _name(node)
    if name == "getitem":
        index = node.args[1] if isinstance(node.args[1], tuple) else [node.args[1]]
        return all(isinstance(each, slice) or each is ... for each in index)
    if node.op == "call_module":
        return name not in _MOVING
    return name in _KEEPING or "pool" in name or (bool(name) and is_pointwise(name))


def _order(node: fx.Node, rank: int | None) -> list[int] | None:
    """The input's axes that make up a call's result, in order, if the call shows that."""
    name, options = _name(node), [*node.args[1:], *node.kwargs.values()]
    dims: Any = options[0] if options and isinstance(options[0], tuple | list) else options
    if name == "permute" and all(isinstance(dim, int) for dim in dims):
        return [dim % len(dims) for dim in dims]
    if not rank:
        return None
    order = list(range(rank))
    if name == "mT" or (name == "transpose" and all(isinstance(dim, int) for dim in dims)):
        first, second = (-1, -2) if name == "mT" else dims
        order[first % rank], order[second % rank] = second % rank, first % rank
        return order
    if name in _REDUCING and len(options) == 1 and all(isinstance(dim, int) for dim in dims):
        return [axis for axis in order if axis not in {dim % rank for dim in dims}]
    return None


def _flattens(node: fx.Node) -> bool:
    """Whether a call makes a matrix, with a row for each sample."""
    module, name, options = node.meta.get("module"), _name(node), node.args[1:]
    if isinstance(module, nn.Flatten):
        return (module.start_dim, module.end_dim) == (1, -1)
    if name == "flatten":
        return (*options, *node.kwargs.values()) in [(1,), (1, -1)]
    sizes = options[0] if options and isinstance(options[0], tuple | list) else options
    return name in ("view", "reshape") and len(sizes) == 2


def _result(node: fx.Node, layouts: dict[fx.Node, Layout]) -> Layout:
    module, name = node.meta.get("module"), _name(node)
    operands = [layouts[each] for each in node.all_input_nodes] or [Layout()]
    x = operands[0]
    if layout := _layer(module, name, x.rank):
        return layout
    if x.axis is None and (isinstance(module, _NormBase | nn.GroupNorm) or name == "batch_norm"):
        return Layout(1, x.rank)
    if _keeps_axes(node):
        return max(operands, key=lambda each: (each.axis is not None, each.is_lost))
    if name == "getitem" and isinstance(node.args[1], int):
        # One of a recurrent layer's results, or of a split's pieces, as opposed to a tensor's rows.
        source: Any = node.args[0]
        return x if _name(source) in ("chunk", "split") or x == Layout(-1) else Layout(is_lost=True)
    if (order := _order(node, x.rank)) is not None:
        axis = None if x.axis is None else x.axis % (x.rank or len(order))
        return Layout(order.index(axis) if axis in order else None, len(order), axis not in order)
    if _flattens(node):
        # Only a convolution's features are sure to be outermost, and so apart from time.
        return Layout(1, 2) if x.axis == 1 else Layout(None, 2, is_lost=True)
    if name == "getitem" and x.rank and isinstance(index := node.args[1], tuple):
        is_plain = all(isinstance(each, int | slice) or each is ... for each in index)
        rank = x.rank - sum(isinstance(each, int) for each in index) if is_plain else None
        return Layout(None, rank, is_lost=True)
    return Layout(is_lost=name in _MOVING | _REDUCING)


def _readers(node: fx.Node, rank: int | None) -> Iterator[Layout]:
    """How the next layers take a node's result."""
    pending, seen = [node], {node}
    while pending:
        for user in pending.pop().users.keys() - seen:
            seen.add(user)
            if layout := _layer(user.meta.get("module"), _name(user), rank):
                yield layout
            elif _keeps_axes(user):
                pending.append(user)


def _by_neighbours(model: nn.Module, place: Place) -> set[Layout]:
    """The layouts of the layers in the smallest module round a place that has any."""
    is_transposed = False
    for scope in surroundings(model, place):
        modules = list(scope.modules())
        is_transposed |= _transposes(scope)
        if found := {layout for each in modules if (layout := _layer(each))}:
            is_transposed |= any(_transposes(each) for each in modules if is_layer(each))
            # Among image convolutions alone, a transpose most likely lays out the result.
            if is_transposed and any((each.rank or 0) < 4 for each in found):
                return {Layout(is_lost=True)}
            has_sequences = any(isinstance(each, (*_SEQUENTIAL, nn.LayerNorm)) for each in modules)
            return found | {Layout(-1, 3)} if has_sequences and len(found) > 1 else found
    return {Layout()}


def find(model: nn.Module, places: Sequence[Place]) -> dict[nn.Module, set[Layout]]:
    """The layouts that each ReLU may be given. Where the graph is silent, or has a gap, they are
    those of the layers round it."""
    tracer, found = _Tracer(), defaultdict[nn.Module, set[Layout]](set)
    traced: set[nn.Module] = set()

    def callers(place: Place) -> list[nn.Module]:
        around = surroundings(model, place)
        return [each for each in around if not isinstance(each, nn.ModuleList | nn.ModuleDict)]

    for place in places:
        for module in reversed(callers(place)):
            if place.held in found or module in traced:
                continue
            traced.add(module)
            for training in (False, True):
                layouts: dict[fx.Node, Layout] = {}
                for node in tracer.nodes_of(module, training=training):
                    x = layouts[node] = _result(node, layouts)
                    if type(relu := node.meta.get("module")) is nn.ReLU:
                        found[relu] |= (
                            {x} if x.axis is not None else {*_readers(node, x.rank)} or {x}
                        )

    for place in places:
        own = found[place.held]
        silent = {each for each in own if each.axis is None and not each.is_lost}
        if silent or not own or tracer.broken.intersection(callers(place)[:1]):
            found[place.held] = own - silent | _by_neighbours(model, place)
    return found
