"""Cutting work into tasks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gemmsmith.cpu.threads import thread_count
from gemmsmith.sizes import ceil_div, round_up

# Work is counted in vector instructions. Another thread pays only for this much, and a task for half of it.
_WORK_PER_THREAD = 24_000
_TASKS_PER_THREAD = 16


class Axis(NamedTuple):
    """Rows or columns, to be cut into multiples of `unit` that are no longer than `limit`."""

    size: int
    unit: int
    limit: int

    @property
    def least_blocks(self) -> int:
        return ceil_div(self.size, self.limit)

    def block(self, blocks: int) -> int:
        return round_up(ceil_div(self.size, max(blocks, self.least_blocks)), self.unit)


@dataclass(frozen=True)
class Cut:
    """Each task takes `m` × `n` of each of `items` matrices."""

    items: int
    m: int
    n: int
    threads: int


def cut(items: int, rows: Axis, columns: Axis, work: float, prefers_columns: bool = False) -> Cut:
    """Blocks that are just small enough to keep all threads busy until the end."""
    worthwhile = int(work // _WORK_PER_THREAD)
    threads = max(1, min(thread_count(), worthwhile))
    tasks = threads * min(_TASKS_PER_THREAD, 2 * worthwhile // threads) if threads > 1 else 1
    blocks = rows.least_blocks * columns.least_blocks
    if items * blocks >= tasks:
        return Cut(items // tasks if blocks == 1 else 1, rows.block(1), columns.block(1), threads)
    shares = ceil_div(threads, items) if prefers_columns or rows.size <= rows.unit else 1
    block_n = columns.block(round_up(columns.least_blocks, shares))
    block_m = rows.block(ceil_div(tasks, items * ceil_div(columns.size, block_n)))
    return Cut(1, block_m, block_n, threads)
