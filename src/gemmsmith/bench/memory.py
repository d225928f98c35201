"""Giving a GPU's memory back between shapes."""

from __future__ import annotations

import gc
import sys

import gemmsmith as gs


def release_memory(device: gs.Device) -> None:
    if not device.is_gpu:
        return
    gc.collect()  # Compiled functions and tracebacks can hold operands in cycles.
    device.release_memory()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
