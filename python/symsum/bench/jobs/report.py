"""The jobs' results as a table, and their geometric means."""

from statistics import geometric_mean

from rich.console import Console
from rich.table import Table

from .. import tables
from ..harness import OURS, STOCK
from .agreement import DIFFERENT, worst
from .contenders import COMPILED, EXACT, INT8, ONNX
from .runner import Failure, JobResult

HEADINGS = [
    "torch\nms",
    "symsum\nms",
    "widest\nspread",
    "speed-up",
    "over the\nbetter\npeer",
    "torch\npage\nfaults",
    "symsum\npage\nfaults",
    "symsum\npeak\nMiB",
    "peak\nover\ntorch's",
    "results",
]


def _better_peer(result: JobResult) -> str | None:
    return min(result.timings.keys() - {STOCK, OURS, EXACT, INT8}, key=result.ratio, default=None)


def _memory_ratio(result: JobResult) -> float:
    return result.timings[OURS].peak_bytes / result.timings[STOCK].peak_bytes


def _row(result: JobResult) -> list[str]:
    stock, ours, peer = result.timings[STOCK], result.timings[OURS], _better_peer(result)
    wrong = ", ".join(name for name, each in result.timings.items() if each.agreement == DIFFERENT)
    return [
        result.label,
        f"{stock.median * 1e3:.0f}",
        f"{ours.median * 1e3:.0f}",
        tables.spread(result),
        tables.speed_up(result.ratio(STOCK)),
        f"{tables.speed_up(result.ratio(peer))} {peer}" if peer else "",
        f"{stock.page_faults_per_step:,.0f}",
        f"{ours.page_faults_per_step:,.0f}",
        f"{ours.peak_bytes / 2**20:,.0f}",
        f"{_memory_ratio(result):.2f}×",
        f"[bold red]differ: {wrong}[/]" if wrong else worst([stock.agreement, ours.agreement]),
    ]


def _table(threads: int, results: list[JobResult]) -> Table:
    table = tables.empty(tables.titled("A step of each job", threads), "job", HEADINGS)
    for result in results:
        table.add_row(*_row(result))
    return table


def _over_torch(results: list[JobResult], name: str) -> list[float]:
    """A contender's speed-up over stock torch, in each job that it ran."""
    return [each.ratio(STOCK) / each.ratio(name) for each in results if name in each.timings]


def _contenders_table(threads: int, results: list[JobResult], names: list[str]) -> Table:
    table = tables.empty(tables.titled("Speed-ups over stock torch", threads), "job", names)
    for result in results:
        ratios = [_over_torch([result], name) for name in names]
        table.add_row(result.label, *(tables.speed_up(*it) if it else "not run" for it in ratios))
    columns = [_over_torch([each for each in results if each.in_means], name) for name in names]
    means = [tables.speed_up(geometric_mean(column)) if column else "" for column in columns]
    table.add_row("geometric mean", *means, style="bold")
    table.add_row("jobs in the mean", *(str(len(column)) for column in columns))
    if ONNX in names and not all(ONNX in result.timings for result in results):
        table.caption = f"{ONNX} runs only the jobs that export."
    return table


def _means(results: list[JobResult]) -> list[str]:
    ratios = {
        "Speed-up over torch": [result.ratio(STOCK) for result in results],
        "The same with exact=True": _over_torch(results, EXACT),
        "Speed-up over torch.compile": [
            result.ratio(COMPILED) for result in results if COMPILED in result.timings
        ],
        "Speed-up over onnxruntime": [
            result.ratio(ONNX) for result in results if ONNX in result.timings
        ],
        "Speed-up over the better peer": [
            result.ratio(peer) for result in results if (peer := _better_peer(result))
        ],
        "Peak memory over torch's": [_memory_ratio(result) for result in results],
    }
    return [
        f"{name}: {geometric_mean(each):.2f}× ({min(each):.2f} to {max(each):.2f}), "
        f"the geometric mean of {len(each)} job{'s' * (len(each) > 1)}."
        for name, each in ratios.items()
        if each
    ]


def show(console: Console, results: list[JobResult], failures: list[Failure]) -> None:
    for threads in dict.fromkeys(result.threads for result in results):
        rows = [result for result in results if result.threads == threads]
        console.print(_table(threads, rows))
        names = list(dict.fromkeys(name for row in rows for name in row.timings if name != STOCK))
        if names != [OURS]:
            console.print(_contenders_table(threads, rows, names))
        lines = _means([row for row in rows if row.in_means])
        lines += [f"{row.label} is left out of the means." for row in rows if not row.in_means]
        console.print("\n".join(lines), highlight=False)
    tables.warn_of_noise(console, results)
    for each in failures:
        where = tables.titled(f"{each.label} under {each.contender}", each.threads)
        console.print(f"Failed: {where}: {each.error}", style="red", markup=False, highlight=False)
