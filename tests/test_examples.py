"""The examples run as their docstrings say. MiniLM comes from huggingface.co, or from its local cache."""

import subprocess
import sys
from pathlib import Path

from support import require

import gemmsmith as gs

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_minilm_matches_onnxruntime_on_every_device():
    for module in ("huggingface_hub", "onnx", "onnxruntime", "tokenizers"):
        require(module)
    command = [sys.executable, EXAMPLES / "minilm_layers.py", "Call me Ishmael.", "It was the best of times."]
    out = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    _, peer, *ours = out.splitlines()
    assert peer.startswith("ONNX Runtime")
    for line, device in zip(ours, gs.devices(), strict=True):
        assert line.startswith(f"gemmsmith on {device.name}")
        assert line.endswith("36 of 36 layers match bit for bit")


def test_packing_bandwidth_reports_each_operand(any_opencl_device):
    command = [sys.executable, EXAMPLES / "packing_bandwidth.py", "1"]
    _, *rows = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    assert len(rows) == 12 and all("%" in row for row in rows)
