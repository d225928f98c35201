"""gemmsmith as a contender: plain, untuned `matmul` calls that each return a new array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import gemmsmith as gs
from gemmsmith.api.route import UNTUNED
from gemmsmith.bench.contender import Contender, Entry
from gemmsmith.bench.torch_support import torch_shares
from gemmsmith.bench.workload import Operand, Operands, Workload, data_of, with_b_zero_point

OURS = "gemmsmith"


def our_entry(device: gs.Device, name: str = OURS, *, portable: bool = False) -> Entry:
    if portable and not device.name.startswith("opencl"):
        raise ValueError(f"--portable chooses among OpenCL kernels, and {device.name} has none; add --device opencl")
    if can_replay(device):
        method = f"matmul on torch tensors on {device.name}, CUDA-graph replay"
        return Entry(name, partial(_prepare_replay, device), method)
    method = f"matmul on {device.name} with the operands already there, wall time"
    if not portable:
        return Entry(name, lambda workload: Placed(device, workload).calls(UNTUNED), method)
    from gemmsmith.opencl import Portable

    method += "; only kernels without inline PTX"
    return Entry(name, lambda workload: Placed(device, workload).calls(Portable()), method)


def zero_points_entry(ours: Entry) -> Entry:
    method = f"{ours.name} on the same data with a zero point on B too"
    return replace(ours, name="zero points", method=method, variant=with_b_zero_point)


def can_replay(device: gs.Device) -> bool:
    return device.is_gpu and torch_shares(device)


def _prepare_replay(device: gs.Device, workload: Workload) -> Contender:
    return Placed(device, workload, as_tensors=True).replay(UNTUNED)


class Placed:
    """A workload's input sets on a device, which any number of configs may then be timed on."""

    def __init__(self, device: gs.Device, workload: Workload, as_tensors: bool = False):
        self._device, self._workload = device, workload
        self.sets = [self._place(as_tensors) for _ in range(workload.input_sets)]

    def _place(self, as_tensors: bool) -> Operands:
        device, workload = self._device, self._workload
        if as_tensors:
            from gemmsmith.bench.tensors import operands_on

            a, b, bias = operands_on(device.name, workload)
        else:
            a, b, bias = (x if x is None else gs.to_device(x, device) for x in (workload.a, workload.b, workload.bias))
        return a, gs.pack_rhs(b) if workload.shape.constant_b else b, bias

    def calls(self, config: object) -> Contender:
        device = self._device
        return Contender(
            [self._call(*operands, config) for operands in self.sets],
            to_numpy,
            synchronize=None if device.name == "cpu" else device.synchronize,
            on_gpu=device.is_gpu,
        )

    def replay(self, config: object) -> Contender:
        from gemmsmith.bench.replay import replayed

        def giving_a_tensor(call: Callable[[], Operand]) -> Callable[[], Any]:
            return lambda: data_of(call())

        return replayed(self._device.name, [giving_a_tensor(call) for call in self.calls(config).calls])

    def _call(self, a: Operand, b: Operand, bias: Any, config: object) -> Callable[[], Operand]:
        activation, requantize = self._workload.activation, self._workload.requantize
        return lambda: gs.matmul(a, b, bias=bias, activation=activation, requantize=requantize, config=config)


def to_numpy(result: Operand) -> np.ndarray:
    return np.asarray(gs.to_numpy(data_of(result)))
