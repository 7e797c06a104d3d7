"""The results in a few lines: where symsum wins, ties and loses."""

from collections import defaultdict
from statistics import geometric_mean

from .harness import FLOOR, FORCED, OURS, OURS_IN_FLOAT32, OURS_OFF, RELU_ON, UNPLANNED, Result

#: A series ties if it is within this factor of its rivals.
MARGIN = 1.1
#: The most series that a line names.
NAMED = 5
#: They are symsum in another guise, or no way to the result.
NO_RIVALS = {OURS, FLOOR, FORCED, UNPLANNED, RELU_ON, OURS_OFF, OURS_IN_FLOAT32, "paired_kernel"}


def rival(result: Result) -> str:
    """The fastest contender that a user could choose instead."""
    return min(result.timings.keys() - NO_RIVALS, key=result.ratio)


def _line(heading: str, series: list[tuple[float, str]]) -> str:
    named = [f"{name} {ratio:.2f}×" for ratio, name in series[:NAMED]]
    more = f"; and {len(series) - NAMED} more" * (len(series) > NAMED)
    return f"{heading} in {len(series)} series{': ' * bool(series)}{'; '.join(named)}{more}."


def lines(results: list[Result]) -> list[str]:
    ratios = defaultdict(list)
    for result in results:
        ratios[f"{result.suite} ({result.series})"].append(result.ratio(rival(result)))
    series = sorted((geometric_mean(each), name) for name, each in ratios.items())
    worst = min(results, key=lambda result: result.ratio(rival(result)))
    return [
        "Verdict: symsum's speed over that of each case's fastest rival, which may be ReLU.",
        _line("Wins", [each for each in reversed(series) if each[0] > MARGIN]),
        _line("Ties", [each for each in series if 1 / MARGIN <= each[0] <= MARGIN]),
        _line("Loses", [each for each in series if each[0] < 1 / MARGIN]),
        f"Its worst case: {worst.series}, {worst.label}, {worst.threads} "
        f"thread{'s' * (worst.threads > 1)}, at {worst.ratio(rival(worst)):.2f}× {rival(worst)}.",
    ]
