"""Attention. Its operands are batches of tokens of heads, as a projection leaves them."""

from collections.abc import Iterator

from ..harness import Case
from ..switched import BOTH
from .contests import Shape, case

_CALL = "F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v)){})"
PLAIN, CAUSAL = _CALL.format(""), _CALL.format(", is_causal=True")
SERIES: dict[str, list[tuple[str, Shape]]] = {
    "attention, heads of 32": [(PLAIN, (8, 64, 12, 32)), (PLAIN, (1, 256, 12, 32))],
    "attention, heads of 64": [
        (PLAIN, (1, 200, 12, 64)),
        (PLAIN, (1, 600, 6, 64)),
        (PLAIN, (1, 2000, 2, 64)),
    ],
    "attention, causal": [(CAUSAL, (12, 128, 4, 32)), (CAUSAL, (1, 512, 9, 64))],
    "attention, both passes": [(BOTH + CAUSAL, (12, 64, 4, 32)), (BOTH + PLAIN, (1, 256, 12, 64))],
}


def cases() -> Iterator[Case]:
    for series, calls in SERIES.items():
        for code, shape in calls:
            made = case(series, code, dict.fromkeys("qkv", shape), quick=shape[1] == 64)
            kind = "causal, " * code.endswith(CAUSAL)
            made.label = kind + "{} × {} tokens, {} heads of {}".format(*shape)
            yield made
