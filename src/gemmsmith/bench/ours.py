"""gemmsmith as a contender: plain `matmul` calls that each return a new array."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

import gemmsmith as gs
from gemmsmith.bench.contender import Contender, Entry
from gemmsmith.bench.workload import Workload

OURS = "gemmsmith"


def our_entry(device: gs.Device, name: str = OURS) -> Entry:
    return Entry(name, partial(_prepare, device), f"matmul on {device.name} with the operands already there")


def _prepare(device: gs.Device, workload: Workload) -> Contender:
    return Contender(
        [_call_on_own_operands(device, workload) for _ in range(workload.input_sets)],
        _to_numpy,
        synchronize=None if device.name == "cpu" else device.synchronize,
    )


def _call_on_own_operands(device: gs.Device, workload: Workload) -> Callable[[], object]:
    place_b = gs.pack_rhs if workload.shape.constant_b else gs.to_device
    a = gs.to_device(workload.a, device)
    b = place_b(workload.b, device=device)
    bias = None if workload.bias is None else gs.to_device(workload.bias, device)
    requantize = workload.requantize
    return lambda: gs.matmul(a, b, bias=bias, requantize=requantize)


def _to_numpy(result: gs.Quantized) -> np.ndarray:
    return np.asarray(gs.to_numpy(result.data))
