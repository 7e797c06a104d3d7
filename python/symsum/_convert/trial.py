"""Running a model on an example, and leaving no trace of that in either."""

import contextlib
import copy
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from .places import undoing

#: A module's own tables, such as those of its parameters and hooks.
_TABLES = frozenset(vars(nn.Module()))
#: Those that hold its forward hooks and their options.
_FORWARD_HOOKS = [name for name in _TABLES if name.startswith("_forward")]


class Example(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def example_of(model: nn.Module, inputs: Any, keywords: Mapping[str, Any] | None) -> Example:
    """The arguments that `convert`'s `example_inputs` and `example_kwargs` stand for."""
    if not isinstance(keywords, Mapping | None):
        raise TypeError(f"convert: example_kwargs must be a mapping, got {type(keywords).__name__}")
    if isinstance(inputs, Mapping):
        example = Example((), {**inputs, **(keywords or {})})
    else:
        example = Example(inputs if isinstance(inputs, tuple) else (inputs,), {**(keywords or {})})
    if example.kwargs and (why := misfit(model, example)):
        raise TypeError(
            f"convert: the example does not fit the model's forward: {why}. A mapping is taken "
            "for keyword arguments; to pass it as one argument, put it in a tuple."
        )
    return example


def misfit(module: nn.Module, example: Example) -> str | None:
    """Why `module` cannot be called with these arguments, if its signature shows that."""
    if not isinstance(module, torch.jit.ScriptModule):
        try:
            inspect.signature(module.forward).bind(*example.args, **example.kwargs)
        except TypeError as error:
            return str(error)
    return None


def _attributes(value: Any) -> dict[str, Any]:
    """Those of an object that is plain data. One with a finaliser owns something, like a file."""
    if isinstance(value, Tensor | nn.Module | ModuleType) or callable(value):
        return {}
    if hasattr(type(value), "__del__"):
        return {}
    slots = [
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, each in vars(kind).items()
        if inspect.ismemberdescriptor(each) and hasattr(value, name)
    ]
    return {name: getattr(value, name) for name in slots} | getattr(value, "__dict__", {})


def contents(value: Any, *, nested: bool = True) -> Iterator[Any]:
    """`value` and all that it holds, once each. With `nested`, that includes the attributes of an
    object that is held by another."""
    pending, seen = deque([(value, True)]), set()
    while pending:
        each, may_enter = pending.popleft()
        if id(each) in seen:
            continue
        seen.add(id(each))
        yield each
        if isinstance(each, dict | list | tuple | set | deque):
            pending += [(x, may_enter) for x in (each.values() if isinstance(each, dict) else each)]
        elif may_enter:
            pending += [(x, nested) for x in _attributes(each).values()]


def _copied(
    value: Any, copies: dict[int, Any], make: Callable[[Tensor], Tensor] = lambda x: x.clone()
) -> Any:
    """A copy of the tensors, and of the containers and plain objects round them. `deepcopy` would
    refuse a tensor with a history, and would copy modules too."""
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, Tensor):
        return copies.setdefault(id(value), make(value))
    if isinstance(value, tuple):
        items = [_copied(each, copies, make) for each in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return getattr(value, "_make", type(value))(items)
    attributes = _attributes(value)
    if not attributes and not isinstance(value, dict | list | set | deque):
        return value
    made = copies[id(value)] = copy.copy(value)
    # An enum's member or a logger is its own copy.
    if made is not value:
        if isinstance(value, dict | list | deque):
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                made[key] = _copied(each, copies, make)
        for name, each in attributes.items():
            object.__setattr__(made, name, _copied(each, copies, make))
    return made


def halved(example: Example) -> Example:
    """A copy in which each float tensor is half as large."""
    return Example(*_copied(example, {}, lambda x: x / 2 if x.is_floating_point() else x))


def _refill(container: Any, items: list[Any]) -> None:
    now = _items(container)
    if len(now) == len(items) and all(a is b for a, b in zip(now, items, strict=True)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, each in zip(items[::2], items[1::2], strict=True):
            container[key] = each
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _items(container: Any) -> list[Any]:
    """A dict's are its keys and values in turn."""
    if isinstance(container, dict):
        return [each for pair in container.items() for each in pair]
    return list(container)


def _drop_new(table: dict[int, Any], old: set[int]) -> None:
    for key in table.keys() - old:
        del table[key]


@contextlib.contextmanager
def preserving(model: nn.Module) -> Iterator[None]:
    """Puts back what a `forward` may change: attributes, buffers, the containers that the modules
    hold, and the attributes of their helper objects. It also removes new forward hooks."""
    modules = list(model.modules())
    own = [{k: each for k, each in vars(module).items() if k not in _TABLES} for module in modules]
    with contextlib.ExitStack() as stack:
        stack.enter_context(undoing(model, always=True))
        # A model may add hooks in its first call, as transformers does to collect hidden states.
        # The attribute that says so is put back, so it would add them again.
        for table in [vars(module).get(name, {}) for module in modules for name in _FORWARD_HOOKS]:
            stack.callback(_drop_new, table, set(table))
        # A wrapper such as FSDP keeps state of its own, which must stay in step with its weights.
        held = [x for each in own for x in each.values() if not _is_torch_object(x)]
        for each in contents(held, nested=False):
            if isinstance(each, dict | list | set | deque):
                stack.callback(_refill, each, _items(each))
            elif not _is_torch_object(each) and _attributes(each) and hasattr(each, "__dict__"):
                stack.callback(_refill, vars(each), _items(vars(each)))
        # The model gets copies of its tensors, which `undoing` takes away again.
        copies: dict[int, Any] = {}
        for module, attributes in zip(modules, own, strict=True):
            for name, buffer in list(module._buffers.items()):
                if buffer is not None and not is_lazy(buffer):
                    module._buffers[name] = _copied(buffer, copies)
            for name, each in attributes.items():
                if isinstance(each, Tensor) and not each.requires_grad:
                    vars(module)[name] = _copied(each, copies)
        yield


def _is_torch_object(value: Any) -> bool:
    return type(value).__module__.startswith("torch.")


def run(model: nn.Module, example: Example, *, evaluate: bool) -> Any:
    """Calls `model`, and leaves it, the example and the random generators as they were."""
    tensors = [*model.parameters(), *(x for x in contents(example) if isinstance(x, Tensor))]
    with contextlib.ExitStack() as stack:
        stack.enter_context(preserving(model))
        stack.enter_context(torch.random.fork_rng({x.device for x in tensors if x.is_cuda}))
        # Autocast would keep its copies of weights that are about to change.
        stack.callback(torch.clear_autocast_cache)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
            module.training = not evaluate
        args, kwargs = _copied(example, {})
        return model(*args, **kwargs)
