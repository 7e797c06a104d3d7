"""Whether two runs of a job gave the same results."""

from torch import Tensor

from ..harness import Disagreement, check

#: The error allowed in floats, as a share of the largest value.
TOLERANCE = 1e-3
#: The share of indices and labels that may differ, since rounding decides near ties.
TIES = 0.01
SAME, CLOSE, DIFFERENT = "same", "close", "different"
#: From the best to the worst.
GRADES = (SAME, CLOSE, DIFFERENT)


def _grade(found: Tensor, expected: Tensor) -> str:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return DIFFERENT
    if found.equal(expected):
        return SAME
    if not expected.is_floating_point():
        return CLOSE if (found != expected).sum() <= TIES * expected.numel() else DIFFERENT
    try:
        check("a job", found, expected, TOLERANCE)
    except Disagreement:
        return DIFFERENT
    return CLOSE


def worst(grades: list[str]) -> str:
    return max(grades, key=GRADES.index)


def grade(found: list[Tensor], expected: list[Tensor]) -> str:
    if len(found) != len(expected):
        return DIFFERENT
    return worst(list(map(_grade, found, expected)))
