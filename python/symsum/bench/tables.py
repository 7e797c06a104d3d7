"""Results as tables in a terminal."""

import statistics
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from .harness import FLOOR, NOISY, OURS, Result

#: A ratio this close to 1 is shown as neither a win nor a loss.
TIE = 1.03


def _others(results: list[Result]) -> list[str]:
    """Every contender but symsum, with the floor last."""
    names = dict.fromkeys(name for result in results for name in result.timings)
    return sorted((name for name in names if name != OURS), key=lambda name: name == FLOOR)


def speed_up(ratio: float) -> str:
    """A loss is spelt out, so that it shows without colour too."""
    if ratio < 1 / TIE:
        return f"[bold red]{1 / ratio:.2f}× slower[/]"
    return f"[green]{ratio:.2f}×[/]" if ratio > TIE else f"{ratio:.2f}×"


def _comparisons(results: list[Result], others: list[str]) -> list[str]:
    """The geometric mean of each ratio, over the results that have it."""
    cells = []
    for name in others:
        ratios = [result.ratio(name) for result in results if name in result.timings]
        if not ratios:
            cells.append("")
        elif name == FLOOR:
            cells.append(f"{1 / statistics.geometric_mean(ratios):.2f}×")
        else:
            cells.append(speed_up(statistics.geometric_mean(ratios)))
    return cells


def spread(result: Result) -> str:
    return f"{result.spread:.0%}{' !' * result.noisy}"


def titled(name: str, threads: int) -> str:
    return f"{name}, {threads} thread{'s' * (threads > 1)}"


def empty(title: str, first: str, headings: list[str]) -> Table:
    """A table with a column of names, and then columns of figures."""
    table = Table(
        title=title,
        min_width=len(title),
        title_justify="left",
        box=box.HORIZONTALS,
        show_edge=False,
        padding=0,
    )
    table.add_column(first, overflow="fold", min_width=len("channels-last"))
    for heading in headings:
        # In a narrow terminal, cells wrap between words and never inside one.
        table.add_column(heading, justify="right", min_width=max(map(len, heading.split())))
    return table


def _table(title: str, results: list[Result]) -> Table:
    others = _others(results)
    ratios = [f"{'time' if name == FLOOR else 'speed-up'}\nover\n{name}" for name in others]
    table = empty(title, "case", ["median\nµs", "widest\nspread", *ratios, "first\ncall\nµs"])
    for result in results:
        ours = result.timings[OURS]
        cells = _comparisons([result], others)
        table.add_row(
            escape(result.label),
            f"{ours.median * 1e6:.1f}",
            spread(result),
            *cells,
            f"{ours.first_call * 1e6:.0f}",
        )
    if len(results) > 1:
        table.add_row("geometric mean", "", "", *_comparisons(results, others), style="bold")
    return table


def show(console: Console, results: list[Result]) -> None:
    for series, threads in dict.fromkeys((result.series, result.threads) for result in results):
        rows = [
            result for result in results if (result.series, result.threads) == (series, threads)
        ]
        console.print(_table(titled(series, threads), rows))
    warn_of_noise(console, results)


def warn_of_noise(console: Console, results: Sequence[Result]) -> None:
    if noisy := sum(result.noisy for result in results):
        console.print(
            f"Noisy run: in {noisy} of {len(results)} cases (!), a contender's spread, its "
            f"interquartile range over its median, is above {NOISY:.0%}, "
            "or other work took the cores.",
            style="yellow",
        )
