"""The record of a program's ops while both kernels run, which `cpp/compare` keeps."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

from ..switch import control

if TYPE_CHECKING:
    from rich.table import Table

#: How many of the ops that stay with torch are listed.
LISTED = 5


@dataclass
class Record:
    """The calls of one op under the switch."""

    declined: Counter[str] = field(default_factory=Counter)
    taken: float = 0
    torch_seconds: float = 0
    our_seconds: float = 0
    difference: float = 0
    ours_nearer: float = 0
    torch_nearer: float = 0
    #: Calls whose results differ by more than rounding, where ours is not the nearer to float64.
    disagreeing: float = 0

    def add(self, other: "Record") -> None:
        difference = max(self.difference, other.difference)
        for name in (each.name for each in fields(self)):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.difference = difference


@dataclass
class Uncovered:
    """The calls of one op that ran on torch's kernel. The time is without the ops that it calls."""

    seconds: float = 0
    declined: Counter[str] = field(default_factory=Counter)


@dataclass
class Calls:
    #: The time in torch's ops, and the page faults there, had nothing been compared.
    seconds: float
    page_faults: int
    #: Each op of the switch that was offered a call.
    covered: dict[str, Record]
    uncovered: dict[str, Uncovered]
    #: How often a thread lost its core while those ops ran.
    preemptions: int = 0

    @classmethod
    def take(cls) -> "Calls":
        """All that was recorded since the last time."""
        reports = {name: control("_comparison", name) for name in control("_overrides")}
        covered = {
            name: Record(Counter(declined), **figures)
            for name, (figures, declined) in reports.items()
            if figures or declined
        }
        seconds, page_faults, preemptions, *columns = control("_profile")
        rest: dict[str, Uncovered] = defaultdict(Uncovered)
        for op, why, calls, own_seconds in zip(*columns, strict=True):
            entry = rest[op.removeprefix("aten::")]
            entry.seconds += own_seconds
            entry.declined.update({why: calls} if why else {})
        return cls(seconds, page_faults, covered, dict(rest), preemptions)

    def add(self, other: "Calls") -> None:
        """Takes in the record of another process."""
        self.seconds += other.seconds
        self.page_faults += other.page_faults
        self.preemptions += other.preemptions
        for name, record in other.covered.items():
            self.covered.setdefault(name, Record()).add(record)
        for name, op in other.uncovered.items():
            own = self.uncovered.setdefault(name, Uncovered())
            own.seconds += op.seconds
            own.declined += op.declined

    def tables(self) -> list["Table"]:
        """The ops that had calls taken, and the slowest of the rest. Neither table is empty."""
        taken = table("op taken", "calls", "calls declined,\nand why", "torch\nms", "symsum\nms")
        taken.add_column("largest\ndifference", justify="right", no_wrap=True)
        taken.add_column("nearer to\nfloat64", no_wrap=True)
        taken.columns[2].justify = "left"
        for name, record in self.covered.items():
            nearer = _counts({"symsum": record.ours_nearer, "torch": record.torch_nearer})
            if record.taken:
                taken.add_row(
                    name,
                    f"{record.taken:,.0f}",
                    _counts(record.declined) or "0",
                    f"{record.torch_seconds * 1e3:,.2f}",
                    f"{record.our_seconds * 1e3:,.2f}",
                    f"{record.difference:.2g}",
                    nearer or ("neither" if record.difference else "the same"),
                )
        rest = table("slowest left to torch", "ms", "share")
        rest.add_column("calls declined, and why")
        for name, op in sorted(self.uncovered.items(), key=lambda it: -it[1].seconds)[:LISTED]:
            share = op.seconds / self.seconds
            why = _counts(op.declined) or "not covered"
            rest.add_row(name, f"{op.seconds * 1e3:,.2f}", f"{share:.1%}", why)
        return [each for each in (taken, rest) if each.row_count]


def table(first: str, *others: str) -> "Table":
    """A column of names, and some of numbers."""
    from rich import box
    from rich.table import Table

    made = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False)
    made.add_column(first, no_wrap=True)
    for heading in others:
        made.add_column(heading, justify="right")
    return made


def _counts(counts: Mapping[str, float]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return "\n".join(f"{count:,.0f} {what}" for what, count in ranked if count)
