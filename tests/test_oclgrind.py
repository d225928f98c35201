"""The OpenCL kernels under a simulator that reports stray accesses, races and divergent barriers."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import unavailable


def complaints(case, tmp_path):
    if shutil.which("oclgrind") is None:
        unavailable("Oclgrind is not installed")
    log, program = tmp_path / "oclgrind.log", Path(__file__).with_name("oclgrind_cases.py")
    command = ["oclgrind", "--data-races", "--uniform-writes", "--log", log, sys.executable, program, case]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return log.read_text()


@pytest.mark.parametrize("case", ["blocks", "layouts", "tiles", "floats", "helpers", "sweeps"])
def test_kernels_are_clean(case, tmp_path):
    assert complaints(case, tmp_path) == ""


def test_an_overrun_would_be_reported(tmp_path):
    assert "Invalid read" in complaints("overrun", tmp_path)
