"""What a call costs the host, beside an eager `torch.matmul`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from rich.console import Group
from rich.text import Text

import gemmsmith as gs
from gemmsmith.bench import report
from gemmsmith.bench.comparison import Comparison, check_and_time
from gemmsmith.bench.shapes import Shape
from gemmsmith.bench.timing import Effort
from gemmsmith.bench.torch_support import torch_shares
from gemmsmith.bench.workload import gpu_workload

_SHAPE = Shape(1, 32, 32, 32, "NT")


@dataclass(frozen=True)
class HostReport:
    device: gs.Device
    peers: Sequence[str]
    comparison: Comparison

    @property
    def we_are_right(self) -> bool:
        outcomes = self.comparison.outcomes
        return all(outcome.status == "right" for name, outcome in outcomes.items() if name not in self.peers)

    def as_json(self) -> str:
        calls = {
            name: {**asdict(outcome), "ratio": self.comparison.ratio(name, self.peers)}
            for name, outcome in self.comparison.outcomes.items()
        }
        document = {"device": report.device_fields(self.device), "shape": str(self.comparison.shape), "calls": calls}
        return json.dumps(document, indent=2)

    def as_table(self) -> Group:
        table = report.speed_table(f"eager call, {self.comparison.shape}", "µs", "ratio")
        for name, outcome in self.comparison.outcomes.items():
            table.add_row(name, report.time_cell(outcome), report.ratio_cell(self.comparison.ratio(name, self.peers)))
        note = Text("The ratio is the faster torch.matmul's time over that call's.", "dim")
        return Group(report.title(self.device), table, note, *report.fault_notes(self.comparison))


def host_report(device: gs.Device, effort: Effort) -> HostReport:
    if not torch_shares(device):
        raise ValueError(
            f"the host's cost is timed on torch tensors, and there are none on {device.name}; "
            "use cpu or cuda, with a PyTorch built for it"
        )
    from gemmsmith.bench.host_calls import our_trials, peer_trials

    workload = gpu_workload(_SHAPE)
    peers = peer_trials(device, workload)
    outcomes = check_and_time([*peers, *our_trials(device, workload)], effort)
    return HostReport(device, [peer.name for peer in peers], Comparison(_SHAPE, _SHAPE.m * _SHAPE.n, outcomes))
