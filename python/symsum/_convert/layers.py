"""Which of the layers that the activations feed can start out linear, and how their inputs pair."""

from collections import Counter, defaultdict
from collections.abc import Callable

from torch import Tensor, nn

from ..partners import Partners
from . import ties
from .trace import Call, Trace

Pairs = list[tuple[int, int]]


def _pairs(numbers: list[int], trace: Trace, applied: Callable[[Call], nn.Module | None]) -> Pairs:
    """The input features of a layer that are partners, in any of the activations that made them."""
    # Scaling a tensor up repeats its elements.
    features: dict[int, list[int]] = defaultdict(list)
    for feature, number in enumerate(numbers):
        features[number].append(feature)
    pairs: Pairs = []
    for number, own in features.items():
        call = trace.source_of(number) if number >= 0 else None
        if not isinstance(call, Call) or call.axis is None or (module := applied(call)) is None:
            continue
        channels, stride = call.shape[call.axis], call.stride(call.axis)
        channel = (number - call.first) // stride % channels
        apart = 1 if getattr(module, "pairs", None) == "adjacent" else channels // 2
        if channels % 2 == 0 and channel // apart % 2 == 0:
            pairs += zip(own, features.get(number + apart * stride, []), strict=False)
    return pairs


def _merged(pairs: Pairs) -> Partners:
    """The terms of a sum may give a feature several partners. The layer is linear if all that are
    linked share a column, so each gets the first of them for its partner."""
    links: dict[int, int] = {}

    def first(feature: int) -> int:
        while feature in links:
            feature = links[feature]
        return feature

    for pair in set(pairs):
        low, high = sorted(map(first, pair))
        if low != high:
            links[high] = low
    merged = sorted((first(feature), feature) for feature in links)
    return [low for low, _ in merged], [high for _, high in merged]


def written(layer: nn.Module) -> list[nn.Parameter]:
    """What initialising a layer overwrites: its weight, and then its bias unless that is frozen."""
    own = [layer._parameters.get(name) for name in ("weight", "bias")]
    return [each for each in own if each is not None and each.requires_grad]


def is_absent(layer: nn.Module) -> bool:
    """Whether its weights have no data here, so that filling them would do nothing."""
    return any(each.is_meta or not each.untyped_storage().nbytes() for each in written(layer))


def _obstacle(layer: nn.Module, partners: Partners) -> str | None:
    weight = layer._parameters.get("weight")
    checks = [
        (getattr(layer, "groups", 1) > 1, "it is grouped, so partners lie in different groups"),
        (
            not partners[0],
            "it reads no pairs of partners: their number is odd, or it runs along another axis",
        ),
        (weight is None, "its weight is computed, as by a parametrisation"),
        (weight is not None and not weight.requires_grad, "its weight is frozen"),
    ]
    return next((reason for applies, reason in checks if applies), None)


def _remark(partners: Partners, flaws: set[str]) -> str:
    remarks = [f"not exactly linear, as {' and '.join(sorted(flaws))}"] if flaws else []
    if (sharing := max(Counter(partners[0]).values()) + 1) > 2:
        remarks.append(f"its terms pair features differently, so up to {sharing} share a column")
    return "; ".join(remarks)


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
        pairs: Pairs = []
        activated: set[nn.Module] = set()
        for numbers in map(Tensor.tolist, feed.terms):
            sources = [trace.source_of(number) for number in numbers if number >= 0]
            own = [swapped[source] for source in sources if source in swapped]
            paired = _pairs(numbers, trace, applied)
            pairs += paired
            activated.update(own)
            if 2 * len(paired) < len(own):
                flaws[feed.layer].add("some inputs lack their partners")
        if activated and feed.layer in modules:
            partners = _merged(pairs)
            found[feed.layer].append(partners)
            flaws[feed.layer] |= {f"it follows {name}" for name in feed.bent}
            if any(getattr(module, "scale", 1) != 1 for module in activated):
                flaws[feed.layer].add("the activation's scale is not 1")
            if partners != found[feed.layer][0]:
                flaws[feed.layer].add("its calls pair its inputs differently")

    refused = {layer: why for layer, each in found.items() if (why := _obstacle(layer, each[0]))}
    chosen = {layer: each[0] for layer, each in found.items() if layer not in refused}
    # Leaving one layer may rule out another that is tied to it.
    while tied := ties.find(model, chosen, written):
        refused |= tied
        chosen = {layer: each for layer, each in chosen.items() if layer not in tied}
    remarks = {
        layer: remark for layer in chosen if (remark := _remark(chosen[layer], flaws[layer]))
    }
    return chosen, remarks, {layer: refused[layer] for layer in found if layer in refused}
