"""The suite in two tables: products as shares of the peak, and the speed-up in each series."""

from statistics import geometric_mean

from rich.console import Console
from rich.table import Table

from .. import tables
from ..harness import FORCED, OURS, OURS_IN_FLOAT32, STOCK, Result
from . import products
from .products import PEAK

_MULTIPLY_ADDS = {
    (case.series, case.label): case.multiply_adds
    for case in products.cases()
    if isinstance(case, products.Product)
}


def _rates(result: Result) -> dict[str, float]:
    """Each contender's multiply-adds a second. There are none unless the case is a product."""
    work = _MULTIPLY_ADDS.get((result.series, result.label))
    return {name: work / timing.median for name, timing in result.timings.items() if work}


def lacks_peak(results: list[Result]) -> bool:
    return any(map(_rates, results)) and all(result.series != PEAK for result in results)


def _shares(threads: int, results: list[Result]) -> Table:
    peak = max(max(_rates(result).values()) for result in results if result.series == PEAK)
    names = list(dict.fromkeys(name for result in results for name in result.timings))
    names = [name for name in names if name != OURS_IN_FLOAT32]
    table = tables.empty(tables.titled("Shares of the FMA peak", threads), "case", names)
    for result in results:
        rates = _rates(result)
        cells = (f"{rates[name] / peak:.0%}" if name in rates else "" for name in names)
        table.add_row(f"{result.series}: {result.label}", *cells)
    table.caption = f"The peak, {2 * peak / 1e9:.0f} GFLOP/s, is the best rate on {PEAK}."
    return table


def _speed_ups(results: list[Result], name: str) -> list[float]:
    return [each.ratio(STOCK) / each.ratio(name) for each in results if name in each.timings]


def _summary(threads: int, results: list[Result]) -> Table:
    title = tables.titled("Speed-ups over torch", threads)
    table = tables.empty(title, "series", [OURS, "least", "most", FORCED])
    for series in dict.fromkeys(result.series for result in results):
        rows = [result for result in results if result.series == series]
        ours, forced = _speed_ups(rows, OURS), _speed_ups(rows, FORCED)
        ratios = [geometric_mean(ours), min(ours), max(ours)]
        ratios += [geometric_mean(forced)] if forced else []
        table.add_row(series, *map(tables.speed_up, ratios))
    return table


def show(console: Console, results: list[Result]) -> None:
    for make, shown in ((_shares, list(filter(_rates, results))), (_summary, results)):
        for threads in dict.fromkeys(result.threads for result in shown):
            console.print(make(threads, [each for each in shown if each.threads == threads]))
