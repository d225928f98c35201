"""Cutting work into tasks."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from gemmsmith.cpu.threads import thread_count
from gemmsmith.sizes import ceil_div, round_up

# Work is counted in vector instructions. Another thread pays only for this much, and a task for half of it.
_WORK_PER_THREAD = 24_000
_TASKS_PER_THREAD = 16

# What it costs a task to read its rows of A, in columns of the product.
_EXTRA_COLUMNS = 16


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

    def fitted(self, length: int) -> int:
        return round_up(min(length, self.size, self.limit), self.unit)


@dataclass(frozen=True)
class Cut:
    """Each task takes `m` × `n` of each of `items` matrices."""

    items: int
    m: int
    n: int
    threads: int

    def forced(self, rows: Axis, m: int, columns: Axis, n: int) -> Cut:
        """With blocks of about these sizes. A size of 0 stays as it is."""
        m, n = rows.fitted(m) if m else self.m, columns.fitted(n) if n else self.n
        return Cut(self.items if m >= rows.size and n >= columns.size else 1, m, n, self.threads)


def _threads_for(work: float, wanted: int) -> int:
    return max(1, min(thread_count(), wanted or int(work // _WORK_PER_THREAD)))


def cut(items: int, rows: Axis, columns: Axis, work: float, prefers_columns: bool = False, threads: int = 0) -> Cut:
    """Blocks that are just small enough to keep all threads busy until the end."""
    worthwhile, threads = int(work // _WORK_PER_THREAD), _threads_for(work, threads)
    tasks = threads * min(_TASKS_PER_THREAD, max(2 * worthwhile // threads, 1)) if threads > 1 else 1
    blocks = rows.least_blocks * columns.least_blocks
    if items * blocks >= tasks:
        return Cut(items // tasks if blocks == 1 else 1, rows.block(1), columns.block(1), threads)
    shares = ceil_div(threads, items) if prefers_columns or rows.size <= rows.unit else 1
    block_n = columns.block(round_up(columns.least_blocks, shares))
    block_m = rows.block(ceil_div(tasks, items * ceil_div(columns.size, block_n)))
    return Cut(1, block_m, block_n, threads)


def even_cut(items: int, rows: Axis, columns: Axis, work: float, extra_rows: int, threads: int) -> Cut:
    """For tasks that each pay `extra_rows` to read B: few large blocks, which the threads share evenly."""
    threads = _threads_for(work, threads)

    def duration(block: tuple[int, ...]) -> int:
        m, n = block
        tasks = items * ceil_div(rows.size, m) * ceil_div(columns.size, n)
        return ceil_div(tasks, threads) * (m + extra_rows) * (n + _EXTRA_COLUMNS)

    more = range(2 * threads if threads > 1 else 1)
    choices = (sorted({axis.block(axis.least_blocks + each) for each in more}) for axis in (rows, columns))
    m, n = min(product(*choices), key=duration)
    return Cut(1, m, n, threads)
