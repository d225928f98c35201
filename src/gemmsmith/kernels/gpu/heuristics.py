"""Choosing a kernel and its tiles from what a device can do."""

from __future__ import annotations

from dataclasses import dataclass

from gemmsmith.epilogue.output import EXACT_DEPTH
from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.product import ProductKey
from gemmsmith.kernels.gpu.target import Target
from gemmsmith.kernels.gpu.tiled import Tiled
from gemmsmith.problem import Product
from gemmsmith.sizes import ceil_div, round_up


@dataclass(frozen=True)
class Gpu:
    target: Target
    units: int
    max_threads: int  # in a group
    local_bytes: int  # for a group
    has_fast_local_memory: bool
    has_float64: bool

    @property
    def group_size(self) -> int:
        """For kernels that work at any size."""
        return min(256, 1 << self.max_threads.bit_length() - 1)

    def fits(self, config: Tiled, key: ProductKey) -> bool:
        return config.threads <= self.max_threads and config.local_bytes(key) <= self.local_bytes


def choose(problem: Product, gpu: Gpu, key: ProductKey) -> Blocks | Tiled:
    if gpu.target.mma:
        return Tiled(16, 64, 128, 1, 4, 4) if problem.m <= 16 else Tiled(128, 128, 64, 2, 2, 3)
    return Blocks(1 if problem.m == 1 else 4, 4, 16)


def piece_depth(problem: Product, gpu: Gpu, config: Blocks | Tiled) -> int:
    return EXACT_DEPTH


def repays_aligning(problem: Product, lines: int) -> bool:
    return (
        problem.m * problem.n // lines >= 512 and problem.count * problem.m * problem.n * problem.k >= 1 << 30
    )
