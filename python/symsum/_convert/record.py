"""What `convert` did."""

import io
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from ..modules import ByShape


@dataclass(repr=False)
class Conversion:
    """Prints as a table. Each name is the first path to a module from the model."""

    #: The new activations.
    swapped: dict[str, nn.Module] = field(default_factory=dict)
    #: The layers whose weights were filled.
    initialised: dict[str, nn.Module] = field(default_factory=dict)
    #: What is worth knowing about some of either.
    remarks: dict[str, str] = field(default_factory=dict)
    #: What was left as it was, each with the reason.
    skipped: list[tuple[str, str]] = field(default_factory=list)
    #: How many of the model's parameters, counted by element, were drawn afresh or zeroed.
    redrawn: int = 0
    #: How many it has in all.
    parameters: int = 0
    #: The layers before an activation whose bias was shifted, each with the mean that it lost.
    centred: dict[str, float] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A record that an earlier release pickled lacks some fields.
        vars(self).update(vars(Conversion()) | state)

    @property
    def layers(self) -> list[nn.Module]:
        """The initialised layers, for `linearity_penalty` and `partner_correlation`."""
        return list(self.initialised.values())

    def __repr__(self) -> str:
        from rich import box
        from rich.console import Console
        from rich.table import Table

        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in ("module", "action", "detail"):
            table.add_column(heading, no_wrap=heading != "detail")
        rows = [(name, "swapped", _describe(each)) for name, each in self.swapped.items()]
        rows += [
            (name, "initialised", type(each).__name__) for name, each in self.initialised.items()
        ]
        for name, action, detail in rows:
            table.add_row(name, action, "; ".join(filter(None, [detail, self.remarks.get(name)])))
        for name, mean in self.centred.items():
            table.add_row(name, "centred", f"a mean of {mean:.3g} was taken out of its bias")
        for name, reason in self.skipped:
            table.add_row(name or "(the model)", "left", reason)
        text = io.StringIO()
        Console(file=text, width=200, markup=False, force_jupyter=False, color_system=None).print(
            table
        )
        lines = [line.rstrip() for line in text.getvalue().splitlines()]
        if self.redrawn:
            lines.append(
                f"The initialised layers' weights were drawn afresh: {self.redrawn:,} of the "
                f"model's {self.parameters:,} parameters ({self.redrawn / self.parameters:.1%}). "
                "Train it again."
            )
        elif not self.initialised and not self.centred:
            lines.append("No weights were changed.")
        return "\n".join(lines)


def _describe(activation: nn.Module) -> str:
    each = activation.activations if isinstance(activation, ByShape) else [activation]
    return " or ".join(dict.fromkeys(map(repr, each)))
