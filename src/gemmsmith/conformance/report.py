"""What a run found, as text, a table and JSON."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from rich import box
from rich.table import Column, Table

import gemmsmith as gs
from gemmsmith.conformance.cases import Case, Outcome
from gemmsmith.conformance.pool import DEFAULT_TIMEOUT

_STATUSES = "passed", "failed", "skipped", "unfinished"


class Report:
    def __init__(self, cases: Sequence[Case], device: gs.Device, timeout: int = DEFAULT_TIMEOUT):
        self._device = device
        self._options = ["--device", device.name, *["--timeout", str(timeout)] * (timeout != DEFAULT_TIMEOUT)]
        sizes = Counter(case.grid for case in cases)
        self._grids = {grid: dict.fromkeys(_STATUSES, 0) | {"unfinished": size} for grid, size in sizes.items()}
        self._skips: Counter[str] = Counter()
        self.failures: list[Outcome] = []
        self.seconds = 0.0

    def add(self, outcome: Outcome) -> None:
        counts = self._grids[outcome.case.grid]
        counts["unfinished"] -= 1
        counts[outcome.status] += 1
        if outcome.status == "failed":
            self.failures.append(outcome)
        elif outcome.status == "skipped":
            self._skips[outcome.cause] += 1

    @property
    def totals(self) -> dict[str, int]:
        return {status: sum(counts[status] for counts in self._grids.values()) for status in _STATUSES}

    def _failures(self) -> Iterator[dict[str, str]]:
        for case, _, cause in sorted(self.failures, key=lambda failure: failure.case.name):
            options = *self._options, *["--nightly"] * case.is_nightly, "--filter", case.name
            yield {"name": case.name, "cause": cause, "command": shlex.join(("gemmsmith", "validate", *options))}

    def failure_lines(self) -> Iterator[str]:
        return ("FAILED {name}\n  {cause}\n  {command}\n".format(**failure) for failure in self._failures())

    def as_table(self) -> Table:
        totals = self.totals
        shown = [status for status in _STATUSES if totals[status] or status != "unfinished"]
        columns = (Column(status, f"{totals[status]:,}", justify="right") for status in shown)
        table = Table(Column("grid", "total"), *columns, box=box.SIMPLE, show_footer=True)
        for grid, counts in self._grids.items():
            table.add_row(grid, *(f"{counts[status]:,}" for status in shown))
        return table

    def notes(self) -> Iterator[str]:
        yield from (f"Skipped {count:,}: {reason}." for reason, count in self._skips.items())
        yield f"{self.seconds:.1f} s on {self._device.name}: {self._device.description}"

    def as_json(self) -> str:
        fields = {
            "device": {"name": self._device.name, "description": self._device.description},
            "seconds": self.seconds,
            "totals": self.totals,
            "grids": self._grids,
            "skipped": self._skips,
            "failures": list(self._failures()),
        }
        return json.dumps(fields, indent=2)
