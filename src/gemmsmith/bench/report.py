"""The comparisons made on one device, as a table or as JSON."""

from __future__ import annotations

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

import gemmsmith as gs
from gemmsmith.bench.comparison import Comparison, Outcome
from gemmsmith.bench.contender import Entry


@dataclass(frozen=True)
class Report:
    device: gs.Device
    ours: Entry
    peers: Sequence[Entry]
    comparisons: Sequence[Comparison]

    @property
    def entries(self) -> list[Entry]:
        return [self.ours, *self.peers]

    @property
    def ratios(self) -> list[float | None]:
        peers = [peer.name for peer in self.peers]
        return [comparison.ratio(self.ours.name, peers) for comparison in self.comparisons]

    @property
    def geometric_mean(self) -> float | None:
        """Over the shapes that have a ratio."""
        known = [ratio for ratio in self.ratios if ratio]
        return statistics.geometric_mean(known) if known else None

    def as_json(self) -> str:
        rows = [
            {
                "shape": str(comparison.shape),
                **asdict(comparison.shape),
                "values_checked": comparison.values_checked,
                "outcomes": {name: asdict(outcome) for name, outcome in comparison.outcomes.items()},
                "ratio": ratio,
            }
            for comparison, ratio in zip(self.comparisons, self.ratios, strict=True)
        ]
        document = {
            "device": {"name": self.device.name, "description": self.device.description},
            "methods": {entry.name: entry.method for entry in self.entries},
            "rows": rows,
            "geometric_mean": self.geometric_mean,
        }
        return json.dumps(document, indent=2)

    def as_table(self) -> Group:
        table = speed_table("batch x M x N x K", "GOP/s", *(f"{entry.name}\nµs" for entry in self.entries))
        if self.peers:
            table.add_column("ratio", justify="right", no_wrap=True)
        for comparison, ratio in zip(self.comparisons, self.ratios, strict=True):
            cells = [str(comparison.shape), rate_cell(comparison, self.ours.name)]
            cells += [time_cell(outcome) for outcome in comparison.outcomes.values()]
            table.add_row(*cells, *([ratio_cell(ratio)] if self.peers else []))
        notes = method_notes(self.entries)
        if self.geometric_mean:
            mean = ratio_cell(self.geometric_mean)
            notes.insert(0, Text(f"Geometric mean: {mean} (the best right peer's time over ours)", "bold"))
        for comparison in self.comparisons:
            notes += fault_notes(comparison)
        return Group(Text(f"{self.device.name}: {self.device.description}", "bold"), table, *notes)


def speed_table(label: str, *figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(label, no_wrap=True)
    for heading in figures:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def time_cell(outcome: Outcome) -> str:
    return _figure(outcome.seconds * 1e6) if outcome.seconds else outcome.status


def rate_cell(comparison: Comparison, name: str) -> str:
    seconds = comparison.outcomes[name].seconds
    return _figure(comparison.shape.operations / seconds / 1e9) if seconds else "-"


def ratio_cell(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else "-"


def method_notes(entries: Sequence[Entry]) -> list[Text]:
    return [Text(f"{entry.name}: {entry.method}", "dim") for entry in entries]


def fault_notes(comparison: Comparison) -> list[Text]:
    return [
        Text(f"{comparison.shape}, {name} {outcome.status}: {outcome.reason}", "red")
        for name, outcome in comparison.outcomes.items()
        if outcome.reason
    ]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
