"""gemmsmith as a contender: plain `matmul` calls that each return a new array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import gemmsmith as gs
from gemmsmith.bench.contender import Contender, Entry
from gemmsmith.bench.torch_support import torch_shares
from gemmsmith.bench.workload import Operands, Workload, with_b_zero_point

OURS = "gemmsmith"


def our_entry(device: gs.Device, name: str = OURS) -> Entry:
    if device.is_gpu and torch_shares(device):
        method = f"matmul on torch tensors on {device.name}, CUDA-graph replay"
        return Entry(name, partial(_prepare_replay, device), method)
    method = f"matmul on {device.name} with the operands already there, wall time"
    return Entry(name, partial(_prepare_calls, device), method)


def zero_points_entry(ours: Entry) -> Entry:
    method = f"{ours.name} on the same data with a zero point on B too"
    return replace(ours, name="zero points", method=method, variant=with_b_zero_point)


def _prepare_calls(device: gs.Device, workload: Workload) -> Contender:
    def place() -> Operands:
        bias = None if workload.bias is None else gs.to_device(workload.bias, device)
        return gs.to_device(workload.a, device), gs.to_device(workload.b, device), bias

    return Contender(
        [_call(workload, *place()) for _ in range(workload.input_sets)],
        _to_numpy,
        synchronize=None if device.name == "cpu" else device.synchronize,
        on_gpu=device.is_gpu,
    )


def _prepare_replay(device: gs.Device, workload: Workload) -> Contender:
    from gemmsmith.bench.replay import replayed
    from gemmsmith.bench.tensors import quantized_operands

    def giving_a_tensor(call: Callable[[], gs.Quantized]) -> Callable[[], Any]:
        return lambda: call().data

    calls = [_call(workload, *quantized_operands(device.name, workload)) for _ in range(workload.input_sets)]
    return replayed(device.name, [giving_a_tensor(call) for call in calls])


def _call(workload: Workload, a: gs.Quantized, b: gs.Quantized, bias: Any) -> Callable[[], gs.Quantized]:
    rhs = gs.pack_rhs(b) if workload.shape.constant_b else b
    requantize = workload.requantize
    return lambda: gs.matmul(a, rhs, bias=bias, requantize=requantize)


def _to_numpy(result: gs.Quantized) -> np.ndarray:
    return np.asarray(gs.to_numpy(result.data))
