"""Packing an operand, and unpacking it again."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.conformance.answers import fault
from gemmsmith.conformance.buffers import marked, with_gaps
from gemmsmith.conformance.cases import Problem
from gemmsmith.conformance.methods import Method


@dataclass(frozen=True)
class Packing(Problem):
    """A method's one layout says which operand this is."""

    shape: tuple[int, ...]
    dtype: str

    def _words(self) -> tuple[object, ...]:
        return self.dtype, "x".join(map(str, self.shape))

    @property
    def kernels(self) -> Hashable:
        return self.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    def faults(self, methods: Sequence[Method], device: gs.Device) -> list[str | None]:
        values, operand = _operand(self, device)
        buffers = [reference.pack_lhs(values, x.lhs) if x.lhs else reference.pack_rhs(values, x.rhs) for x in methods]
        # Fresh memory is often zero, which would pass for padding. The device's pool hands these out again.
        soiled = [gs.to_device(marked(buffer.shape, self.dtype), device) for buffer in buffers]
        del soiled
        packed = [gs.pack_lhs(operand, x.lhs) if x.lhs else gs.pack_rhs(operand, x.rhs) for x in methods]
        unpacked = [gs.unpack(each) for each in packed]
        return [
            fault(np.asarray(gs.to_numpy(there.data)), buffer, "the packed buffer")
            or fault(np.asarray(gs.to_numpy(back)), values, "the unpacked operand")
            for there, back, buffer in zip(packed, unpacked, buffers, strict=True)
        ]


@lru_cache(maxsize=128)
def _operand(problem: Packing, device: gs.Device) -> tuple[np.ndarray, Any]:
    limits = np.iinfo(problem.dtype)
    values = problem.random().integers(limits.min, limits.max, problem.shape, endpoint=True).astype(problem.dtype)
    return values, with_gaps(values, device)
