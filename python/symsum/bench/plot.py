"""Results as a picture: for each suite, time and speed-up against size, on log axes.

It is 800 pixels wide, so that a README shows it unscaled.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator

from .harness import FLOOR, OURS, Result
from .jobs.runner import JobResult
from .tables import titled

#: The titles of the suites whose names say little to a newcomer.
TITLES = {
    "models": "Speed-up from symsum.accelerate() on popular networks",
    "jobs": "Speed-up from symsum.accelerate() on jobs of many kinds",
}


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


def _against_size(figure: SubFigure, results: list[Result]) -> None:
    times, speed_ups = figure.subplots(1, 2, squeeze=False)[0]
    for index, name in enumerate(dict.fromkeys(name for each in results for name in each.timings)):
        cases = [result for result in results if name in result.timings]
        colour = "black" if name == FLOOR else f"C{index}"
        _trace(times, [(r.input_bytes, r.timings[name].median) for r in cases], name, colour)
        if name != OURS:
            _trace(speed_ups, [(r.input_bytes, r.ratio(name)) for r in cases], name, colour)
    speed_ups.axhline(1, color="C0", linewidth=2.5)
    times.set(xlabel="input bytes", ylabel="seconds a call")
    speed_ups.set(xlabel="input bytes", ylabel="symsum's speed-up")
    for axis in (times.xaxis, times.yaxis, speed_ups.xaxis, speed_ups.yaxis):
        axis.set_minor_formatter("")
    speed_ups.yaxis.set_major_formatter("{x:g}×")
    figure.legend(*times.get_legend_handles_labels(), loc="outside lower center", ncols=5)


def _by_case(figure: SubFigure, results: list[Result], against: Callable[[Result], str]) -> None:
    """A bar for each case, with the greatest speed-up at the top."""
    results = sorted(results, key=lambda result: result.ratio(against(result)))
    axes, ratios = figure.subplots(), [result.ratio(against(result)) for result in results]
    is_counted = [not isinstance(result, JobResult) or result.in_means for result in results]
    bars = axes.barh(
        [
            result.label + " (not in the mean)" * (not counts)
            for result, counts in zip(results, is_counted, strict=True)
        ],
        [each - 1 for each in ratios],
        left=1,
        color=["C0" if counts else "silver" for counts in is_counted],
    )
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0}
    axes.bar_label(bars, [f"{each:.2f}×" for each in ratios], padding=3, bbox=backing)
    rivals = " or ".join(sorted({against(result) for result in results}))
    axes.axvline(1, color="black", linewidth=1, label=f"1×: as fast as {rivals}")
    if counted := list(compress(ratios, is_counted)):
        mean = geometric_mean(counted)
        axes.axvline(mean, color="C1", ls="--", zorder=0, label=f"{mean:.2f}×: the geometric mean")
    axes.legend(loc="lower right")
    axes.use_sticky_edges = False
    label = f"times as fast as {rivals} (log scale)"
    axes.set(xscale="log", xlabel=label, xmargin=0.12, ymargin=0.01)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.minorticks_off()


def draw(path: Path, results: Sequence[Result], against: Callable[[Result], str]) -> None:
    """A bar shows the speed-up over the contender that `against` names."""
    panels = defaultdict(list)
    for result in results:
        panels[result.suite, result.threads].append(result)
    # Where size tells no cases apart, each has a bar.
    sized = [len({result.input_bytes for result in own}) > 1 for own in panels.values()]
    heights = [
        3.4 if it else 1.2 + 0.22 * len(own) for it, own in zip(sized, panels.values(), strict=True)
    ]
    figure = Figure(figsize=(8, sum(heights)), dpi=100, layout="constrained")
    rows = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for ((suite, threads), own), has_sizes, row in zip(panels.items(), sized, rows, strict=True):
        row.suptitle(titled(TITLES.get(suite, suite), threads), fontweight="bold")
        if has_sizes:
            _against_size(row, own)
        else:
            _by_case(row, own, against)
    figure.savefig(path)
