"""Results as a picture: for each suite, time and speed-up against size, on log axes."""

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .harness import FLOOR, OURS, Result


def _trace(axes: Axes, points: list[tuple[int, float]], name: str, colour: str) -> None:
    """A dot for each case, and a line through their geometric mean at each power of two."""
    octaves = defaultdict(list)
    for point in points:
        octaves[point[0].bit_length()].append(point)
    means = [
        [geometric_mean(each) for each in zip(*octaves[key], strict=True)]
        for key in sorted(octaves)
    ]
    axes.loglog(*zip(*points, strict=True), ".", color=colour, alpha=0.25)
    width = 2.5 if name == OURS else 1.2
    axes.loglog(
        *zip(*means, strict=True),
        marker="o",
        markersize=3,
        color=colour,
        linewidth=width,
        label=name,
    )


def draw(path: Path, results: list[Result]) -> None:
    panels = list(dict.fromkeys((result.suite, result.threads) for result in results))
    figure = Figure(figsize=(11, 3.8 * len(panels)), layout="constrained")
    rows = figure.subplots(len(panels), 2, squeeze=False)
    for (suite, threads), (times, speed_ups) in zip(panels, rows, strict=True):
        own = [result for result in results if (result.suite, result.threads) == (suite, threads)]
        names = dict.fromkeys(name for result in own for name in result.timings)
        for index, name in enumerate(names):
            cases = [result for result in own if name in result.timings]
            colour = "black" if name == FLOOR else f"C{index}"
            _trace(times, [(r.input_bytes, r.timings[name].median) for r in cases], name, colour)
            if name != OURS:
                _trace(speed_ups, [(r.input_bytes, r.ratio(name)) for r in cases], name, colour)
        speed_ups.axhline(1, color="C0", linewidth=2.5)
        title = f"{suite}, {threads} thread{'s' * (threads > 1)}"
        times.set(title=title, xlabel="input bytes", ylabel="seconds a call")
        speed_ups.set(title="above 1, symsum is faster", xlabel="input bytes", ylabel="speed-up")
        times.legend(fontsize="small")
    figure.savefig(path)
