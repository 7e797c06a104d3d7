"""Results as files. docs/benchmark.md describes the formats."""

import csv
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .harness import Result

FORMAT_VERSION = 1


def _record(result: Result) -> dict[str, Any]:
    return asdict(result) | {"noisy": result.noisy}


def write_json(
    path: Path,
    results: Sequence[Result],
    machine: dict[str, Any],
    settings: dict[str, Any],
    **more: object,
) -> None:
    document = {
        "format_version": FORMAT_VERSION,
        "machine": machine,
        "settings": settings,
        "results": [_record(result) for result in results],
        **more,
    }
    path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def write_csv(path: Path, results: Sequence[Result]) -> None:
    rows = []
    for result in map(_record, results):
        timings = result.pop("timings")
        rows += [result | {"contender": name} | timing for name, timing in timings.items()]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
