"""Calls on tiny torch tensors, whose time is the host's and not the device's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.api.route import UNTUNED
from gemmsmith.bench.answer_key import difference
from gemmsmith.bench.comparison import Trial
from gemmsmith.bench.contender import Contender
from gemmsmith.bench.tensors import copy_to, operands_on, to_numpy
from gemmsmith.bench.workload import Workload

# Bytes shifted this far have sums that float16 holds exactly, while K is at most 128.
_SHIFT_FOR_FLOATS = 5

# Places the operands and plans, and returns the call to time.
_SetUp = Callable[[], Callable[[], Any]]


def peer_trials(device: gs.Device, workload: Workload) -> list[Trial]:
    def trial(dtype: str) -> Trial:
        host_a, host_b = ((x >> _SHIFT_FOR_FLOATS).astype(dtype) for x in _plain_operands(workload))

        def set_up() -> Callable[[], Any]:
            a, b = copy_to(device.name, host_a), copy_to(device.name, host_b)
            return lambda: torch.matmul(a, b)

        return _trial(f"torch.matmul, {dtype}", device, set_up, host_a @ host_b)

    return [trial("float16"), trial("float32")]


def our_trials(device: gs.Device, workload: Workload) -> list[Trial]:
    plain = _plain_operands(workload)
    sums = reference.matmul(*plain)
    requantize = workload.requantize
    requantized = reference.matmul(workload.a, workload.b, bias=workload.bias, requantize=requantize)

    def plain_call() -> Callable[[], Any]:
        a, b = (copy_to(device.name, x) for x in plain)
        return lambda: gs.matmul(a, b, config=UNTUNED)

    def quantized_call() -> Callable[[], Any]:
        a, b, bias = operands_on(device.name, workload)
        return lambda: gs.matmul(a, b, bias=bias, requantize=requantize, config=UNTUNED)

    def plain_plan() -> Callable[[], Any]:
        a, b, out = (copy_to(device.name, x) for x in (*plain, np.zeros_like(sums)))
        plan = gs.Plan(a, b, out=out, config=UNTUNED)
        return lambda: plan(a, b, out=out)

    def quantized_plan() -> Callable[[], Any]:
        a, b, bias = operands_on(device.name, workload)
        out = copy_to(device.name, np.zeros_like(requantized))
        plan = gs.Plan(a, b, bias=bias, requantize=requantize, out=out, config=UNTUNED)
        return lambda: plan(a, b, bias=bias, out=out)

    return [
        _trial("gs.matmul, int8", device, plain_call, sums),
        _trial("gs.matmul, Quantized", device, quantized_call, requantized),
        _trial("gs.Plan with out, int8", device, plain_plan, sums),
        _trial("gs.Plan with out, Quantized", device, quantized_plan, requantized),
    ]


def _plain_operands(workload: Workload) -> tuple[np.ndarray, np.ndarray]:
    return workload.a.data.view(np.int8), workload.b.data


def _trial(name: str, device: gs.Device, set_up: _SetUp, expected: np.ndarray) -> Trial:
    drain = partial(torch.cuda.synchronize, device.name) if device.is_gpu else None
    return Trial(
        name,
        lambda: Contender([set_up()], lambda result: to_numpy(result.data), drain=drain, on_gpu=device.is_gpu),
        partial(difference, low=expected, high=expected),
    )
