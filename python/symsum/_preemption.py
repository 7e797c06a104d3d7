"""Noticing that other work has taken the cores, which makes any timing of threads worthless."""

import resource

#: Threads that lose their cores this often a second wait for each other in whole time slices. That
#: gives every kernel the same, steady, wrong time.
TOO_OFTEN = 100


def count() -> int:
    """How often Linux has taken a core from a thread of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


def warning(preemptions: float, seconds: float) -> list[str]:
    """A line for a report, if it needs one. A run of a few time slices is too short to judge."""
    if preemptions <= TOO_OFTEN * max(seconds, 0.1):
        return []
    return [
        f"Warning: these times are not to be trusted. Threads lost their cores "
        f"{preemptions / seconds:,.0f} times a second, to other programs or to each other. "
        "Run this again on an idle machine, with no more threads than cores."
    ]
