"""Reaching the workers that `multiprocessing` starts without a fork."""

import multiprocessing


def hand_down(name: str, value: object) -> None:
    """Has every such worker unpickle `value` before it runs its task, and pass the result on to its
    own workers. This is how the standard library hands down its authentication key."""
    multiprocessing.current_process()._config[name] = value  # type: ignore[attr-defined]
