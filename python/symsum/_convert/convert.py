"""Switching an existing model to one of the activations."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .. import partners
from ..init import symlinear_
from ..modules import ByShape, SymSum
from . import centring, checkpoints, layers, places
from .places import Factory, Place, check_factory
from .record import Conversion
from .trace import Call, Trace
from .trial import Example, example_of, misfit, run

#: The names of the functions that do what a module does, where they are not its own in lower case.
_FUNCTION_NAMES: dict[type, str] = {nn.LeakyReLU: "leaky_relu"}


def _one_dim(calls: Sequence[Call]) -> int | None:
    """A dim that names the axis of every call. Last axes count from the end, so that they survive
    another batch axis; so do first ones, which are those of an example without a batch."""
    forward = {call.axis for call in calls if call.axis is not None}
    backward = {call.axis - len(call.shape) for call in calls if call.axis is not None}
    order = [backward, forward] if backward == {-1} or 0 in forward else [forward, backward]
    return next((dims.pop() for dims in order if len(dims) == 1), None)


def _replacement(
    activation: Factory, place: Place, calls: Sequence[Call], fallback: int | None
) -> nn.Module | str:
    """What to put in a place that had these calls, or why nothing can go there."""

    def make(dim: int | None) -> nn.Module:
        module = place.make(activation)
        if not hasattr(module, "dim"):
            raise TypeError(f"convert: activation must make a module with a dim, not {module}")
        module.dim = dim  # type: ignore[assignment]
        return module

    for keyword in {call.keyword for call in calls if call.keyword}:
        if misfit(make(0), Example((), {keyword: None})):
            return f"it is called with {keyword}=, which the new activation does not take"
    if fallback is None and any(call.is_disputed for call in calls):
        return "the layers before and after it have their features on different axes; pass dim="
    for call in calls:
        if call.axis is None or call.is_disputed:
            rank, guess = len(call.shape), None if call.is_disputed else call.guess
            fits = fallback is not None and -rank <= fallback < rank
            call.axis = fallback % rank if fits and fallback is not None else guess
    if not calls:
        return "the example never calls it; pass dim=" if fallback is None else make(fallback)
    if any(call.axis is None for call in calls):
        return "no layer before or after it shows which axis holds the features; pass dim="
    if all(call.axis is not None and call.shape[call.axis] == 1 for call in calls):
        return "it has one feature, which has no partner"
    if (dim := _one_dim(calls)) is not None:
        return make(dim)

    cases = {(len(c.shape), c.axis, c.shape[c.axis]): c for c in calls if c.axis is not None}
    several = ByShape(
        [make(_one_dim([call])) for call in cases.values()], [c.shape for c in cases.values()]
    )
    if any(len(several.fitting(list(call.shape))) > 1 for call in calls):
        return "its calls have different axes but like shapes; give each a module of its own"
    return several.train(several.activations[0].training)


def _survey(
    model: nn.Module, example: Example, types: tuple[type[nn.Module], ...]
) -> tuple[list[Place], Trace]:
    functions = [function for kind in types for function in places.FUNCTIONS.get(kind, [])]

    def wanted(held: Any) -> bool:
        plain = (isinstance(held, kind) and type(held).forward is kind.forward for kind in types)
        return any(plain) or any(held is function for function in functions)

    found = places.find(model, wanted)
    bare = {_FUNCTION_NAMES.get(t, t.__name__.lower()) for t in types}
    try:
        # Gradients are on, so that a part of the model that turns them off shows.
        trace = Trace(model, found, bare, gradients=True)
        trace.watch(example, evaluate=True)
    except RuntimeError:
        if torch.is_grad_enabled():
            raise
        # The model may need the caller's `no_grad`, as for `.numpy()`.
        trace = Trace(model, found, bare, gradients=False)
        trace.watch(example, evaluate=True)
    # An auxiliary head runs only in training, which this example may be too small for.
    with contextlib.suppress(Exception):
        trace.watch(example, evaluate=False)
    return found, trace


def _left_over(
    model: nn.Module, trace: Trace, types: tuple[type[nn.Module], ...], found: Sequence[Place]
) -> Iterable[tuple[nn.Module, str]]:
    """The activations that no place holds."""
    held = {place.owner._modules.get(place.attribute) for place in found}
    for module in model.modules():
        if isinstance(module, types) and module not in held:
            yield module, "it is the whole model" if module is model else "it has its own forward"
        elif isinstance(module, torch.jit.ScriptModule) and module.original_name in [
            t.__name__ for t in types
        ]:
            yield module, "it is compiled by TorchScript; convert first"
        elif nn.ReLU in types and getattr(module, "nonlinearity", None) == "relu":
            yield module, "its ReLU is built in"
    for module, function in trace.bare_calls:
        if not isinstance(module, types):
            is_bare = module is not model and not [*module.children(), *module.parameters()]
            cure = f"name {type(module).__name__} in replace=" if is_bare else "make that a module"
            yield module, f"its forward calls F.{function}; {cure}"


def convert(
    model: nn.Module,
    example_inputs: Tensor | tuple[Any, ...] | Mapping[str, Any] = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    activation: Factory = SymSum,
    replace: type[nn.Module] | Iterable[type[nn.Module]] = (nn.ReLU,),
    initialise: bool = True,
    gain: float | None = None,
    mode: Literal["fan_in", "fan_out"] = "fan_in",
    dim: int | None = None,
) -> Conversion:
    """Switches `model` to `activation`, in place, and returns a record that prints as a table.

    Every module of the types in `replace` is swapped, as is the matching function in torch's
    transformer layers. A run on the example shows each one's feature axis; `dim` serves where it
    does not. `example_inputs` is a tensor, a tuple of arguments or a mapping of keyword arguments,
    and `example_kwargs` adds keyword arguments to it.

    With `initialise`, each Linear, Conv or ConvTranspose that the activations feed gets
    `init.symlinear_(layer, gain=gain, mode=mode)` and a zero bias. Its weights are drawn afresh,
    so the model must be trained again. Any other layer whose result goes to an activation with a
    large mean, as in a pretrained transformer, has that mean taken out of its bias.

    The model's checkpoints are then marked, so that an unconverted one refuses them: see `restore`.
    On any error, such as there being nothing to swap, the model is as it was.
    """
    check_factory("convert", activation)
    if not isinstance(model, nn.Module):
        raise TypeError(f"convert: model must be an nn.Module, got {type(model).__name__}")
    types = tuple(replace) if isinstance(replace, Iterable) else (replace,)
    if not all(isinstance(kind, type) and issubclass(kind, nn.Module) for kind in types):
        raise TypeError(f"convert: replace must hold classes of modules, got {replace!r}")
    # It refuses a bad gain, mode or dim.
    symlinear_(torch.empty(0, 0), gain=gain, mode=mode)
    dim = SymSum(dim).dim
    example = example_of(model, example_inputs, example_kwargs)

    found, trace = _survey(model, example, types)
    names = {module: name for name, module in model.named_modules()}
    record = Conversion()
    calls: dict[Place, list[Call]] = defaultdict(list)
    for call in trace.calls:
        calls[call.place].append(call)
    replacements: dict[Place, nn.Module] = {}
    shared: dict[tuple[Any, str], nn.Module] = {}
    for place in found:
        why = trace.frozen.reason(model, place) or trace.signs.needed.get(place)
        made = why or _replacement(activation, place, calls[place], dim)
        if isinstance(made, str):
            record.skipped.append((place.name, made))
            continue
        if isinstance(made, ByShape):
            record.remarks[place.name] = "chosen by the input's shape"
        elif isinstance(place.held, nn.Module):
            made = shared.setdefault((place.held, repr(made.dim)), made)
        record.swapped[place.name] = replacements[place] = made
    record.skipped += [(names.get(m, ""), why) for m, why in _left_over(model, trace, types, found)]
    if not replacements:
        raise ValueError(_nothing_to_swap(_activation_types(model, trace), types, record))

    def applied(call: Call) -> nn.Module | None:
        module = replacements.get(call.place)
        return module.activations[0] if isinstance(module, ByShape) else module

    chosen, remarks, refused = layers.choose(model, trace, applied)
    if initialise:
        absent = filter(layers.is_absent, chosen)
        refused |= dict.fromkeys(absent, "its weights are offloaded, or on the meta device")
        record.initialised = {names[layer]: layer for layer in chosen if layer not in refused}
        record.remarks |= {names[x]: remark for x, remark in remarks.items() if x not in refused}
        record.skipped += [
            (names[layer], f"not initialised: {why}") for layer, why in refused.items()
        ]
        record.skipped += [
            (
                names.get(module, ""),
                f"an activation feeds {function}, past which nothing is initialised",
            )
            for module, function in trace.dead_ends
        ]

    with places.undoing(model, always=False), _undoing_weights(record.layers):
        places.fill(model, replacements)
        # Such as MaxMin on an odd number of features.
        run(model, example, evaluate=True)
        for layer, pairs in chosen.items():
            partners.remember(layer, pairs)
        if initialise:
            _initialise(record.layers, gain, mode)
            offsets, left = centring.offsets(model, example, trace.producers, replacements, chosen)
            centring.apply(offsets)
            record.centred = {names[layer]: offset for layer, offset in offsets.items()}
            record.skipped += [(names[x], f"not centred: {why}") for x, why in left.items()]
    ranks = {place: {len(call.shape) for call in own} for place, own in calls.items()}
    checkpoints.mark(model, replacements, ranks)
    record.redrawn = _size({each for layer in record.layers for each in layers.written(layer)})
    record.parameters = _size(model.parameters())
    return record


def _size(parameters: Iterable[Tensor]) -> int:
    return sum(each.numel() for each in parameters if not is_lazy(each))


def _activation_types(model: nn.Module, trace: Trace) -> set[type]:
    """The types that act as activations in the example, or are named as such by their library."""
    kinds: set[type] = set()
    for module in model.modules():
        kind = type(module)
        has_layers = [*module.children(), *places.weights_of(module)]
        is_named = "activation" in f"{kind.__module__}.{kind.__name__}".lower()
        if module is not model and not has_layers and (is_named or module in trace.nonlinear):
            kinds.add(kind)
    for kind, functions in places.FUNCTIONS.items():
        if places.find(model, functions.__contains__):
            kinds.add(kind)
    return kinds


def _nothing_to_swap(held: set[type], types: Sequence[type], record: Conversion) -> str:
    others = sorted({kind.__name__ for kind in held - set(types)})
    lines = [f"convert: nothing to swap for replace=({', '.join(t.__name__ for t in types)})."]
    if others:
        lines.append(f"The model holds {', '.join(others)}, which replace= can name.")
    return "\n".join(lines + [f"{name or 'The model'}: {why}." for name, why in record.skipped])


@contextlib.contextmanager
def _undoing_weights(chosen: Sequence[nn.Module]) -> Iterator[None]:
    """Puts back these layers' weights on an error."""
    before = [(each, each.detach().clone()) for layer in chosen for each in layers.written(layer)]
    try:
        yield
    except BaseException:
        with torch.no_grad():
            for parameter, value in before:
                parameter.copy_(value)
        raise


@torch.no_grad()
def _initialise(chosen: Sequence[nn.Module], gain: float | None, mode: Any) -> None:
    for layer in chosen:
        symlinear_(layer, gain=gain, mode=mode)
        for bias in layers.written(layer)[1:]:
            bias.zero_()
