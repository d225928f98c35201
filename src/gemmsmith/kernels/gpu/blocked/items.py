"""Sharing out a matrix, a block to each work-item."""

from __future__ import annotations

from typing import NamedTuple

from gemmsmith.kernels.blocks import Blocks
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.grid import enter_block, shared_block
from gemmsmith.kernels.gpu.hardware import Gpu
from gemmsmith.sizes import power_of_two

_USUAL_THREADS, _LEAST_DOWN = 64, 4
# PoCL keeps about four bytes for each of a group's products on one thread's stack, and crashes when that is full.
_MOST_PRODUCTS_OF_GROUP = 1 << 19


class Group(NamedTuple):
    """`threads` work-items, of which `down` × `across` work on one matrix."""

    threads: int
    down: int
    across: int

    @staticmethod
    def fitted(threads: int, down: int, across: int, least_down: int) -> Group:
        """For matrices of this many blocks. Several small ones share a group."""
        down, across = power_of_two(down), power_of_two(across)
        across = min(across, max(threads // min(down, least_down), 1))
        return Group(threads, min(down, threads // across), across)

    def numbers(self, m0: int, n0: int) -> dict[str, int]:
        return {
            "block_m": self.down * m0,
            "block_n": self.across * n0,
            "threads_down": self.down,
            "threads_across": self.across,
            "blocks_per_group": self.threads // (self.down * self.across),
        }


def most_threads(blocks: Blocks, gpu: Gpu) -> int:
    """In a group. A device without dedicated local memory may be a CPU."""
    if gpu.has_fast_local_memory:
        return gpu.max_threads
    return min(gpu.max_threads, _MOST_PRODUCTS_OF_GROUP // power_of_two(blocks.m0 * blocks.n0 * blocks.k0))


def product_group(blocks: Blocks, gpu: Gpu, down: int, across: int) -> Group:
    """For results of this many blocks."""
    if blocks.down:
        return Group(blocks.down * blocks.across, blocks.down, blocks.across)
    return Group.fitted(min(gpu.group_size, _USUAL_THREADS, most_threads(blocks, gpu)), down, across, _LEAST_DOWN)


def enter_own_block(frame: Frame, m0: int, n0: int, neighbours_go_down: bool = False) -> None:
    """Declare `own_row` and `own_column`, the work-item's corner within its group's block."""
    enter_block(frame, shared_block(frame))
    far, near = frame.divided("worker", "threads_down" if neighbours_go_down else "threads_across")
    row, column = (near, far) if neighbours_go_down else (far, near)
    frame.code(f"int own_row = {row} * {m0}, own_column = {column} * {n0};")
    frame.code("if (own_row >= rows || own_column >= columns) return;")
