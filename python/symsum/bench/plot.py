"""Results as a picture: for each suite, time and speed-up against size, on log axes."""

import sys
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from .harness import FLOOR, OURS, Result


def check_format(path: Path) -> None:
    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        sys.exit(f"--plot: {path.name!r} must end in one of {', '.join(formats)}")


def draw(path: Path, results: list[Result]) -> None:
    panels = list(dict.fromkeys((result.suite, result.threads) for result in results))
    figure = Figure(figsize=(11, 3.8 * len(panels)), layout="constrained")
    rows = figure.subplots(len(panels), 2, squeeze=False)
    for (suite, threads), (times, speed_ups) in zip(panels, rows, strict=True):
        own = [result for result in results if (result.suite, result.threads) == (suite, threads)]
        for index, name in enumerate(
            dict.fromkeys(name for result in own for name in result.timings)
        ):
            cases = [result for result in own if name in result.timings]
            sizes = [result.input_bytes for result in cases]
            style = {
                "color": "black" if name == FLOOR else f"C{index}",
                "label": name,
                "alpha": 0.7,
            }
            marker = "_" if name == FLOOR else "o" if name == OURS else "."
            times.loglog(sizes, [result.timings[name].median for result in cases], marker, **style)
            if name != OURS:
                speed_ups.loglog(sizes, [result.ratio(name) for result in cases], marker, **style)
        speed_ups.axhline(1, color="C0", linewidth=1)
        title = f"{suite}, {threads} thread{'s' * (threads > 1)}"
        times.set(title=title, xlabel="input bytes", ylabel="seconds a call")
        speed_ups.set(
            title="above the line, symsum is faster", xlabel="input bytes", ylabel="speed-up"
        )
        times.legend(fontsize="small")
    figure.savefig(path)
