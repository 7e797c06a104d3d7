"""Switching an existing model to one of the activations."""

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from . import partners
from ._convert import layers, places
from ._convert.places import Place
from ._convert.record import Conversion
from ._convert.trace import Call, Trace, run
from .init import symlinear_
from .modules import ByShape, SymSum

__all__ = ["Conversion", "convert", "replace_relu"]

Model = TypeVar("Model", bound=nn.Module)
Factory = Callable[[], nn.Module]

#: The names of the functions that do what a module does, where they are not its own in lower case.
_FUNCTION_NAMES: dict[type, str] = {nn.LeakyReLU: "leaky_relu"}


def _check_factory(function: str, activation: Factory) -> None:
    if isinstance(activation, nn.Module):
        raise TypeError(f"{function}: activation must be a class or a factory, not a module")


def _make(activation: Factory, place: Place) -> nn.Module:
    """A replacement in the mode of what `place` holds, and in place if that was."""
    module = activation().train(getattr(place.held, "training", place.owner.training))
    if getattr(place.held, "inplace", False) and hasattr(module, "inplace"):
        module.inplace = True  # type: ignore[assignment]
    return module


def replace_relu(model: Model, activation: Factory = SymSum) -> Model:
    """Swaps every `nn.ReLU` inside `model` for `activation()`, and returns `model`.

    `convert` also finds each one's axis, and initialises the layers that follow.

    A ReLU that worked in place gets a replacement that does, if it has an `inplace` attribute, and
    one that was shared stays shared. Subclasses of `nn.ReLU`, and calls such as `F.relu`, are
    left alone. `dim=1` suits convolutional networks. Where features come last, as in a
    transformer, pass `functools.partial(SymSum, dim=-1)`.
    """
    _check_factory("replace_relu", activation)
    if type(model) is nn.ReLU:
        raise ValueError("replace_relu: the model is itself a ReLU, so nothing holds it to swap")
    found = places.find(model, lambda held: type(held) is nn.ReLU)
    if not found:
        warnings.warn(
            "replace_relu: the model holds no nn.ReLU, so nothing was replaced. symsum.convert "
            "also swaps other types, and the F.relu that a transformer layer holds.",
            stacklevel=2,
        )
    made = {place.held: _make(activation, place) for place in found}
    with places.undoing(model, always=False):
        places.fill(model, {place: made[place.held] for place in found})
    return model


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
        module = _make(activation, place)
        if not hasattr(module, "dim"):
            raise TypeError(f"convert: activation must make a module with a dim, not {module}")
        module.dim = dim  # type: ignore[assignment]
        return module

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
    model: nn.Module, inputs: tuple[Any, ...], types: tuple[type[nn.Module], ...]
) -> tuple[list[Place], Trace]:
    functions = [function for kind in types for function in places.FUNCTIONS.get(kind, [])]

    def wanted(held: Any) -> bool:
        plain = (isinstance(held, kind) and type(held).forward is kind.forward for kind in types)
        return any(plain) or any(held is function for function in functions)

    found = places.find(model, wanted)
    trace = Trace(model, found, {_FUNCTION_NAMES.get(t, t.__name__.lower()) for t in types})
    trace.watch(inputs, evaluate=True)
    # An auxiliary head runs only in training, which this example may be too small for.
    with contextlib.suppress(Exception):
        trace.watch(inputs, evaluate=False)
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
    example_inputs: Tensor | tuple[Any, ...],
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
    transformer layers. A run on `example_inputs`, a tensor or a tuple of arguments, shows each
    one's feature axis; `dim` serves where it does not. With `initialise`, each Linear, Conv or
    ConvTranspose that they feed gets `init.symlinear_(layer, gain=gain, mode=mode)` and a zero
    bias, so the model must be trained again.

    On any error, such as there being nothing to swap, the model is as it was.
    """
    _check_factory("convert", activation)
    if not isinstance(model, nn.Module):
        raise TypeError(f"convert: model must be an nn.Module, got {type(model).__name__}")
    types = tuple(replace) if isinstance(replace, Iterable) else (replace,)
    if not all(isinstance(kind, type) and issubclass(kind, nn.Module) for kind in types):
        raise TypeError(f"convert: replace must hold classes of modules, got {replace!r}")
    # It refuses a bad gain, mode or dim.
    symlinear_(torch.empty(0, 0), gain=gain, mode=mode)
    dim = None if dim is None else SymSum(dim).dim
    inputs = example_inputs if isinstance(example_inputs, tuple) else (example_inputs,)

    found, trace = _survey(model, inputs, types)
    names = {module: name for name, module in model.named_modules()}
    record = Conversion()
    calls: dict[Place, list[Call]] = defaultdict(list)
    for call in trace.calls:
        calls[call.place].append(call)
    replacements: dict[Place, nn.Module] = {}
    shared: dict[tuple[Any, str], nn.Module] = {}
    for place in found:
        made = _replacement(activation, place, calls[place], dim)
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
        raise ValueError(_nothing_to_swap(model, types, record))

    def applied(call: Call) -> nn.Module | None:
        module = replacements.get(call.place)
        return module.activations[0] if isinstance(module, ByShape) else module

    chosen, remarks, refused = layers.choose(model, trace, applied)
    if initialise:
        record.initialised = {names[layer]: layer for layer in chosen}
        record.remarks |= {names[layer]: remark for layer, remark in remarks.items()}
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

    with places.undoing(model, always=False):
        places.fill(model, replacements)
        # Such as MaxMin on an odd number of features.
        run(model, inputs, evaluate=True)
        for layer, pairs in chosen.items():
            partners.remember(layer, pairs)
        _initialise(record.layers, gain, mode)
    return record


def _nothing_to_swap(model: nn.Module, types: Sequence[type], record: Conversion) -> str:
    kinds = {type(module) for module in model.modules()}
    others = sorted(
        k.__name__
        for k in kinds - set(types)
        if k.__module__.endswith(".activation") and k is not nn.MultiheadAttention
    )
    lines = [f"convert: nothing to swap for replace=({', '.join(t.__name__ for t in types)})."]
    if others:
        lines.append(f"The model holds {', '.join(others)}, which replace= can name.")
    return "\n".join(lines + [f"{name or 'The model'}: {why}." for name, why in record.skipped])


@torch.no_grad()
def _initialise(chosen: Sequence[nn.Module], gain: float | None, mode: Any) -> None:
    before = [(each, each.clone()) for layer in chosen for each in layer.parameters(recurse=False)]
    try:
        for layer in chosen:
            symlinear_(layer, gain=gain, mode=mode)
            if isinstance(layer.bias, Tensor) and layer.bias.requires_grad:
                layer.bias.zero_()
    except BaseException:
        for parameter, value in before:
            parameter.copy_(value)
        raise
