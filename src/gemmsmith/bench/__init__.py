"""Checks gemmsmith's answers, then times it beside other libraries, through the public interface."""

from gemmsmith.bench.comparison import Comparison, Outcome, compare
from gemmsmith.bench.contender import Contender, Entry
from gemmsmith.bench.ours import OURS, our_entry
from gemmsmith.bench.peers import installed_peers
from gemmsmith.bench.report import Report
from gemmsmith.bench.shapes import CPU_SCORECARD, GPU_SCORECARD, Shape
from gemmsmith.bench.timing import Effort
from gemmsmith.bench.workload import Workload, cpu_workload, gpu_workload

__all__ = [
    "CPU_SCORECARD",
    "GPU_SCORECARD",
    "OURS",
    "Comparison",
    "Contender",
    "Effort",
    "Entry",
    "Outcome",
    "Report",
    "Shape",
    "Workload",
    "compare",
    "cpu_workload",
    "gpu_workload",
    "installed_peers",
    "our_entry",
]
