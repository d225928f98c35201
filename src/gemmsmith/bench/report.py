"""The comparisons made on one device, as a table or as JSON."""

from __future__ import annotations

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

import gemmsmith as gs
from gemmsmith.bench.comparison import Comparison, Outcome
from gemmsmith.bench.contender import Entry
from gemmsmith.bench.shapes import Shape


@dataclass(frozen=True)
class Report:
    device: gs.Device
    ours: Entry
    peers: Sequence[Entry]
    comparisons: Sequence[Comparison]
    zero_points: Entry | None = None
    """Ours again on a variant of the product. It is no peer."""
    seed: int | None = None

    @property
    def entries(self) -> list[Entry]:
        return [self.ours, *self.peers]

    @property
    def we_are_right(self) -> bool:
        names = [entry.name for entry in (self.ours, self.zero_points) if entry]
        return all(comparison.outcomes[name].status == "right" for comparison in self.comparisons for name in names)

    @property
    def ratios(self) -> list[float | None]:
        peers = [peer.name for peer in self.peers]
        return [comparison.ratio(self.ours.name, peers) for comparison in self.comparisons]

    @property
    def geometric_mean(self) -> float | None:
        """Over the shapes that have a ratio."""
        known = [ratio for ratio in self.ratios if ratio]
        return statistics.geometric_mean(known) if known else None

    def floor_seconds(self, shape: Shape) -> float | None:
        """The least time that the device's peak rates allow."""
        peaks = self.device.peaks
        return max(shape.operations / peaks.operations, shape.bytes_moved / peaks.bytes) if peaks else None

    def zero_points_growth(self, comparison: Comparison) -> float | None:
        """How much longer we take with a zero point on B, as a share of the time without."""
        ratio = comparison.ratio(self.ours.name, [self.zero_points.name]) if self.zero_points else None
        return ratio - 1 if ratio else None

    def as_json(self) -> str:
        document = {
            "device": device_fields(self.device),
            "seed": self.seed,
            "methods": {entry.name: entry.method for entry in self.entries},
            "rows": [self._json_row(*row) for row in zip(self.comparisons, self.ratios, strict=True)],
            "geometric_mean": self.geometric_mean,
        }
        return json.dumps(document, indent=2)

    def _json_row(self, comparison: Comparison, ratio: float | None) -> dict[str, Any]:
        row = {
            "shape": str(comparison.shape),
            **asdict(comparison.shape),
            "values_checked": comparison.values_checked,
            "outcomes": {entry.name: asdict(comparison.outcomes[entry.name]) for entry in self.entries},
            "ratio": ratio,
            "floor_seconds": self.floor_seconds(comparison.shape),
        }
        if self.zero_points:
            outcome = comparison.outcomes[self.zero_points.name]
            row["zero_points"] = {**asdict(outcome), "growth": self.zero_points_growth(comparison)}
        return row

    def as_table(self) -> Group:
        rows = [self._cells(*row) for row in zip(self.comparisons, self.ratios, strict=True)]
        table = speed_table("batch x M x N x K", *(rows[0] if rows else ()))
        for comparison, cells in zip(self.comparisons, rows, strict=True):
            table.add_row(str(comparison.shape), *cells.values())
        return Group(title(self.device), table, *self._notes())

    def _cells(self, comparison: Comparison, ratio: float | None) -> dict[str, str]:
        """A row's figures, by heading."""

        def time_of(entry: Entry) -> dict[str, str]:
            return {f"{entry.name}\nµs": time_cell(comparison.outcomes[entry.name])}

        cells = {"GOP/s": rate_cell(comparison, self.ours.name)}
        if floor := self.floor_seconds(comparison.shape):
            cells["floor\nµs"] = microseconds(floor)
        for entry in self.entries:
            cells |= time_of(entry)
        if self.peers:
            cells["ratio"] = ratio_cell(ratio)
        if self.zero_points:
            growth = self.zero_points_growth(comparison)
            cells |= time_of(self.zero_points) | {"growth": "-" if growth is None else f"{growth:+.1%}"}
        return cells

    def _notes(self) -> list[Text]:
        notes = []
        if self.geometric_mean:
            mean = ratio_cell(self.geometric_mean)
            notes.append(Text(f"Geometric mean: {mean} (the best right peer's time over ours)", "bold"))
        if self.seed is not None:
            notes.append(Text(f"The scorecard was drawn from seed {self.seed}.", "dim"))
        if peaks := self.device.peaks:
            rates = f"{_figure(peaks.operations / 1e12)} TOP/s and {_figure(peaks.bytes / 1e9)} GB/s"
            notes.append(Text(f"floor: the least time at the device's peaks, {rates}", "dim"))
        notes += method_notes([entry for entry in (*self.entries, self.zero_points) if entry])
        for comparison in self.comparisons:
            notes += fault_notes(comparison)
        return notes


def device_fields(device: gs.Device) -> dict[str, Any]:
    peaks = device.peaks._asdict() if device.peaks else None
    return {"name": device.name, "description": device.description, "peaks": peaks}


def title(device: gs.Device) -> Text:
    return Text(f"{device.name}: {device.description}", "bold")


def speed_table(label: str, *figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(label, no_wrap=True)
    for heading in figures:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def microseconds(seconds: float) -> str:
    return _figure(seconds * 1e6)


def time_cell(outcome: Outcome) -> str:
    return microseconds(outcome.seconds) if outcome.seconds else outcome.status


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
