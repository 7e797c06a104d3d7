"""Which of the layers that the activations feed can start out linear, and how their inputs pair."""

from collections import defaultdict
from collections.abc import Callable

from torch import nn

from ..partners import Partners
from .trace import Call, Feed, Trace


def _partners(feed: Feed, trace: Trace, applied: Callable[[Call], nn.Module | None]) -> Partners:
    """The input features of a layer that are partners, in any of the activations that feed it."""
    # Scaling a tensor up repeats its elements.
    features: dict[int, list[int]] = defaultdict(list)
    for feature, number in enumerate(feed.numbers.tolist()):
        features[number].append(feature)
    pairs: list[tuple[int, int]] = []
    for number, own in features.items():
        call = trace.source_of(number) if number >= 0 else None
        if not isinstance(call, Call) or call.axis is None or (module := applied(call)) is None:
            continue
        channels, stride = call.shape[call.axis], call.stride(call.axis)
        channel = (number - call.first) // stride % channels
        apart = 1 if getattr(module, "pairs", None) == "adjacent" else channels // 2
        if channels % 2 == 0 and channel // apart % 2 == 0:
            pairs += zip(own, features.get(number + apart * stride, []), strict=False)
    pairs.sort()
    return [first for first, _ in pairs], [second for _, second in pairs]


def _obstacle(layer: nn.Module, partners: Partners, others: set[nn.Parameter]) -> str | None:
    weight = layer._parameters.get("weight")
    checks = [
        (getattr(layer, "groups", 1) > 1, "it is grouped, so partners lie in different groups"),
        (
            not partners[0],
            "it reads no pairs of partners: their number is odd, or it runs along another axis",
        ),
        (weight is None, "its weight is computed, as by a parametrisation"),
        (weight is not None and not weight.requires_grad, "its weight is frozen"),
        (weight in others, "its weight is tied to that of a module that is not initialised"),
    ]
    return next((reason for applies, reason in checks if applies), None)


def choose(
    model: nn.Module, trace: Trace, applied: Callable[[Call], nn.Module | None]
) -> tuple[dict[nn.Module, Partners], dict[nn.Module, str], dict[nn.Module, str]]:
    """The layers to initialise, remarks on some of those, and why each other one cannot be."""
    swapped: dict[object, nn.Module] = {
        call: module for call in trace.calls if (module := applied(call)) is not None
    }
    modules = set(model.modules())
    found: dict[nn.Module, list[Partners]] = defaultdict(list)
    flaws: dict[nn.Module, set[str]] = defaultdict(set)
    for feed in trace.feeds:
        sources = [trace.source_of(number) for number in feed.numbers.tolist() if number >= 0]
        activated = [swapped[source] for source in sources if source in swapped]
        if activated and feed.layer in modules:
            partners = _partners(feed, trace, applied)
            found[feed.layer].append(partners)
            flaws[feed.layer] |= {f"it follows {name}" for name in feed.bent}
            if 2 * len(partners[0]) < len(activated):
                flaws[feed.layer].add("some inputs lack their partners")
            if any(getattr(module, "scale", 1) != 1 for module in set(activated)):
                flaws[feed.layer].add("the activation's scale is not 1")
            if partners != found[feed.layer][0]:
                flaws[feed.layer].add("its calls pair its inputs differently")

    others = {each for module in modules - set(found) for each in module.parameters(recurse=False)}
    chosen, remarks, refused = {}, {}, {}
    for layer, (partners, *_) in found.items():
        if reason := _obstacle(layer, partners, others):
            refused[layer] = reason
            continue
        chosen[layer] = partners
        if flaws[layer]:
            remarks[layer] = f"not exactly linear, as {' and '.join(sorted(flaws[layer]))}"
    return chosen, remarks, refused
